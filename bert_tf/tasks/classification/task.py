"""Single-label and multi-label classification of a text or a pair."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.options import option, setting
from bert_tf.tasks import metrics
from bert_tf.tasks.base import Settings, from_settings
from bert_tf.tasks.classification import abstention, abstention_options
from bert_tf.tasks.classification.abstaining_evaluator import AbstainingEvaluator
from bert_tf.tasks.classification.classes import ClassTask, label_text, sort_labels
from bert_tf.tasks.classification.evaluator import ClassEvaluator, MultiLabelEvaluator
from bert_tf.tasks.classification.regression import Regression, are_binary_pairs, is_reranker
from bert_tf.tasks.classification.whole_text import WholeTextTask
from bert_tf.tasks.evaluator import Evaluator
from bert_tf.tasks.examples import Arrays, Row
from bert_tf.tasks.supervised import LinearProblem, SupervisedTask, TrainingSetup
from bert_tf.text.labels import find_label

_YES = ("1", "label_1", "true", "yes", "relevant", "是", "相关")
_IMBALANCED = 0.6  # the commonest class's share of the rows from which --auto picks the best step by macro F1. A guess
_DEV_ROWS_FACTOR = 6  # times the fewest dev rows that could support a target precision, to allow for errors. A guess


class _TextClassifier(ClassTask, WholeTextTask):
    @property
    def outputs(self) -> tuple[str, ...]:
        return self.labels

    @property
    def relevance(self) -> Callable[[Row], float] | None:
        yes = [label for label in self.labels if label.casefold() in _YES]
        can_tell = self.pairs is not False and len(self.labels) == 2 and len(yes) == 1
        return (lambda answer: answer["scores"][yes[0]]) if can_tell else None


class Classification(_TextClassifier):
    name = "classification"
    network_class = "bert_tf.tasks.classification.network:ClassificationNetwork"
    reader_class = "bert_tf.data.datasets.classifier_data:ClassificationReader"
    problem_type = "single_label_classification"
    link = "softmax"

    target_precision: float | None = option(
        None,
        "Give no label where unsure, so that this share of the given labels is right, as in 0.98. 0 is off.",
        at_least=0,
        at_most=0.9999,
        fixed_for=None,
    )
    none_label: str | None = option(None, "The label of rows that belong to no class. The model gives those no label.")
    # The dev rows set these two, to meet `target_precision`. See abstention.py.
    min_confidence: float | None = setting(None, fixed_for=None)
    min_similarity: float | None = setting(None, fixed_for=None)

    @property
    def evaluator(self) -> Evaluator:
        may_abstain = self.target_precision or self.none_label or self.min_confidence
        return (AbstainingEvaluator if may_abstain else ClassEvaluator)(self, self.windows)

    @property
    def linear_problem(self) -> LinearProblem:
        named = () if self.pairs else tuple(label for label in self.labels if label != self.none_label)
        return super().linear_problem._replace(named_classes=named)

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        """Pairs labelled 0 and 1 go on training a cross-encoder's single score, which makes the task a regression."""
        class_options = ("labels", "class_weights", *abstention_options.NAMES)
        wants_classes = any(setup.settings.get(name) for name in (*class_options, "layers", "mix_layers"))
        if (
            wants_classes
            or setup.resumed_as(cls.name)
            or not (are_binary_pairs(setup.rows) and is_reranker(setup.checkpoint))
        ):
            task = super().for_training(abstention_options.with_none_class(abstention_options.inherited(setup)))
            assert isinstance(task, Classification)
            return task.replace(none_label=task._spelled(task.none_label))
        log.info(
            f"{setup.checkpoint.name} gives one score for a pair, so the labels 0 and 1 go on training that head, with "
            "binary cross-entropy. For a new head with two classes, give --labels=0,1."
        )
        settings = {name: value for name, value in setup.settings.items() if name not in class_options}
        return Regression.for_training(dataclasses.replace(setup, settings=settings))

    def with_options(
        self, given: Settings, labelled: Sequence[Row] | None = None, stored: Mapping[str, Any] = {}
    ) -> Self:
        if given.get("target_precision", self.target_precision) != self.target_precision:
            raise InputError(
                "--target_precision is tuned at the end of training. Train with it, in a new --output_dir."
            )
        none = self._spelled(given.get("none_label")) or self.none_label
        if self.none_label in self.labels and none != self.none_label:
            raise InputError(f"This model calls rows of no class {self.none_label!r}, not {none!r}. Use its name.")
        if labelled and none and none not in self.labels and abstention_options.all_have_label(labelled, none):
            raise InputError(f"Every row has the label {none!r}. Add rows that belong to the classes.")
        return super().with_options({**given, "none_label": none}, labelled, stored)

    def _spelled(self, label: str | None) -> str | None:
        """Returns the model's own spelling of a label, if it has that class."""
        return (find_label(str(label), self.labels) or str(label)) if label else None

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        """With imbalanced classes, accuracy may be highest while the model still gives only the commonest one."""
        is_imbalanced = np.bincount(self.targets(setup.rows)).max(initial=0) >= _IMBALANCED * max(1, len(setup.rows))
        suggestions: dict[str, Any] = {"best_metric": "eval_macro_f1"} if is_imbalanced else {}
        if self.target_precision:
            suggestions["dev_rows"] = _DEV_ROWS_FACTOR * abstention.fewest_rows(self.target_precision)
        return super().auto_settings(setup) | suggestions

    # Giving no label.

    @property
    def scored_labels(self) -> tuple[str, ...]:
        return self.labels if self.none_label in (None, *self.labels) else (*self.labels, str(self.none_label))

    @property
    def rule(self) -> abstention.Rule:
        none_class = self.labels.index(self.none_label) if self.none_label in self.labels else -1
        if self.min_confidence is None or self.min_similarity is None:
            return abstention.Rule(none_class)
        return abstention.Rule(none_class, self.min_confidence, self.min_similarity)

    def is_answered(self, predictions: Arrays) -> np.ndarray:
        """`predictions` have one entry for each row."""
        probabilities = metrics.softmax(predictions["logits"].astype(float))
        return self.rule.answers(probabilities.argmax(1), probabilities.max(1), predictions.get("similarity", 1))

    def _row_answers(self, predictions: Arrays) -> list[Row]:
        answers = super()._row_answers(predictions)
        for answer, is_answered in zip(answers, self.is_answered(predictions), strict=True):
            answer["label"] = answer["label"] if is_answered else None
        for answer, similarity in zip(answers, predictions.get("similarity", ()), strict=False):
            answer["similarity"] = float(similarity)
        return answers

    @property
    def giving_vectors(self) -> "Classification":
        return from_settings(_HeadVectors, self.settings())

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        return settings | {"task": settings["task"] + "+abstains" * (self.min_confidence is not None)}


