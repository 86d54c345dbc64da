"""Regression: one number or several for a text or a pair. A cross-encoder's score is a regression too."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from bert_tf import InputError
from bert_tf.checkpoints import dense_modules
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.sentence_transformers import ACTIVATIONS
from bert_tf.checkpoints.standard_heads import StandardHead, classifier_of, names_labels
from bert_tf.options import option, setting
from bert_tf.tasks import metrics
from bert_tf.tasks.base import from_settings
from bert_tf.tasks.classification.evaluator import RegressionEvaluator
from bert_tf.tasks.classification.whole_text import WholeTextTask
from bert_tf.tasks.embedding.task import check_pooling
from bert_tf.tasks.evaluator import Evaluator
from bert_tf.tasks.examples import Row
from bert_tf.tasks.supervised import LinearProblem, SupervisedTask, TrainingSetup
from bert_tf.text.labels import find_label

# A head learns targets as they are if their size and their spread are within this factor of 1, as STS-B's are.
_EASY_FACTOR = 20
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"sigmoid": metrics.sigmoid, "tanh": np.tanh}
_BINARY = {"0": 0.0, "1": 1.0, "0.0": 0.0, "1.0": 1.0, "false": 0.0, "true": 1.0}  # as classes or as numbers
_MODULE_SETTINGS = ("head_pooling", "dense_sizes", "dense_activations")

PerOutput = float | tuple[float, ...]  # a tuple only if there are several outputs


class Regression(WholeTextTask):
    """With several outputs, a row's label is a mapping from their names, or a list in their order."""

    name = "regression"
    reader_class = "bert_tf.data.datasets.classifier_data:RegressionReader"
    network_class = "bert_tf.tasks.classification.network:RegressionNetwork"
    problem_type = "regression"
    link = "identity"
    label_fields = ("label", "labels", "value", "values")

    standardize_targets: bool = option(
        False,
        "Standardize a regression's targets. That is always done if their size or spread is far from 1.",
        inferred=True,
    )
    target_names: tuple[str, ...] = setting((), shapes_head=True)  # empty if there is one output
    # What training standardized the targets by. The weights, and so the answers, are in the targets' original units.
    target_mean: PerOutput = 0.0
    target_scale: PerOutput = 1.0
    activation: str = ""  # on the score of a cross-encoder from sentence-transformers, if it names one
    binary_labels: bool = False  # the one output is a logit, trained with binary cross-entropy
    # A cross-encoder from sentence-transformers may have modules in place of the pooler: a pooling, and then the Dense
    # and LayerNorm layers that `dense_modules` describes. Its last Dense module is our classifier.
    head_pooling: str = ""
    dense_sizes: tuple[int, ...] = ()
    dense_activations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.activation not in ("", *ACTIVATIONS):
            raise InputError(f"The model's score needs the activation {self.activation!r}, which bert-tf cannot run.")
        check_pooling(self.head_pooling or "cls")
        dense_modules.check(self.dense_sizes, self.dense_activations)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.target_names or ("value",)

    @property
    def evaluator(self) -> Evaluator:
        return RegressionEvaluator(self, self.windows)

    @property
    def standard_head(self) -> StandardHead | None:
        head = None if self.head_pooling else super().standard_head
        return head and head._replace(activation=self.activation)

    @property
    def linear_problem(self) -> LinearProblem:
        return super().linear_problem._replace(vector=None) if self.head_pooling else super().linear_problem

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        return settings | {"task": settings["task"] + "+modules" * bool(self.head_pooling)}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self | None:
        task = super().from_checkpoint(checkpoint)
        if not task or "task" in checkpoint.settings:
            return task
        head = classifier_of(checkpoint.settings, checkpoint.weights)
        return task.replace(target_names=head.labels) if head and len(head.labels) > 1 else task

    @property
    def relevance(self) -> Callable[[Row], float] | None:
        """Maps the model's value into the range from 0 to 1, as in Cohere's API, and keeps the order."""

        def score(answer: Row) -> float:
            if self.activation in ("sigmoid", "tanh"):
                return answer["value"] if self.activation == "sigmoid" else (1 + answer["value"]) / 2
            return float(metrics.sigmoid(np.array((answer["value"] - self.target_mean) / self.target_scale)))

        return None if self.pairs is False or self.target_names else score

    def values(self, logits: np.ndarray) -> np.ndarray:
        """Returns [N], or [N, outputs] if there are several outputs."""
        return _ACTIVATIONS.get(self.activation, np.asarray)(logits if self.target_names else logits[:, 0])

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        checkpoint, rows = setup.checkpoint, setup.rows
        if resumed := setup.resumed_as(cls.name):
            setup = setup.with_defaults(binary_labels=resumed.get("binary_labels", False))
        if is_reranker(checkpoint) and setup.settings.get("binary_labels", are_binary_pairs(rows)):
            setup = setup.with_defaults(activation=checkpoint.settings.get("activation", ""), binary_labels=True)
        task = super().for_training(setup.with_defaults(target_names=_names_in(rows[0]) if rows else ()))
        assert isinstance(task, Regression)
        task = task._standardized(rows, always=setup.settings.get("standardize_targets", setup.auto))
        return task._with_modules_of(checkpoint)

    def _with_modules_of(self, checkpoint: Checkpoint) -> Self:
        """Takes on the modules of a cross-encoder's head, if that head goes on training. A new head has none."""
        reads_otherwise = self.reads_layers or self.mean_pooling or self.knowledge_file or self.language_model_weight
        if not checkpoint.settings.get("head_pooling") or reads_otherwise or self.target_names:
            return self
        stored = from_settings(Regression, checkpoint.settings)
        task = self.replace(**{name: getattr(stored, name) for name in _MODULE_SETTINGS})
        return task if task.keeps_heads(checkpoint) else self

    def _standardized(self, rows: Sequence[Row], always: bool) -> Self:
        values = self.targets(rows).astype(float)
        if not len(values) or self.activation or self.binary_labels:  # an activation sets the range itself
            return self
        columns = values.reshape(len(values), -1).T
        means = columns.mean(1)
        spreads = np.array([column.std() or abs(column.mean()) or 1.0 for column in columns])
        are_easy = (np.hypot(means, spreads) <= _EASY_FACTOR) & (spreads >= 1 / _EASY_FACTOR)
        if not always and not self.target_names and are_easy.all():
            return self
        # Rounded as the weights are, so that a resumed run finds the same values on any machine.
        mean, scale = tuple(means.astype(np.float32).tolist()), tuple(spreads.astype(np.float32).tolist())
        if self.target_names:
            return self.replace(target_mean=mean, target_scale=scale)
        return self.replace(target_mean=mean[0], target_scale=scale[0])

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        """A trained reranker may rank a small dev set perfectly from the first step, so its loss picks the best one."""
        choices: dict[str, Any] = {"best_metric": "eval_loss"} if self.binary_labels else {"standardize_targets": True}
        return super().auto_settings(setup) | choices

    def keeps_heads(self, checkpoint: Checkpoint) -> bool:
        """A head for targets of a very different size is further from the new targets than a new head is."""
        stored, weights = checkpoint.settings, checkpoint.weights
        if self.binary_labels and "task" not in stored:  # whatever the model's maker called the score
            checkpoint = dataclasses.replace(checkpoint, settings=stored | {"labels": ()})
        has_its_modules = self.head_pooling and self.head_pooling == stored.get("head_pooling")
        if not (has_its_modules or super().keeps_heads(checkpoint)):
            return False
        if self.binary_labels:
            return "task" not in stored or bool(stored.get("binary_labels"))
        # A model that does not record the size of its targets shows it roughly in its weights.
        mean = np.array(stored.get("target_mean", weights["classifier.bias"]), float)
        norms = np.linalg.norm(weights["classifier.kernel"].astype(float), axis=0)
        scale, new_scale = np.array(stored.get("target_scale", np.maximum(1.0, norms))), np.array(self.target_scale)
        distance = np.abs(mean - self.target_mean) / np.maximum(scale, new_scale)
        return bool(max(np.max(scale / new_scale), np.max(new_scale / scale), distance.max()) <= _EASY_FACTOR)

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        targets = np.array([self._numbers(row, number) for number, row in enumerate(rows, 1)], np.float32)
        return targets.reshape(-1, len(self.outputs)) if self.target_names else targets.reshape(-1)

    def _numbers(self, row: Row, number: int) -> list[Any]:
        label = _label_of(row)
        values = self._in_order(label, number) if self.target_names else [label]
        if self.binary_labels:
            is_logit = "value" in row and "label" not in row and self.activation != "sigmoid"  # a model's answer
            values = [_BINARY.get(str(label).lower(), metrics.sigmoid(np.array(label))[()] if is_logit else label)]
        if not all(isinstance(value, int | float | np.number) and np.isfinite(value) for value in values):
            raise InputError(f"Row {number} has the label {label!r}, but regression needs a finite number.")
        if self.binary_labels and not 0 <= values[0] <= 1:
            raise InputError(f"Row {number} has the label {label!r}, but this model needs labels from 0 to 1.")
        return values

    def _in_order(self, label: Any, number: int) -> list[Any]:
        if isinstance(label, Mapping):
            named = {find_label(str(name), self.target_names): value for name, value in label.items()}
            if len(named) == len(label) and named.keys() == set(self.target_names):
                return [named[name] for name in self.target_names]
            if _are_unnamed(self.target_names) and len(label) == len(self.outputs):
                return list(label.values())
        elif isinstance(label, list | tuple | np.ndarray) and len(label) == len(self.outputs):
            return list(label)
        raise InputError(
            f"Row {number} has the label {label!r:.100}, but the model's outputs are {', '.join(self.target_names)}. "
            "Give a number for each, under those names."
        )

    def named(self, value: Any) -> Any:
        return dict(zip(self.target_names, value, strict=True)) if self.target_names else value

    def answers(self, logits: np.ndarray) -> list[Row]:
        field = "values" if self.target_names else "value"
        return [{field: self.named(value)} for value in self.values(logits).tolist()]


