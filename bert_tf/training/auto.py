"""The rules of `--auto`, as docs/auto.md states them. Each choice is the value of a flag."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.distribute.devices import Devices
from bert_tf.modeling.config import BertConfig
from bert_tf.tasks.base import SupervisedTask
from bert_tf.tasks.examples import Row
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.probe import Probe, can_start, kept_outputs

Choices = dict[str, Any]

_SMALL = 5000  # rows
_SAMPLE = 2000
_MANY, _SHORT = 20_000, 64  # rows, and tokens in one
_LOPSIDED = 0.6  # the commonest class's share of the rows
_HEAD_RATE = 1e-3  # Adam's usual rate, for a head on a frozen encoder
_LONGEST, _WINDOW, _MUCH_CUT = 512, 128, 0.2


def learning_rate(config: BertConfig) -> float:
    """5.5e-4 for BERT-Tiny, 3.8e-5 for Base and 2e-5 for Large."""
    return min(1e-2, float(f"{0.1 / (config.hidden_size * math.sqrt(config.num_hidden_layers)):.2g}"))


def reading(task: SupervisedTask, rows: Sequence[Row], start: Checkpoint, given: Mapping[str, Any]) -> Choices:
    """How much of a row the model reads at once, and what becomes of the rest."""
    config, tokenizer = start.require_config(), start.require_tokenizer()
    longest, lengths = min(_LONGEST, config.max_position_embeddings), _lengths(task, rows, start)
    enough = max(type(task).max_seq_length, 32 * math.ceil(np.quantile(lengths, 0.99) / 32))  # never under the default
    length = given.get("max_seq_length", min(longest, enough))
    suited = task.replace(max_seq_length=length).suited_settings(rows, tokenizer)
    choices = {"max_seq_length": length, **suited}
    choices["max_seq_length"] = min(choices["max_seq_length"], max(length, longest))  # a task may ask for more
    has_facts = given.get("knowledge_file", start.settings.get("knowledge"))
    may_window = hasattr(task, "long_text") and not config.is_causal and not has_facts
    much_is_cut = np.maximum(lengths - length, 0).sum() > _MUCH_CUT * lengths.sum()
    if given.get("long_text", "windows" if may_window and much_is_cut else "cut") == "windows":
        choices |= {"long_text": "windows", "max_seq_length": min(_WINDOW, longest)}
    return choices


def _lengths(task: SupervisedTask, rows: Sequence[Row], start: Checkpoint) -> np.ndarray:
    """Of a sample's sequences, uncut."""
    sample = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))[:_SAMPLE]]
    whole = type(task).from_settings(task.settings()).replace(max_seq_length=2**30)
    examples = whole.featurize([row | {"document": None} for row in sample], start.require_tokenizer())
    if "position_ids" in examples.tokens:  # an example holds several
        return np.array([positions.max() + 1 for positions in examples.split("position_ids")])
    return examples.lengths


def head(task: SupervisedTask, rows: Sequence[Row], start: Checkpoint, probe: Probe, is_free: bool) -> Choices:
    """With `is_free`, the user has not said what the head reads."""
    if task.is_taught or not can_start(task, start) or not start.weights:
        return {}
    if (kept := kept_outputs(task, start)).any():
        return {} if kept.all() else {"probe": True}  # for the added classes
    if not probe.is_useful:  # it would only have learned the rows by heart
        return {}
    choices: Choices = {"probe": True}
    # Enough rows teach the pooler, which is transformers' head, all that the mean knows from the start.
    few_rows = len(rows) < 200 * max(2, task.answer_size)
    if is_free and few_rows and start.require_config().allows_mean_pooling and probe.prefers_mean:
        choices["mean_pooling"] = True
    return choices


def schedule(task: SupervisedTask, rows: Sequence[Row], start: Checkpoint, tokens_a_row: float) -> Choices:
    config = start.require_config()
    are_long = tokens_a_row >= _LONGEST
    batch_size = min(len(rows), 8 if are_long else 32)
    steps = min(2000 * math.sqrt(128 / config.hidden_size), 5e6 / (batch_size * tokens_a_row))
    most = 5 if are_long or "pooling" in start.settings else 20  # a sentence encoder has little left to learn
    if rows[0].keys() & {"text_pair", "choices"}:  # these are learned by heart sooner than they are compared
        most = min(most, max(4, round(300 * batch_size / len(rows))))
    epochs = min(most, max(2, round(steps * batch_size / len(rows))))
    choices: Choices = {
        "learning_rate": max(learning_rate(config), _HEAD_RATE * task.freeze_encoder),
        "train_batch_size": batch_size,
        "num_train_epochs": epochs,
    }
    many_short_rows = len(rows) >= _MANY and tokens_a_row <= _SHORT
    return _harder(choices, many_short_rows) if task.made_up_share(rows) > 0.6 else choices


def _harder(usual: Choices, many_short_rows: bool) -> Choices:
    """For two copies or more of each text, which guard as dropout does. Without them, this learns the rows by heart."""
    wider = 4 if many_short_rows else 1
    return {
        "learning_rate": float(f"{2 * math.sqrt(wider) * usual['learning_rate']:.2g}"),
        "train_batch_size": wider * usual["train_batch_size"],
        "num_train_epochs": min(20, 3 * usual["num_train_epochs"]),
        "dropout": 0.0,
    }


def batching(task: SupervisedTask, rows: Sequence[Row], devices: Devices, options: FineTuningOptions) -> Choices:
    """Passages vary in length, so grouping saves attention's work. Not under XLA, where all batches have one width."""
    if task.name != "question_answering" or len(rows) < _SMALL or devices.xla:
        return {}
    if "group_by_length" in options.given and not options.group_by_length:
        return {}
    # A batch of the longest passages has twice the tokens of a random one, so in halves it needs no more memory.
    return {"group_by_length": True, "gradient_accumulation_steps": min(2, options.train_batch_size)}


def evaluation(
    task: SupervisedTask, rows: Sequence[Row], has_dev: bool, options: FineTuningOptions, workers: int = 1
) -> Choices:
    if options.benchmark_metric or (not has_dev and options.dev_fraction == 0):
        return {}
    choices: Choices = {"keep_best": True} | ({} if task.answers_untrained else {"calibrate": True})
    may_choose = not options.best_metric and (options.keep_best or "keep_best" not in options.given)
    if may_choose and task.link == "softmax" and max(task.count_labels(rows).values()) >= _LOPSIDED * len(rows):
        choices["best_metric"] = "eval_macro_f1"  # accuracy may be best while the model gives only that class
    if may_choose and task.prefers_lowest_loss(rows):
        choices["best_metric"] = "eval_loss"
    if has_dev:
        return choices
    small = len(rows) < _SMALL
    own = 0.2 if small else round(float(np.clip(0.05 * len(rows), 500, 2000)) / len(rows), 4)
    return {"dev_fraction": own, "retrain": small and workers == 1} | choices


def as_flags(choices: Choices) -> str:
    def flag(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return f"--{'no' * (not value)}{name}"
        return f"--{name}={','.join(map(str, value)) if isinstance(value, tuple | list) else value}"

    return " ".join(flag(*choice) for choice in choices.items())
