"""Chooses the pretrained model to start from when the user names none. docs/auto.md gives the reasons."""

import random
from collections.abc import Sequence

from bert_tf import InputError, log
from bert_tf.distribute.devices import Devices
from bert_tf.modeling.config import BertConfig
from bert_tf.tasks.base import SupervisedTask
from bert_tf.tasks.examples import Row
from bert_tf.text.language import CHINESE, ENGLISH, OTHER, language_of
from bert_tf.training.run_folder import RunFolder

CHOICE = "init_checkpoint"  # its name among the choices of --auto

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_CHINESE_BERT = "google-bert/bert-base-chinese"
_TINY = "google/bert_uncased_L-2_H-128_A-2"

_FOR_VECTORS = {ENGLISH: _MINILM, CHINESE: _MULTILINGUAL_MINILM, OTHER: _MULTILINGUAL_MINILM}
_FOR_SINGLE_TEXTS = _FOR_VECTORS | {CHINESE: _CHINESE_BERT}
# Cased, since capitals mark names. WordPiece, since it splits a word alike in a list of words and in raw text.
_FOR_TAGS = {
    ENGLISH: "google-bert/bert-base-cased",
    CHINESE: _CHINESE_BERT,
    OTHER: "google-bert/bert-base-multilingual-cased",
}
_FOR_THE_REST = {ENGLISH: "FacebookAI/roberta-base", CHINESE: _CHINESE_BERT, OTHER: "FacebookAI/xlm-roberta-base"}

_MANY_ROWS = 5000  # a guess at where a larger masked LM overtakes a sentence encoder
_MINILM_WIDTH = 384
_SAMPLE_ROWS = 300
_TEXT_FIELDS = ("text", "text_pair", "words", "question", "context", "choices")


def for_task(task_class: type[SupervisedTask], rows: Sequence[Row], devices: Devices) -> dict[str, str]:
    """Returns the model that suits these training rows, for each language."""
    if task_class.answers_untrained:
        return _FOR_VECTORS
    if task_class.head_kind == "ForTokenClassification":
        return _FOR_TAGS
    are_single_texts = task_class.head_kind == "ForSequenceClassification" and not any(
        row.get("text_pair") for row in rows
    )
    can_use_more = len(rows) >= _MANY_ROWS and devices.kind != "CPU"
    return _FOR_SINGLE_TEXTS if are_single_texts and not can_use_more else _FOR_THE_REST


def for_student(teacher: BertConfig) -> dict[str, str]:
    """Returns a small model for each language."""
    return _FOR_VECTORS | ({ENGLISH: _TINY} if teacher.hidden_size <= _MINILM_WIDTH else {})


def choose(models: dict[str, str], rows: Sequence[Row], run: RunFolder, overwrite: bool) -> str:
    """Returns the hub name for the rows' language, or the one that a resumed run began with. The run keeps it."""
    if not rows:
        raise InputError("There is no text to learn from. Give some rows to train on.")
    if not overwrite and (name := run.stored_choices().get(CHOICE)):
        reason = "when this run began"
    else:
        language = language_of([_text_of(row) for row in random.Random(0).sample(rows, min(len(rows), _SAMPLE_ROWS))])
        name, reason = models[language], f"for this task and {language}"
    log.info(f"Starting from {name}, which --auto chose {reason}. --init_checkpoint names another.")
    run.choices[CHOICE] = name
    return name


def _text_of(row: Row) -> str:
    cells = (row[field] for field in _TEXT_FIELDS if row.get(field) is not None)
    return " ".join(" ".join(map(str, cell)) if isinstance(cell, list | tuple) else str(cell) for cell in cells)