class _HeadVectors(Classification):
    """Gives the vector that the head reads, in place of the logits. Never stored."""

    network_class = "bert_tf.tasks.classification.network:HeadVectorsNetwork"


class MultiLabel(_TextClassifier):
    """Each label is a separate yes or no. A class weight multiplies the loss on the rows that have that label.

    A row's label is a list of names, or soft targets: a mapping from names to probabilities.
    """

    name = "multi_label"
    network_class = "bert_tf.tasks.classification.network:MultiLabelNetwork"
    reader_class = "bert_tf.data.datasets.classifier_data:MultiLabelReader"
    problem_type = "multi_label_classification"
    link = "sigmoid"
    label_fields = ("label", "labels")

    @property
    def evaluator(self) -> Evaluator:
        return MultiLabelEvaluator(self, self.windows)

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        """With soft targets, a name is a label even if its probability never reaches 0.5."""
        labels_unset = not setup.settings.get("labels") and not setup.resumed_as(cls.name)
        if labels_unset and any(map(_soft_targets, setup.rows)):
            by_row = (_soft_targets(row) or cls._labels_of(row, number) for number, row in enumerate(setup.rows, 1))
            setup = setup.with_settings(labels=sort_labels({str(name).strip() for names in by_row for name in names}))
        return super().for_training(setup)

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        """F1 rounds soft targets, so with those the loss picks the best step."""
        are_soft = any(0 < target < 1 for row in setup.rows for target in _soft_targets(row).values())
        return super().auto_settings(setup) | ({"best_metric": "eval_loss"} if are_soft else {})

    @staticmethod
    def _labels_of(row: Row, number: int) -> list[str]:
        labels = row.get("label", row.get("labels"))
        if isinstance(labels, Mapping):
            if not all(isinstance(share, int | float | np.number) and 0 <= share <= 1 for share in labels.values()):
                raise InputError(f"Row {number} has the label {labels!r:.100}. Give each name a share from 0 to 1.")
            labels = [name for name, share in labels.items() if share >= 0.5]
        if not isinstance(labels, list | tuple | set | np.ndarray):
            raise InputError(f"Row {number} has the label {labels!r}, but a multi-label row needs a list of names.")
        names = [label_text(label, number) for label in labels]
        if len(set(names)) < len(names) and set(names) <= {"0", "1", "0.0", "1.0"}:
            raise InputError(f"Row {number} has the labels {names}. Name the labels that apply, in place of 0s and 1s.")
        return list(dict.fromkeys(names))

    @staticmethod
    def _balanced_weight(count: int, rows: int, classes: int) -> float:
        return max(1, rows - count) / count

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        targets = np.zeros((len(rows), len(self.labels)), np.float32)
        for target, indices in zip(targets, self._indices(rows), strict=True):
            target[indices] = 1
        names = list({name: None for row in rows for name in _soft_targets(row)})
        places = dict(zip(names, self._indices([{"label": [name]} for name in names]), strict=True))
        for target, row in zip(targets, rows, strict=True):
            for name, probability in _soft_targets(row).items():
                target[places[name]] = probability
        return targets

    def answers(self, logits: np.ndarray) -> list[Row]:
        rows = (dict(zip(self.labels, row, strict=True)) for row in metrics.sigmoid(logits).tolist())
        return [{"labels": [label for label, score in row.items() if score > 0.5], "scores": row} for row in rows]


def _soft_targets(row: Row) -> Mapping[str, float]:
    return label if isinstance(label := row.get("label", row.get("labels")), Mapping) else {}
