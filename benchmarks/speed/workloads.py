"""The work that every contestant gets: the same examples, as token ids, and the same weights."""

import dataclasses
import functools
import random
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import DATA, MINILM, TINY, bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.datasets import glue, squad
from bert_tf.modeling.config import BertConfig
from bert_tf.text.tokenizer import WordPieceTokenizer

VOCAB_FILE = DATA / "vocab/uncased.txt"
RELEASED = {"tiny": TINY, "minilm": MINILM, "base": "google-bert/bert-base-uncased"}
_GROUP = 50  # batches that transformers' group_by_length sorts together
Example = dict[str, Any]


def config(size: str) -> BertConfig:
    if size in RELEASED:
        return resolve(RELEASED[size]).require_config()
    return BertConfig.named(size, hidden_act="gelu")  # the erf form, which PyTorch and ONNX Runtime have a kernel for


def model_folder(folder: Path, size: str, task_name: str) -> str:
    """The released weights, or random ones for a size that has none, with a new head for the task."""
    path = folder / f"{size}-{task_name}"
    if not (path / "config.json").exists():
        from bert_tf.checkpoints.checkpoint import Checkpoint
        from bert_tf.distribute.devices import for_serving
        from bert_tf.runtime.model import Model

        start = resolve(RELEASED[size]) if size in RELEASED else Checkpoint(size, config(size), _tokenizer())
        model = Model(make_task(task_name), start, for_serving())
        if size in RELEASED:
            model.restore(start, allow_new=True)
        model.save(path)
    return str(path)


def make_task(name: str, **settings: Any) -> Any:
    from bert_tf.tasks.classification.task import Classification
    from bert_tf.tasks.pretraining.task import Pretraining
    from bert_tf.tasks.question_answering.task import QuestionAnswering

    if name == "classification":
        return Classification(labels=settings.pop("labels", ("0", "1")), **settings)
    return {"question_answering": QuestionAnswering, "pretraining": Pretraining}[name](**settings)


@functools.cache
def _tokenizer() -> WordPieceTokenizer:
    return WordPieceTokenizer(VOCAB_FILE)


def fine_tuning_examples(name: str, steps: int, batch_size: int) -> dict[str, list]:
    """`steps` batches that stand for the training set, taken from a random group of 50 that is sorted by length.

    The `examples` are spread evenly over the group, long tail and all, and shuffled. `grouped_examples` are whole
    batches of it, evenly spread, so that a few of them have as little padding as an epoch of grouped batches.
    `word_ids` are those of the whole training set, since bert-tf's update takes longer the more of them there are.
    """
    choose, count = random.Random(0), _GROUP * batch_size
    if name == "SQuAD":
        rows, task = squad.read_file(str(DATA / "squad/train-v1.1-part.json"), None), make_task("question_answering")
    elif name == "full rows":  # 150 words of Wikipedia, which are cut to 128 tokens
        words, task = (DATA / "corpus/wikipedia-en/wiki_00").read_text("utf-8").split(), make_task("classification")
        rows = [{"text": " ".join(words[50 * i : 50 * i + 150]), "label": str(i % 2)} for i in range(count)]
    else:
        rows = glue.find_task(name).splits("train")[0].read(DATA / "glue")
        task = make_task("classification", labels=glue.find_task(name).labels)
    held = task.featurize_labelled(choose.sample(rows, count), _tokenizer(), training=True)
    columns = {name: np.split(values, held.lengths.cumsum()[:-1]) for name, values in held.tokens.items()} | held.fields
    examples = [{name: values[i].tolist() for name, values in columns.items()} for i in range(len(held))]
    group = [example | {"input_mask": [1] * len(example["input_ids"])} for example in choose.sample(examples, count)]
    group.sort(key=lambda example: len(example["input_ids"]))
    spread = [group[int((i + 0.5) * _GROUP / steps)] for i in range(steps * batch_size)]
    firsts = [int((step + 0.5) * _GROUP / steps) * batch_size for step in range(steps)]
    grouped = [example for first in firsts for example in group[first : first + batch_size]]
    word_ids = np.union1d(task.featurize_labelled(rows, _tokenizer(), training=True).tokens["input_ids"], [0])
    return {"examples": choose.sample(spread, len(spread)), "grouped_examples": grouped, "word_ids": word_ids.tolist()}


