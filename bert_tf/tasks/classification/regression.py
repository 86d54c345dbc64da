"""One number or several for a text or a pair: by least squares, or by binary cross-entropy for a cross-encoder."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.sentence_transformers import ACTIVATIONS
from bert_tf.checkpoints.standard_heads import StandardHead, classifier_of, names_labels
from bert_tf.options import option
from bert_tf.tasks import metrics
from bert_tf.tasks.base import Settings
from bert_tf.tasks.classification.whole_text import WholeTextTask
from bert_tf.tasks.evaluator import Evaluation, RowResult
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.labels import find_label

# A head learns targets as they are if their size and their spread are within this factor of 1, as STS-B's are.
_EASY_FACTOR = 20
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"sigmoid": metrics.sigmoid, "tanh": np.tanh}
_BINARY = {"0": 0.0, "1": 1.0, "0.0": 0.0, "1.0": 1.0, "false": 0.0, "true": 1.0}  # as classes or as numbers

PerOutput = float | tuple[float, ...]  # a tuple only if there are several outputs


class Regression(WholeTextTask):
    """With several outputs, a row's label is a mapping from their names, or a list in their order."""

    name = "regression"
    reader_class = "bert_tf.data.datasets.classifier_data:RegressionReader"
    network_class = "bert_tf.tasks.classification.network:RegressionNetwork"
    problem_type = "regression"
    link = "identity"

    standardize_targets: bool = option(
        False,
        "Measure a regression's loss in standard deviations. Targets far from 1 in size or spread always are.",
        inferred=True,
    )
    target_names: tuple[str, ...] = ()  # empty if there is one output
    # What training standardized the targets by. The weights, and so the answers, are in the targets' own units.
    target_mean: PerOutput = 0.0
    target_scale: PerOutput = 1.0
    activation: str = ""  # on the score of a cross-encoder from sentence-transformers, if it names one
    binary_labels: bool = False  # the one output is a logit, trained with binary cross-entropy

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.activation not in ("", *ACTIVATIONS):
            raise InputError(f"The model's score needs the activation {self.activation!r}, which bert-tf cannot run.")

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.target_names or ("value",)

    @property
    def answer_size(self) -> int:
        return len(self.outputs)

    @property
    def main_metric(self) -> str:
        return "eval_average_precision" if self.binary_labels else "eval_pearson"

    @property
    def standard_head(self) -> StandardHead | None:
        head = super().standard_head
        return head and head._replace(activation=self.activation)

    @classmethod
    def recognize(cls, stored: Settings, weights: Arrays, max_length: int) -> Self | None:
        task, head = super().recognize(stored, weights, max_length), classifier_of(stored, weights)
        return task.replace(target_names=head.labels) if task and head and len(head.labels) > 1 else task

    @property
    def relevance(self) -> Callable[[Row], float] | None:
        """Between 0 and 1, as Cohere's scores are, and in the order of the model's own values."""

        def score(answer: Row) -> float:
            if self.activation in ("sigmoid", "tanh"):
                return answer["value"] if self.activation == "sigmoid" else (1 + answer["value"]) / 2
            return float(metrics.sigmoid(np.array((answer["value"] - self.target_mean) / self.target_scale)))

        return None if self.pairs is False or self.target_names else score

    def values(self, logits: np.ndarray) -> np.ndarray:
        """[N], or [N, outputs] if there are several."""
        return _ACTIVATIONS.get(self.activation, np.asarray)(logits if self.target_names else logits[:, 0])

    @classmethod
    def inherited(cls, start: Checkpoint, given: Settings) -> Settings:
        own = {"reranker_activation": start.settings.get("activation", "")} if is_reranker(start) else {}
        return {**super().inherited(start, given), **own}

    @classmethod
    def from_rows(cls, rows: Sequence[Row], dev: Sequence[Row] = (), **settings: Any) -> Self:
        activation = settings.pop("reranker_activation", None)
        if activation is not None and settings.get("binary_labels", are_binary_pairs(rows)):
            settings = {"activation": activation, "binary_labels": True} | settings
        task = super().from_rows(rows, dev, **{"target_names": _names_in(rows[0]) if rows else ()} | settings)
        values = task.targets(rows).astype(float)
        if not len(values) or task.activation or task.binary_labels:  # an activation sets the range itself
            return task
        columns = values.reshape(len(values), -1).T
        means = columns.mean(1)
        spreads = np.array([column.std() or abs(column.mean()) or 1.0 for column in columns])
        are_easy = (np.hypot(means, spreads) <= _EASY_FACTOR) & (spreads >= 1 / _EASY_FACTOR)
        if not task.standardize_targets and not task.target_names and are_easy.all():
            return task
        # Rounded as the weights are, so that a resumed run finds the same on any machine.
        mean, scale = (tuple(own.astype(np.float32).tolist()) for own in (means, spreads))
        if task.target_names:
            return task.replace(target_mean=mean, target_scale=scale)
        return task.replace(target_mean=mean[0], target_scale=scale[0])

    def suited_settings(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Settings:
        return {} if self.binary_labels else {"standardize_targets": True}

    def prefers_lowest_loss(self, rows: Sequence[Row]) -> bool:
        """A trained reranker may rank a small dev set perfectly from the first step."""
        return self.binary_labels

    @property
    def weight_scales(self) -> Mapping[str, PerOutput]:
        return {f"{self.output_layer}.{name}": self.target_scale for name in ("kernel", "bias")}

    def keeps_heads(self, stored: Settings, weights: Arrays) -> bool:
        """A head for targets of a very different size is further from the new ones than a new head is."""
        if self.binary_labels and "task" not in stored:
            stored = {**stored, "labels": ()}  # whatever its maker called the score
        if not super().keeps_heads(stored, weights):
            return False
        if "task" in stored and tuple(stored.get("target_names", ())) != self.target_names:
            return False
        if self.binary_labels:
            return "task" not in stored or bool(stored.get("binary_labels"))
        # A model that does not record its targets' size shows it roughly in its weights.
        mean = np.array(stored.get("target_mean", weights["classifier.bias"]), float)
        norms = np.linalg.norm(weights["classifier.kernel"].astype(float), axis=0)
        scale, new_scale = np.array(stored.get("target_scale", np.maximum(1.0, norms))), np.array(self.target_scale)
        distance = np.abs(mean - self.target_mean) / np.maximum(scale, new_scale)
        return bool(np.max([scale / new_scale, new_scale / scale]) <= _EASY_FACTOR >= distance.max())

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        targets = np.array([self._numbers(row, number) for number, row in enumerate(rows, 1)], np.float32)
        return targets.reshape(-1, self.answer_size) if self.target_names else targets.reshape(-1)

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
            if _are_unnamed(self.target_names) and len(label) == self.answer_size:
                return list(label.values())
        elif isinstance(label, list | tuple | np.ndarray) and len(label) == self.answer_size:
            return list(label)
        raise InputError(
            f"Row {number} has the label {label!r:.100}, but the model's outputs are {', '.join(self.target_names)}. "
            "Give a number for each, under those names."
        )

    def named(self, value: Any) -> Any:
        """One row's number as it is, or its several numbers by name."""
        return dict(zip(self.target_names, value, strict=True)) if self.target_names else value

    def answers(self, logits: np.ndarray) -> list[Row]:
        field = "values" if self.target_names else "value"
        return [{field: self.named(value)} for value in self.values(logits).tolist()]

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        true, predicted = examples.fields["targets"], self.values(predictions["logits"])
        if self.binary_labels:
            return _binary_scores(true >= 0.5, predictions["logits"][:, 0])
        if not self.target_names:
            return _scores(true, predicted)
        each = list(map(_scores, true.T, predicted.T))
        # Errors in different units have no mean.
        scores = {metric: float(np.mean([own[metric] for own in each])) for metric in ("pearson", "spearman")}
        for name, own in zip(self.target_names, each, strict=True):
            scores |= {re.sub(r"[\s=]+", "_", f"{name}_{metric}"): value for metric, value in own.items()}
        return scores

    def judge(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        true, predicted = examples.fields["targets"], self.values(predictions["logits"])
        if self.binary_labels:
            errors, usual = np.abs(true - metrics.sigmoid(predictions["logits"][:, 0])), true.mean() - 0.5
        elif self.target_names:  # in standard deviations, so that no output outweighs the others
            errors, usual = (np.abs(true - predicted) / np.where(np.ptp(true, 0), true.std(0), 1)).sum(1), true.mean(0)
        else:
            errors, usual = np.abs(true - predicted), true.mean()
        as_written = true.astype(str).astype(float).tolist()  # or float32's 0.1 would be 0.10000000149
        verdicts = list(map(RowResult, map(self.named, as_written), map(self.named, predicted.tolist()), errors))
        baseline = self.replace(activation="").metrics(rows, examples, {"logits": 0 * predictions["logits"] + usual})
        return super().judge(rows, examples, predictions)._replace(baseline=baseline, verdicts=verdicts)


def is_reranker(start: Checkpoint) -> bool:
    """Whether the model's one output is a logit, as a cross-encoder's from sentence-transformers is."""
    if "task" in start.settings:
        return bool(start.settings.get("binary_labels"))
    head, activation = classifier_of(start.settings, start.weights), start.settings.get("activation")
    if not head or head.problem_type != "regression" or len(head.labels) > 1:
        return False
    return activation in ("identity", "sigmoid") if activation else start.settings.get("problem_type") != "regression"


def are_binary_pairs(rows: Sequence[Row]) -> bool:
    """Whether the rows are pairs of texts, some labelled 0 and the others 1."""
    are_pairs = any(row.get("text_pair") is not None for row in rows)
    return are_pairs and {_BINARY.get(str(_label_of(row)).lower()) for row in rows} == {0, 1}


def _label_of(row: Row) -> Any:
    return next((row[field] for field in ("label", "labels", "value", "values") if field in row), None)


def _names_in(row: Row) -> tuple[str, ...]:
    label = _label_of(row)
    if not isinstance(label, Mapping | list | tuple | np.ndarray) or len(label) < 2:
        return ()
    return tuple(map(str, label if isinstance(label, Mapping) else range(len(label))))


def _are_unnamed(names: tuple[str, ...]) -> bool:
    return not names_labels({"labels": names}) or names == tuple(map(str, range(len(names))))


def _scores(true: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    errors = predicted.astype(float) - true
    return {
        "pearson": metrics.pearson(true, predicted),
        "spearman": metrics.spearman(true, predicted),
        "mae": float(np.abs(errors).mean()),
        "rmse": float(np.sqrt(np.square(errors).mean())),
    }


def _binary_scores(true: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    predicted = logits > 0
    return {
        "average_precision": metrics.average_precision(true, logits),
        "accuracy": float((predicted == true).mean()),
        "f1": float(metrics.precision_recall_f1((predicted & true).sum(), predicted.sum(), true.sum())[2]),
    }
