"""The names of classes: from rows, from options and from stored models."""

import collections
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf.errors import InputError
from bert_tf.options import option
from bert_tf.progress import log
from bert_tf.tasks.base import Settings
from bert_tf.tasks.examples import Arrays


def labels_option() -> Any:
    return option((), "The labels in order. By default, those of the training data, sorted.")


def class_weights_option() -> Any:
    """It is given by label, and `class_settings` makes it a weight for each class."""
    return option(None, "`balanced`, or weights by label, as in spam=5,other=1.", kind=str, parse=_parse_weights)


def _parse_weights(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    try:
        return {label.strip(): float(weight) for label, weight in (item.rsplit("=", 1) for item in text.split(","))}
    except ValueError as error:
        raise InputError(f"--class_weights is {text!r}. Write balanced, or as in spam=5,other=1.") from error


def class_settings(named: list[list[str]], given: Settings, balanced: Callable[[int, int], float]) -> dict[str, Any]:
    """`labels` and `class_weights`, from each row's labels. `balanced` is (a class's rows, classes) -> its weight."""
    counts = collections.Counter(label for labels in named for label in labels)
    labels = tuple(str(label).strip() for label in given.get("labels") or sort_labels(counts))
    if len(set(labels)) < max(2, len(labels)):
        raise InputError(f"Training needs two labels or more, all different, but they are {list(labels)}.")
    weights = given.get("class_weights")
    if weights == "balanced":
        weights = tuple(balanced(max(1, counts[label]), len(labels)) for label in labels)
    elif isinstance(weights, Mapping):
        by_label = {str(label): weight for label, weight in weights.items()}
        if by_label.keys() - set(labels) or not all(0 < weight < np.inf for weight in by_label.values()):
            raise InputError(f"class_weights is {by_label}. Give weights above 0, for labels among {list(labels)}.")
        weights = tuple(float(by_label.get(label, 1)) for label in labels)
    elif weights is not None:
        raise InputError(f"class_weights is {weights!r}. Give 'balanced', or a weight for each label.")
    return {"labels": labels, "class_weights": weights}


def checked_against_model(labels: tuple[str, ...], given: Settings, stored: Settings) -> Settings:
    """The given options, without those of the classes. But they may name the labels of a model that names none."""
    others = {name: value for name, value in given.items() if name not in ("labels", "class_weights")}
    named = tuple(given.get("labels", ()))
    if len(named) == len(labels) and not stored_labels(stored):
        log.info(f"The model does not name its labels. Taking them to be {', '.join(named)}, in that order.")
        return others | {"labels": named}
    if named and set(named) != set(labels):
        raise InputError(f"The model has the labels {list(labels)}, not {list(named)}. Name another model.")
    return others


def indices(named: list[list[str]], labels: Sequence[str]) -> list[list[int]]:
    index = {label: number for number, label in enumerate(labels)}
    if unknown := sort_labels({label for own in named for label in own} - index.keys()):
        raise InputError(
            f"The data has labels that the model is not trained on: {unknown[:10]}. Its labels are "
            f"{list(labels[:20])}. Mend the spelling, or put rows with these labels in the training data."
        )
    return [[index[label] for label in own] for own in named]


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Whole numbers by value, so that 10 follows 9, and then the rest."""
    return sorted(labels, key=lambda label: (int(label) if re.fullmatch(r"-?[0-9]{1,18}", label) else np.inf, label))


def label_text(label: Any, number: int) -> str:
    if isinstance(label, float | np.floating) and label.is_integer():
        label = int(label)
    if not isinstance(label, str | int | np.integer | np.bool_) or not str(label).strip():
        raise InputError(f"Row {number} has the label {label!r}. A class is a string or a whole number.")
    return str(label).strip()


def stored_labels(stored: Settings) -> list[str]:
    """Empty if the model's maker named none: transformers then writes LABEL_0, LABEL_1..."""
    labels = list(stored.get("labels") or [])
    return [] if "task" not in stored and labels == [f"LABEL_{i}" for i in range(len(labels))] else labels


def labels_or_numbers(stored: Settings, weights: Arrays) -> tuple[str, ...]:
    """A name for each output of a classifier from elsewhere."""
    size, named = len(weights["classifier.bias"]), stored.get("labels") or []
    return tuple(named if len(named) == size else map(str, range(size)))
