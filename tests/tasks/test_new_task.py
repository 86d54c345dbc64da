"""A task that bert-tf does not have, written here whole: counting. docs/development.md walks through it."""

import json

import numpy as np
import pytest
from keras import ops

import bert_tf
from bert_tf.export import checking, saved_model
from bert_tf.modeling.heads import LinearHead
from bert_tf.options import option
from bert_tf.tasks import layout, registry
from bert_tf.tasks.base import RowFormat, SupervisedTask
from bert_tf.tasks.examples import encode_texts
from bert_tf.tasks.network import SupervisedNetwork
from tests import toys


class Counting(SupervisedTask):
    """How often something happens in a text, by Poisson regression."""

    name = "counting"
    network_class = f"{__name__}:CountingNetwork"
    main_metric = "eval_accuracy"
    row_format = RowFormat(label_fields=("count",))

    most: int = option(9, "Higher counts are cut to this.", at_least=1)

    def featurize(self, rows, tokenizer, first_number=1):
        return encode_texts(rows, tokenizer, self.max_seq_length, pairs=False, first_number=first_number)

    def targets(self, rows):
        return np.array([row["count"] for row in rows], np.float32)

    def decode(self, examples, predictions, tokenizer):
        return [{"count": count} for count in self.counts(predictions).tolist()]

    def metrics(self, rows, examples, predictions):
        return {"accuracy": float(np.mean(self.counts(predictions) == self.targets(rows)))}

    def counts(self, predictions):
        return np.minimum(np.exp(predictions["log_rate"]).round(), self.most).astype(int)


class CountingNetwork(SupervisedNetwork):
    def add_heads(self, config, dtype):
        self.counter = LinearHead(config, 1, self.state_size)

    def forward(self, batch, seed=None):
        return {"log_rate": self.counter(layout.mean_states(batch, self.states(batch, seed)))[:, :, 0]}

    def target_losses(self, batch, outputs):
        return ops.exp(outputs["log_rate"]) - batch["targets"] * outputs["log_rate"]


TEXTS = ["the film", "the good film", "good good", "good 好 good the film ."]
COUNTS = [0, 1, 2, 3]
ROWS = [{"text": text, "count": count} for text, count in zip(TEXTS, COUNTS, strict=True)]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(registry.TASKS, Counting.name, Counting)


def test_it_trains_saves_loads_predicts_and_exports(cli, tmp_path):
    run, saved, served = (tmp_path / name for name in ("run", "saved", "served"))
    toys.model().save(tmp_path / "start")
    options = {"max_seq_length": 16, "train_batch_size": 8, "num_train_steps": 150, "learning_rate": 0.01, "dropout": 0}
    trained = bert_tf.fine_tune(
        tmp_path / "start", "counting", train=ROWS * 4, dev=ROWS, output_dir=run, most=2, eval_steps=150, **options
    )
    assert toys.eval_results(run)["eval_accuracy"] == 0.75  # all but the count of 3

    trained.save(saved)
    expected = [{"count": count} for count in (0, 1, 2, 2)]
    assert bert_tf.load(saved).predict(TEXTS) == expected
    assert [json.loads(line) for line in cli("predict", *TEXTS, model=saved).out.splitlines()] == expected

    cli("export", model=saved, output_dir=served)
    ids = [np.array(bert_tf.Tokenizer.from_pretrained(saved).encode(text).ids) for text in TEXTS]
    outputs = saved_model.load(str(served))(checking.padded(ids, [row * 0 for row in ids]))
    assert np.exp(outputs["log_rate"]).round().tolist() == COUNTS


def test_its_option_is_checked():
    with pytest.raises(bert_tf.InputError, match=r"most is 0\. It must be at least 1"):
        bert_tf.fine_tune("unread", "counting", train=ROWS, most=0)
