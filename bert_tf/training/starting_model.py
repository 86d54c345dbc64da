"""Chooses the pretrained model to start from when the user names none, by the language of the rows."""

import random
from collections.abc import Sequence

from bert_tf import InputError, log
from bert_tf.tasks import starting_models
from bert_tf.tasks.examples import Row, Splits
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.text.language import language_of
from bert_tf.training.run_folder import RunFolder

FLAG = "init_checkpoint"  # its name among the choices of --auto
_SAMPLE_ROWS = 300
_FEW_ROWS = 1000  # a guess
_TEXT_FIELDS = ("text", "text_pair", "words", "question", "context", "choices")


def choose_for(
    task_class: type[SupervisedTask], splits: Splits, has_accelerator: bool, run: RunFolder, overwrite: bool
) -> str:
    """Class names and unlabelled text are matched by their vectors, so with few rows they need a sentence encoder."""
    rows = splits.train or []
    others = [*splits.unlabelled, *({"text": text} for text in splits.descriptions.values())]
    has_few_rows = bool(others) and len(rows) < _FEW_ROWS and not any(row.get("text_pair") for row in rows)
    models = starting_models.FOR_VECTORS if has_few_rows else task_class.starting_models(rows, has_accelerator)
    return choose(models, [*rows, *others], run, overwrite)


def choose(models: dict[str, str], rows: Sequence[Row], run: RunFolder, overwrite: bool) -> str:
    if not rows:
        raise InputError("There is no text to learn from. Give some rows to train on.")
    if not overwrite and (name := run.stored_choices().get(FLAG)):
        reason = "when this run began"
    else:
        language = language_of([_text_of(row) for row in random.Random(0).sample(rows, min(len(rows), _SAMPLE_ROWS))])
        name, reason = models[language], f"for this task and {language}"
    log.info(f"Starting from {name}, which --auto chose {reason}. --init_checkpoint names another.")
    run.choices[FLAG] = name
    return name


def _text_of(row: Row) -> str:
    cells = (row[field] for field in _TEXT_FIELDS if row.get(field) is not None)
    return " ".join(" ".join(map(str, cell)) if isinstance(cell, list | tuple) else str(cell) for cell in cells)
