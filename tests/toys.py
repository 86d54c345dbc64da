"""A toy model and toy data, small enough to train in a test. No two dimensions are equal."""

import dataclasses
import json
import string

import numpy as np
import tensorflow as tf

from benchmarks.common import eval_results as eval_results
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute import devices
from bert_tf.modeling.config import BertConfig
from bert_tf.runtime.model import Model
from bert_tf.tasks.pretraining.task import Pretraining
from bert_tf.tasks.relation.marked_text import choose_markers
from bert_tf.tasks.relation.task import Relation
from bert_tf.tasks.supervised import TrainingSetup
from bert_tf.text.tokenizer import WordPieceTokenizer
from bert_tf.training import auto, planning
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.run_folder import RunFolder
from run_scripts.cli import main

VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *string.ascii_lowercase,
    *(f"##{letter}" for letter in string.ascii_lowercase),
    *(".", "?", "good", "bad", "the", "film", "好", "差", "南", "京"),
]
CONFIG = BertConfig(
    vocab_size=len(VOCABULARY),
    hidden_size=12,
    num_hidden_layers=2,
    num_attention_heads=3,
    intermediate_size=20,
    max_position_embeddings=40,
    initializer_range=0.2,  # large, so that a wrong mask or position changes the outputs a great deal
)
LENGTH, PREDICTIONS = 14, 5
PRETRAINING = Pretraining(max_seq_length=LENGTH)


def start(**changes):
    return Checkpoint("toy", dataclasses.replace(CONFIG, **changes), WordPieceTokenizer(VOCABULARY))


def model(task=PRETRAINING, **changes):
    """Every weight is random, biases and norms too, so that swapping two of them shows."""
    made, random = Model(task, start(**changes), devices.choose(distribution_strategy="off")), np.random.default_rng(0)
    for variable in made.variables.values():
        variable.assign_add(random.normal(0, 0.1, variable.shape).astype("float32"))
    return made


def setup(rows, dev=(), checkpoint=None, **given):
    return TrainingSetup(checkpoint or start(), rows, dev, given)


def task_for(task_class, rows, checkpoint=None, **given):
    """The task that training on these rows would build."""
    return task_class.for_training(setup(rows, (), checkpoint, **given))


def auto_settings(task_class, rows, checkpoint=None, **given):
    return task_for(task_class, rows, checkpoint, **given).auto_settings(setup(rows, (), checkpoint, **given))


def best_metric(task, rows, options=None):
    """What --auto picks the best step by, if that is not the task's main metric."""
    with_dev = setup(rows, dev=rows)
    choices = auto.evaluation(task, with_dev, task.auto_settings(with_dev), options or FineTuningOptions())
    return choices.get("best_metric")


def plan(task_class, rows, checkpoint, options, placed, folder):
    return planning.plan(
        task_class, setup(rows, (), checkpoint), planning.Supervision(), options, placed, RunFolder(folder)
    )


def stored(settings, weights=None):
    """A checkpoint that holds no more than this."""
    return dataclasses.replace(start(), settings=dict(settings), read_weights=lambda: weights or {})


def relation(tokenizer=None, **settings):
    return Relation(marker_ids=choose_markers(tokenizer or start().tokenizer), **settings)


def inputs(lengths=(9, 4, 7), vocab_size=CONFIG.vocab_size):
    lengths, positions = np.array(lengths)[:, None], np.arange(max(lengths))
    mask = (positions < lengths).astype("int32")
    ids = np.random.default_rng(1).integers(5, vocab_size, mask.shape, dtype="int32")
    return {"input_ids": ids * mask, "input_mask": mask, "segment_ids": (positions >= lengths // 2) * mask}


def records(count, seed=0, length=LENGTH):
    """Pretraining features, with unequal lengths and unequal numbers of masks."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        real, masks = random.integers(7, length + 1), random.integers(1, PREDICTIONS + 1)
        mask, used = np.arange(length) < real, np.arange(PREDICTIONS) < masks
        yield {
            "input_ids": np.r_[2, random.integers(5, len(VOCABULARY), length - 1)] * mask,
            "input_mask": mask * 1,
            "segment_ids": (np.arange(length) > 3) * mask * 1,
            "masked_lm_positions": (1 + random.permutation(real - 1)[:PREDICTIONS]) * used,
            "masked_lm_ids": random.integers(5, 9, PREDICTIONS) * used,
            "masked_lm_weights": used * 1.0,
            "next_sentence_labels": [random.integers(2)],
        }


def write_records(path, rows):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for name, values in row.items():
                feature = example.features.feature[name]
                (feature.float_list if name == "masked_lm_weights" else feature.int64_list).value.extend(values)
            writer.write(example.SerializeToString())
    return str(path)


def write_model_files(folder, **changes):
    """The flags for a new toy model."""
    (folder / "bert_config.json").write_text(json.dumps(dataclasses.asdict(CONFIG) | changes))
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", encoding="utf-8")
    return {"bert_config_file": folder / "bert_config.json", "vocab_file": folder / "vocab.txt"}


def trained_by(command, folder, flags):
    """For a fixture that several tests share, which cannot use `cli`."""
    assert main([command, f"--output_dir={folder}", *(f"--{name}={value}" for name, value in flags.items())]) == 0
    return folder


def largest_difference(one, other):
    """Between the weights of two stored models."""
    one, other = resolve(one).weights, resolve(other).weights
    assert one.keys() == other.keys()
    return max(np.abs(one[name] - other[name]).max() for name in one)


def trained_alike(one, other):
    """Within rounding: TensorFlow's threads may add three gradients in any order. Biases that a softmax cancels are
    left out, since they have no true gradient and Adam magnifies the rounding that stands in for one.
    """
    one, other = resolve(one).weights, resolve(other).weights
    cancelled = ("key.bias", "span.bias", *["output_norm.beta"] * ("span.bias" in one))
    return all(np.abs(one[name] - other[name]).max() < 5e-5 for name in one | other if not name.endswith(cancelled))


def metrics(run, split):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if row["split"] == split]
