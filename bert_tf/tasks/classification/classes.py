"""A task that gives each row one of several classes, whatever its head reads: a whole text, or two entities."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.options import option
from bert_tf.tasks import metrics
from bert_tf.tasks.base import Settings, SupervisedTask
from bert_tf.tasks.evaluator import Decisions, Evaluation, RowResult
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.text.labels import class_names, find_label, grouped, label_key, log_spellings, refuse_doubtful_numbers


def _parse_weights(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    try:
        return {label.strip(): float(weight) for label, weight in (item.rsplit("=", 1) for item in text.split(","))}
    except ValueError as error:
        raise InputError(f"--class_weights is {text!r}. Write balanced, or as in spam=5,other=1.") from error


class ClassTask(SupervisedTask):
    head_settings: ClassVar[tuple[str, ...]] = ("labels",)
    link: ClassVar[str | None] = "softmax"

    labels: tuple[str, ...] = option((), "The labels in order. By default, those of the training data, sorted.")
    class_weights: tuple[float, ...] | None = option(  # given by label, and kept in the order of `labels`
        None, "`balanced`, or weights by label, as in spam=5,other=1.", kind=str, parse=_parse_weights
    )

    @classmethod
    def inherited(cls, start: Checkpoint, given: Settings) -> Settings:
        """A model that tells two spellings apart goes on doing so."""
        groups = grouped(start.settings.get("labels") or (), label_key).values()
        apart = tuple(label for group in groups if len(group) > 1 for label in group)
        return {**super().inherited(start, given), **({"kept_apart": apart} if apart else {})}

    @classmethod
    def from_rows(cls, rows: Sequence[Row], dev: Sequence[Row] = (), **settings: Any) -> Self:
        written = [cls._labels_of(row, number) for number, row in enumerate(rows, 1)]
        spellings, apart = (
            collections.Counter(label for own in written for label in own),
            settings.pop("kept_apart", ()),
        )
        if not (labels := tuple(str(label).strip() for label in settings.get("labels") or ())):
            labels = tuple(
                sort_labels({name if own not in apart else own for own, name in class_names(spellings).items()})
            )
            refuse_doubtful_numbers(labels)
        if len(set(labels)) < max(2, len(labels)):
            raise InputError(f"Training needs two labels or more, all different, but they are {list(labels)}.")
        known = set(labels)
        names = {label: find_label(label, known) or label for label in spellings}
        log_spellings(names)
        classes = [sorted({names[label] for label in own}) for own in written]
        _warn_of_conflicts(rows, classes)
        counts = collections.Counter(label for own in classes for label in own)
        weights = settings.get("class_weights")
        if weights == "balanced":
            weights = tuple(cls._balanced(max(1, counts[label]), len(rows), len(labels)) for label in labels)
        elif isinstance(weights, Mapping):
            given = {find_label(str(label), labels) or str(label): weight for label, weight in weights.items()}
            if given.keys() - set(labels) or not all(0 < weight < np.inf for weight in given.values()):
                raise InputError(f"class_weights is {given}. Give weights above 0, for labels among {list(labels)}.")
            weights = tuple(float(given.get(label, 1)) for label in labels)
        elif weights is not None:
            raise InputError(f"class_weights is {weights!r}. Give 'balanced', or a weight for each label.")
        return super().from_rows(rows, dev, **settings | {"labels": labels, "class_weights": weights})

    @staticmethod
    def _labels_of(row: Row, number: int) -> list[str]:
        return [label_text(row.get("label"), number)]

    @staticmethod
    def _balanced(count: int, rows: int, classes: int) -> float:
        return rows / (classes * count)

    def _indices(self, rows: Sequence[Row]) -> list[list[int]]:
        written = [self._labels_of(row, number) for number, row in enumerate(rows, 1)]
        index = {label: number for number, label in enumerate(self.labels)}
        names = {label: find_label(label, index) or label for label in {label for own in written for label in own}}
        if unknown := sort_labels(set(names.values()) - index.keys()):
            raise InputError(
                f"The data has labels that the model is not trained on: {unknown[:10]}. Its labels are "
                f"{list(self.labels[:20])}. Mend the spelling, or put rows with these labels in the training data."
            )
        return [list(dict.fromkeys(index[names[label]] for label in own)) for own in written]

    def labels_in(self, rows: Sequence[Row]) -> list[list[str]]:
        return [[self.labels[index] for index in indices] for indices in self._indices(rows)]

    def count_labels(self, rows: Sequence[Row]) -> collections.Counter[str]:
        return collections.Counter({**dict.fromkeys(self.labels, 0), **super().count_labels(rows)})

    @property
    def answer_size(self) -> int:
        return len(self.labels)

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        return np.array(self._indices(rows), np.int32).reshape(-1)

    def answers(self, logits: np.ndarray) -> list[Row]:
        scores = (dict(zip(self.labels, row, strict=True)) for row in metrics.softmax(logits).tolist())
        return [{"label": self.labels[best], "scores": row} for best, row in zip(logits.argmax(1), scores, strict=True)]

    def confusion(self, examples: Examples, predictions: Arrays) -> np.ndarray:
        return metrics.confusion(examples.fields["targets"], predictions["logits"].argmax(1), len(self.labels))

    def judge(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        targets, logits = examples.fields["targets"], predictions["logits"]
        commonest = np.broadcast_to(np.bincount(targets, minlength=len(self.labels)), logits.shape)
        pairs = [(self.labels[true], self.labels[best]) for true, best in zip(targets, logits.argmax(1), strict=True)]
        errors = (logits.argmax(1) != targets) * (1 - metrics.softmax(logits)[np.arange(len(targets)), targets])
        return Evaluation(
            super().judge(rows, examples, predictions).rescore,
            self.metrics(rows, examples, {"logits": commonest}),
            [RowResult(*pair, error, [pair]) for pair, error in zip(pairs, errors, strict=True)],
            Decisions(logits, targets),
        )

    def reports(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Mapping[str, str | bytes]:
        from bert_tf.evaluation import plots  # here, since Matplotlib takes a second to load

        confusion = self.confusion(examples, predictions)
        return {
            "class_report.txt": metrics.report(self.labels, *metrics.class_counts(confusion)),
            "confusion_matrix.png": plots.confusion_matrix(confusion, self.labels),
        }


def _warn_of_conflicts(rows: Sequence[Row], labels: list[list[str]]) -> None:
    """What tells such rows apart may be in a column that goes unread."""
    first: dict[tuple[str, ...], list[str]] = {}
    conflicts = {}
    for row, own in zip(rows, labels, strict=True):
        texts = tuple(str(row.get(name)) for name in ("text", "text_pair", "e1", "e2"))
        if first.setdefault(texts, own) != own:
            conflicts[texts] = f"{texts[0]!r:.80}, which is both {'+'.join(first[texts])!r} and {'+'.join(own)!r}"
    if conflicts:
        log.warning(
            f"Texts with conflicting labels: {len(conflicts):,}, such as {next(iter(conflicts.values()))}. The model "
            "cannot tell such rows apart. If another column does, give it as --text_pair_column."
        )


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Whole numbers by value, so that 10 follows 9, and then the rest."""
    return sorted(labels, key=lambda label: (int(label) if re.fullmatch(r"-?[0-9]{1,18}", label) else np.inf, label))


def label_text(label: Any, number: int) -> str:
    if isinstance(label, float | np.floating) and label.is_integer():
        label = int(label)
    if not isinstance(label, str | int | np.integer | np.bool_) or not label_key(str(label)):
        raise InputError(f"Row {number} has the label {label!r}. A class is a string or a whole number.")
    return str(label).strip()
