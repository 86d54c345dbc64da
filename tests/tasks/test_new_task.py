"""A complete task that bert-tf does not have: counting. docs/development.md walks through it."""

import json

import numpy as np
import pytest
from keras import ops

import bert_tf
from bert_tf.export import saved_model
from bert_tf.modeling.heads import LinearHead
from bert_tf.options import option
from bert_tf.tasks import layout, registry
from bert_tf.tasks.base import RowFormat
from bert_tf.tasks.evaluator import Evaluator
from bert_tf.tasks.examples import encode_texts, padded
from bert_tf.tasks.network import HeadNetwork
from bert_tf.tasks.supervised import HeadTask
from tests import toys
from tests.server.conftest import serving as serving


class Counting(HeadTask):
    """How often something happens in a text, by Poisson regression."""

    name = "counting"
    network_class = f"{__name__}:CountingNetwork"
    row_format = RowFormat(fields=("text",), label_fields=("count",))

    most: int = option(9, "The highest count to answer with.", at_least=1)

    @property
    def evaluator(self):
        return CountingEvaluator(self)

    def featurize(self, rows, tokenizer, first_number=1):
        return encode_texts(rows, tokenizer, self.max_seq_length, pairs=False, first_number=first_number)

    def featurize_labelled(self, rows, tokenizer, training):
        targets = np.array([float(row["count"]) for row in rows], np.float32)  # a CSV file's cell is a string
        return self.featurize(rows, tokenizer).with_fields(targets=targets)

    def decode(self, examples, predictions, tokenizer):
        return [{"count": count} for count in self.counts(predictions).tolist()]

    def counts(self, predictions):
        return np.minimum(np.exp(predictions["log_rate"]).round(), self.most).astype(int)


class CountingNetwork(HeadNetwork):
    def add_heads(self, config, dtype):
        self.counter = LinearHead(config, 1, self.state_size)

    def forward(self, batch, seed=None):
        return {"log_rate": self.counter(layout.mean_states(batch, self.states(batch, seed)))[:, :, 0]}

    def target_losses(self, batch, outputs):
        return ops.exp(outputs["log_rate"]) - batch["targets"] * outputs["log_rate"]


class CountingEvaluator(Evaluator):
    main_metric = "eval_accuracy"

    def metrics(self, rows, examples, predictions):
        return {"accuracy": float(np.mean(self.task.counts(predictions) == examples.fields["targets"]))}


TEXTS = ["the film", "the good film", "good good", "good 好 good the film ."]
COUNTS = [0, 1, 2, 3]
ROWS = [{"text": text, "count": count} for text, count in zip(TEXTS, COUNTS, strict=True)]
LINES = "".join(f"{row['text']},{row['count']}\n" for row in ROWS)
ANSWERS = [{"count": count} for count in (0, 1, 2, 2)]  # with most=2


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(registry.TASKS, Counting.name, Counting)


def test_it_trains_from_a_file_and_is_evaluated_exported_and_served(cli, saved, serving, tmp_path):
    run, copy, scores, export = (tmp_path / name for name in ("run", "copy", "scores", "export"))
    train, dev = saved("train.csv", "text,count\n" + LINES * 4), saved("dev.csv", "text,count\n" + LINES)
    toys.model(num_hidden_layers=1).save(tmp_path / "start")
    options = {"max_seq_length": 16, "train_batch_size": 8, "num_train_steps": 150, "learning_rate": 0.01, "dropout": 0}
    trained = bert_tf.fine_tune(
        tmp_path / "start", "counting", train=train, dev=dev, output_dir=run, most=2, eval_steps=150, **options
    )
    assert toys.eval_results(run)["eval_accuracy"] == 0.75  # all but the count of 3

    trained.save(copy)
    assert bert_tf.load(copy).predict(TEXTS) == ANSWERS
    assert bert_tf.load(copy).evaluate(ROWS)["eval_accuracy"] == 0.75
    assert [json.loads(line) for line in cli("predict", *TEXTS, model=copy).out.splitlines()] == ANSWERS
    cli("evaluate", model=copy, input_file=dev, output_dir=scores)
    assert toys.eval_results(scores)["eval_accuracy"] == 0.75 and (scores / "report.html").exists()

    cli("export", model=copy, output_dir=tmp_path / "saved_model")
    ids = [np.array(bert_tf.Tokenizer.from_pretrained(copy).encode(text).ids) for text in TEXTS]
    outputs = saved_model.load(str(tmp_path / "saved_model"))(padded(ids, [row * 0 for row in ids]))
    assert np.exp(outputs["log_rate"]).round().tolist() == COUNTS

    cli("export", model=copy, output_dir=export, format="onnx")
    assert serving(export).ask("/predict", {"inputs": TEXTS}) == (200, ANSWERS)


def test_its_option_is_checked():
    with pytest.raises(bert_tf.InputError, match=r"most is 0\. It must be at least 1"):
        bert_tf.fine_tune("unread", "counting", train=ROWS, most=0)