def pretraining_examples(records: Path, length: int, predictions: int, count: int) -> list[Example]:
    """Writes `count` records of Wikipedia text, and returns them without their padding."""
    import tensorflow as tf

    lengths = {"max_seq_length": length, "max_predictions_per_seq": predictions}
    text, whole = DATA / "corpus/wikipedia-en/wiki_00", records.with_suffix(".all")
    bert_tf("prepare", input_file=text, vocab_file=VOCAB_FILE, output_file=whole, dupe_factor=1, **lengths)
    examples = []
    with tf.io.TFRecordWriter(str(records)) as writer:
        for record in tf.data.TFRecordDataset(str(whole)).take(count).as_numpy_iterator():
            writer.write(record)
            row = {k: list(v.int64_list.value) for k, v in tf.train.Example.FromString(record).features.feature.items()}
            tokens, masks = sum(row["input_mask"]), np.count_nonzero(row["masked_lm_positions"])
            examples.append({name: values[: masks if "lm" in name else tokens] for name, values in row.items()})
    return examples


def forward_flops(shape: BertConfig, lengths: list[int], masks: int = 0) -> float:
    """Of the matrix products that the real tokens need in a plain BERT, whoever runs it and whatever it skips."""
    tokens = np.array(lengths, float)
    hidden = shape.hidden_size
    block = 2 * tokens * hidden * (4 * hidden + 2 * shape.intermediate_size) + 4 * tokens**2 * hidden
    return float(shape.num_hidden_layers * block.sum() + 2 * masks * hidden * (hidden + shape.vocab_size))


@dataclasses.dataclass(frozen=True)
class Workload:
    data: str
    size: str
    peers: tuple[str, ...]
    steps: int = 1  # in a round
    batch_size: int = 32
    length: int = 128
    rounds: int = 5

    @property
    def task(self) -> str:
        return {"SQuAD": "question_answering", "Wikipedia": "pretraining"}.get(self.data, "classification")

    def job(self, folder: Path) -> dict[str, Any]:
        job: dict[str, Any] = dataclasses.asdict(self) | {
            "task": self.task,
            "model": model_folder(folder, self.size, self.task),
        }
        if self.data == "SST-2 dev":
            texts = [row["text"] for row in glue.find_task("SST-2").splits("dev")[0].read(DATA / "glue")][::2]
            lengths = [len(ids) + 2 for ids in _tokenizer().batch_ids(texts)]
            return job | {"texts": texts, "flops": forward_flops(config(self.size), lengths)}
        if self.task == "pretraining":
            records, predictions = folder / f"records-{self.length}", {128: 20, 512: 77}[self.length]
            examples = pretraining_examples(records, self.length, predictions, self.steps * self.batch_size)
            job |= {"records": str(records), "predictions": predictions, "examples": examples}
        else:
            job |= fine_tuning_examples(self.data, self.steps, self.batch_size)
            job["grouped_flops"] = self._step_flops(job["grouped_examples"])
        return job | {"learning_rate": 2e-5, "flops": self._step_flops(job["examples"])}

    def _step_flops(self, examples: list[Example]) -> float:
        masks = sum(len(example.get("masked_lm_ids", [])) for example in examples)
        return (
            3
            * forward_flops(config(self.size), [len(example["input_ids"]) for example in examples], masks)
            / self.steps
        )


_GROUPED = ("transformers, grouped", "transformers, grouped, autocast")
_FULL_ROWS = ("transformers", "transformers, autocast")  # there is no padding for grouping to save
_PRETRAINERS = ("keras-hub", *_FULL_ROWS)
_PREDICTORS = ("bert-tf, ONNX", "bert-tf, ONNX int8", "ONNX Runtime", "OpenVINO", *_FULL_ROWS)
WORKLOADS = {
    "sst2-tiny": Workload("SST-2", "tiny", ("keras-hub", "transformers", *_GROUPED), steps=50, rounds=7),
    "sst2-minilm": Workload("SST-2", "minilm", _GROUPED, steps=16, rounds=7),
    "sst2-base": Workload("SST-2", "base", _GROUPED, steps=4),  # keras-hub would take 9 GB
    "128-tiny": Workload("full rows", "tiny", _FULL_ROWS, steps=10),
    "128-minilm": Workload("full rows", "minilm", (*_FULL_ROWS, "transformers, autocast, compiled"), steps=2),
    "128-base": Workload("full rows", "base", ("transformers, autocast",), rounds=3),
    "squad-tiny": Workload("SQuAD", "tiny", ("bert-tf, grouped", *_GROUPED), steps=10, length=384),
    "pretrain-128": Workload("Wikipedia", "mini", _PRETRAINERS, steps=2, rounds=4),
    "pretrain-512": Workload("Wikipedia", "mini", _PRETRAINERS, steps=2, batch_size=8, length=512, rounds=4),
    "predict": Workload("SST-2 dev", "base", _PREDICTORS, batch_size=16, rounds=3),
}