def is_reranker(checkpoint: Checkpoint) -> bool:
    """Whether the model's one output is a logit, as a cross-encoder's from sentence-transformers is."""
    if "task" in checkpoint.settings:
        return bool(checkpoint.settings.get("binary_labels"))
    head, activation = classifier_of(checkpoint.settings, checkpoint.weights), checkpoint.settings.get("activation")
    if not head or head.problem_type != "regression" or len(head.labels) > 1:
        return False
    if activation:
        return activation in ("identity", "sigmoid")
    return checkpoint.settings.get("problem_type") != "regression"


def are_binary_pairs(rows: Sequence[Row]) -> bool:
    are_pairs = any(row.get("text_pair") is not None for row in rows)
    return are_pairs and {_BINARY.get(str(_label_of(row)).lower()) for row in rows} == {0, 1}


def _label_of(row: Row) -> Any:
    return next((row[field] for field in Regression.label_fields if field in row), None)


def _names_in(row: Row) -> tuple[str, ...]:
    label = _label_of(row)
    if not isinstance(label, Mapping | list | tuple | np.ndarray) or len(label) < 2:
        return ()
    return tuple(map(str, label if isinstance(label, Mapping) else range(len(label))))


def _are_unnamed(names: tuple[str, ...]) -> bool:
    return not names_labels({"labels": names}) or names == tuple(map(str, range(len(names))))
