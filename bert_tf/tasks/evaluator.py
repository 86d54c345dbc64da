"""How a task scores its predictions on labelled rows. `bert_tf.evaluation` adds intervals, and writes the reports."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.text.base import BaseTokenizer

Metrics = dict[str, float]
Span = tuple[int, int, str]  # a start, an end and a label


class RowResult(NamedTuple):
    true: Any  # in a form that JSON can hold
    predicted: Any
    error: float  # 0 if the answer is right, and larger for a worse answer
    pairs: Sequence[tuple[str, str]] = ()  # true and predicted classes, for the report's table of confusions
    text: str = ""  # shown in place of the row's text; the spans are offsets into it
    true_spans: Sequence[Span] = ()
    predicted_spans: Sequence[Span] = ()
    confidence: float | None = None  # the predicted answer's probability, or that of its least certain part

    @property
    def has_spans(self) -> bool:
        return bool(self.true_spans or self.predicted_spans)


class Decisions(NamedTuple):
    """M softmax decisions among K classes, for calibration. One decides a row's class, a word's tag or a span's end."""

    logits: np.ndarray  # [M, K]
    targets: np.ndarray  # [M]


class ClassCounts(NamedTuple):
    """How often each of K classes was predicted rightly, was predicted, and was the true one. Each count is [K]."""

    labels: Sequence[str]
    hits: np.ndarray
    predicted: np.ndarray
    true: np.ndarray


class Values(NamedTuple):
    """One output of a regression, in the labels' units."""

    name: str  # empty if it is the only one
    true: np.ndarray  # [rows]
    predicted: np.ndarray  # [rows]


class Evaluation(NamedTuple):
    """What a report needs beyond the metrics."""

    rescore: Callable[[np.ndarray], Metrics]  # scores the rows with these indices, for the bootstrap
    baseline: Metrics  # the scores of giving the commonest answer to every row
    row_results: Sequence[RowResult] = ()
    decisions: Decisions | None = None
    confidences: np.ndarray | None = None  # [rows], if an answer's probability is not that of a single decision
    confusion: tuple[np.ndarray, Sequence[str]] | None = None  # counts [true, predicted] to plot, and the labels
    class_counts: ClassCounts | None = None
    values: Sequence[Values] = ()
    unscored_rows: int = 0  # that the main metric leaves out


class Trained(NamedTuple):
    """A trained model, as far as NumPy code can use it."""

    run_as: Callable[[Any, Examples], Arrays]  # returns its predictions, with the network of this task
    weights: Callable[[], Arrays]


class FittedHead(NamedTuple):
    settings: dict[str, Any]  # that make the task's network have the head
    weights: Arrays


@dataclasses.dataclass(frozen=True)
class Evaluator(abc.ABC):
    """A subclass needs only `metrics`. In each method, `examples` are from the task's `featurize_labelled`."""

    task: Any  # a subclass narrows the type
    has_new_head: ClassVar[bool] = True  # if not, the starting model is scored too, and nothing is calibrated

    @property
    def main_metric(self) -> str:
        """The metric that picks the best step and gets an interval, under its name in eval_results.txt."""
        return "eval_loss"

    @property
    def metrics_to_compare(self) -> tuple[str, ...]:
        """A model is worse than the one that it would replace if it is worse by any of these."""
        return (self.main_metric,)

    @property
    def comparing_evaluator(self) -> "Callable[[Any], Evaluator] | None":
        """If a comparison with this model must score both models in a special way: the evaluator for either's task."""
        return None

    @property
    def meanings(self) -> dict[str, str]:
        """The report's explanation of each metric that `evaluation/glossary.py` lacks, or that differs in this task."""
        return {}

    def remark(self, results: Metrics) -> str:
        """Returns a clause for the end of the headline, if the main metric alone would mislead."""
        return ""

    @abc.abstractmethod
    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Metrics:
        """Returns scores such as {"accuracy": 0.9}. Shares are fractions of 1, not percentages."""

    def evaluate(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        """Override this to give the report a baseline and the worst errors, or if a row gives several examples."""

        def rescore(chosen: np.ndarray) -> Metrics:
            fields = {name: values[chosen] for name, values in examples.fields.items()}
            outputs = {name: values[chosen] for name, values in predictions.items()}
            return self.metrics([rows[i] for i in chosen], Examples({}, examples.lengths[chosen], fields), outputs)

        return Evaluation(rescore, {})

    def reports(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, str]:
        """Returns text files to write beside the report, by name."""
        return {}

    def has_placeholders(self, rows: Sequence[Row], examples: Examples) -> bool:
        """Whether a test file's labels only fill their column: they are all blank, 0 or the first class."""
        return not np.any((examples.tokens | examples.fields).get("targets", True))

    # Tuning, after the last step.

    @property
    def goals(self) -> dict[str, float]:
        """The task's options that the thresholds must meet. Such thresholds hold only for the model that they fit."""
        return {}

    def check_can_tune(self, dev_rows: int) -> None:  # noqa: B027
        """Raises, before training, if these many dev rows could not show that the goals are met."""

    def fitted_head(self, rows: Sequence[Row], tokenizer: BaseTokenizer, model: Trained) -> FittedHead | None:
        """Returns any head that is computed from the trained model and its training rows, unless the model has it."""
        return None

    @property
    def fitted_settings(self) -> dict[str, Any]:
        """The settings besides `thresholds` that `fitted_head` may change, with their present values."""
        return {}

    @property
    def thresholds(self) -> dict[str, float]:
        """The task's settings that are tuned on the dev rows after training, with their present values."""
        return {}

    def best_thresholds(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        return {}
