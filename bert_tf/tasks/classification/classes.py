"""The labels and class weights of a task that has classes, whether its head reads a whole text or two entities."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf import InputError, log
from bert_tf.options import option
from bert_tf.tasks import metrics
from bert_tf.tasks.examples import Row, UnknownLabelsError
from bert_tf.tasks.supervised import HeadTask, SupervisedTask, TrainingSetup
from bert_tf.text.labels import class_names, find_label, grouped, label_key, log_spellings, refuse_doubtful_numbers


def _parse_weights(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    try:
        return {label.strip(): float(weight) for label, weight in (item.rsplit("=", 1) for item in text.split(","))}
    except ValueError as error:
        raise InputError(f"--class_weights is {text!r}. Write balanced, or as in spam=5,other=1.") from error


class ClassTask(HeadTask):
    labels: tuple[str, ...] = option(
        (), "The labels, in order. By default, those of the training data, sorted.", shapes_head=True
    )
    class_weights: tuple[float, ...] | None = option(  # given by label, and stored in the order of `labels`
        None, "`balanced`, or the loss's weight for each label, as in spam=5,other=1.", kind=str, parse=_parse_weights
    )

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        written = [cls._labels_of(row, number) for number, row in enumerate(setup.rows, 1)]
        spellings = Counter(label for labels in written for label in labels)
        given = setup.settings.get("labels", setup.resumed_as(cls.name).get("labels"))
        labels = tuple(str(label).strip() for label in given or ()) or _labels_from_data(spellings, setup)
        if not labels and not setup.rows:
            raise InputError("There are no labelled rows to take the classes from. Name them in --labels.")
        if len(set(labels)) < max(2, len(labels)):
            raise InputError(f"Training needs two labels or more, all different, but they are {list(labels)}.")
        known = set(labels)
        names = {spelling: find_label(spelling, known) or spelling for spelling in spellings}
        log_spellings(names)
        classes = [sorted({names[spelling] for spelling in row_labels}) for row_labels in written]
        _warn_of_conflicts(setup.rows, classes)
        weights = cls._weights(setup.settings.get("class_weights"), labels, classes)
        return super().for_training(setup.with_settings(labels=labels, class_weights=weights))

    @classmethod
    def _weights(cls, given: Any, labels: tuple[str, ...], classes: list[list[str]]) -> tuple[float, ...] | None:
        """Returns the option `class_weights` as a weight for each label. `classes` are each training row's."""
        if given == "balanced" and not classes:
            raise InputError("--class_weights=balanced counts the labelled rows, but there are none. Drop it.")
        if given == "balanced":
            counts = Counter(label for row_labels in classes for label in row_labels)
            return tuple(cls._balanced_weight(max(1, counts[label]), len(classes), len(labels)) for label in labels)
        if isinstance(given, Mapping):
            weights = {find_label(str(label), labels) or str(label): weight for label, weight in given.items()}
            if weights.keys() - set(labels) or not all(0 < weight < np.inf for weight in weights.values()):
                raise InputError(f"class_weights is {weights}. Give weights above 0, for labels among {list(labels)}.")
            return tuple(float(weights.get(label, 1)) for label in labels)
        if given is not None:
            raise InputError(f"class_weights is {given!r}. Give 'balanced', or a weight for each label.")
        return None

    @staticmethod
    def _labels_of(row: Row, number: int) -> list[str]:
        return [label_text(row.get("label"), number)]

    @staticmethod
    def _balanced_weight(count: int, rows: int, classes: int) -> float:
        return rows / (classes * count)

    @property
    def scored_labels(self) -> tuple[str, ...]:
        """The labels that a row may have. The model's own come first."""
        return self.labels

    def _indices(self, rows: Sequence[Row]) -> list[list[int]]:
        written = [self._labels_of(row, number) for number, row in enumerate(rows, 1)]
        index = {label: number for number, label in enumerate(self.scored_labels)}
        names = {spelling: find_label(spelling, index) or spelling for spelling in set().union(*written)}
        if unknown := sort_labels(set(names.values()) - index.keys()):
            raise UnknownLabelsError(
                f"The data has labels that the model is not trained on: {unknown[:10]}. Its labels are "
                f"{list(self.labels[:20])}. Mend the spelling, or put rows with these labels in the training data."
            )
        return [list(dict.fromkeys(index[names[label]] for label in labels)) for labels in written]

    def labels_in(self, rows: Sequence[Row]) -> list[list[str]]:
        labels = self.scored_labels
        return [[labels[index] for index in indices] for indices in self._indices(rows)]

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        return np.array(self._indices(rows), np.int32).reshape(-1)

    def answers(self, logits: np.ndarray) -> list[Row]:
        scores = (dict(zip(self.labels, row, strict=True)) for row in metrics.softmax(logits).tolist())
        return [{"label": self.labels[best], "scores": row} for best, row in zip(logits.argmax(1), scores, strict=True)]


def _labels_from_data(spellings: Counter[str], setup: TrainingSetup) -> tuple[str, ...]:
    """Spellings such as "Spam" and "spam" are one label, unless the starting model already tells them apart."""
    if not spellings:
        return tuple(setup.descriptions)
    groups = grouped(setup.checkpoint.settings.get("labels") or (), label_key).values()
    distinct = {label for group in groups if len(group) > 1 for label in group}
    names = {spelling if spelling in distinct else name for spelling, name in class_names(spellings).items()}
    refuse_doubtful_numbers(labels := tuple(sort_labels(names)))
    return labels


def _warn_of_conflicts(rows: Sequence[Row], labels: list[list[str]]) -> None:
    first: dict[tuple[str, ...], list[str]] = {}
    conflicts = {}
    for row, names in zip(rows, labels, strict=True):
        texts = tuple(str(row.get(name)) for name in ("text", "text_pair", "e1", "e2"))
        if first.setdefault(texts, names) != names:
            conflicts[texts] = f"{texts[0]!r:.80}, which is both {'+'.join(first[texts])!r} and {'+'.join(names)!r}"
    if conflicts:
        log.warning(
            f"Texts with conflicting labels: {len(conflicts):,}, such as {next(iter(conflicts.values()))}. The model "
            "cannot tell such rows apart. If another column does, give it as --text_pair_column."
        )


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Sorts whole numbers first and by value, so that 10 follows 9, and then the other labels."""
    return sorted(labels, key=lambda label: (int(label) if re.fullmatch(r"-?[0-9]{1,18}", label) else np.inf, label))


def label_text(label: Any, number: int) -> str:
    if isinstance(label, float | np.floating) and label.is_integer():
        label = int(label)
    if not isinstance(label, str | int | np.integer | np.bool_) or not label_key(str(label)):
        raise InputError(f"Row {number} has the label {label!r}. A class is a string or a whole number.")
    return str(label).strip()
