"""How a task scores its predictions on labelled rows. `bert_tf.evaluation` adds intervals, and writes the reports."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bert_tf.tasks.examples import Arrays, Examples, Row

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

    @property
    def has_spans(self) -> bool:
        return bool(self.true_spans or self.predicted_spans)


class Decisions(NamedTuple):
    """M softmax decisions among K classes, for calibration. One decides a row's class, a word's tag or a span's end."""

    logits: np.ndarray  # [M, K]
    targets: np.ndarray  # [M]


class Evaluation(NamedTuple):
    """What a report needs beyond the metrics."""

    rescore: Callable[[np.ndarray], Metrics]  # scores the rows with these indices, for the bootstrap
    baseline: Metrics  # the scores of giving the commonest answer to every row
    row_results: Sequence[RowResult] = ()
    decisions: Decisions | None = None
    confidences: np.ndarray | None = None  # [rows], if an answer's probability is not that of a single decision
    confusion: tuple[np.ndarray, Sequence[str]] | None = None  # counts [true, predicted] to plot, and the labels


@dataclasses.dataclass(frozen=True)
class Evaluator(abc.ABC):
    """A subclass needs only `metrics`. In each method, `examples` are from the task's `featurize_labelled`."""

    task: Any  # a subclass narrows the type
    has_new_head: ClassVar[bool] = True  # if not, the starting model is scored too, and nothing is calibrated

    @property
    def main_metric(self) -> str:
        """The metric that picks the best step and gets an interval, under its name in eval_results.txt."""
        return "eval_loss"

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

    @property
    def thresholds(self) -> dict[str, float]:
        """The task's settings that are tuned on the dev rows after training, with their present values."""
        return {}

    def best_thresholds(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        return {}
