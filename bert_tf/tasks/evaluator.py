"""What a task says of its answers to labelled rows, beyond the metrics. `bert_tf.evaluation` makes the reports."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Metrics = dict[str, float]
Span = tuple[int, int, str]  # a start, an end and a name


class RowResult(NamedTuple):
    """On one row's answer."""

    true: Any  # as JSON
    predicted: Any
    error: float  # 0 if the answer is right, and otherwise larger for a worse one
    pairs: Sequence[tuple[str, str]] = ()  # true and predicted classes, for the confusions
    text: str = ""  # to show in place of the row's own; the spans lie in it
    true_spans: Sequence[Span] = ()
    predicted_spans: Sequence[Span] = ()

    @property
    def has_spans(self) -> bool:
        return bool(self.true_spans or self.predicted_spans)


class Decisions(NamedTuple):
    """M choices among K classes, each by a softmax: of a row's class, a word's tag or an answer's end."""

    logits: np.ndarray  # [M, K]
    targets: np.ndarray  # [M]


class Evaluation(NamedTuple):
    rescore: Callable[[np.ndarray], Metrics]  # of the rows with these indices, which may repeat
    baseline: Metrics  # of giving the commonest answer to every row
    verdicts: Sequence[RowResult] = ()
    decisions: Decisions | None = None
    confidences: np.ndarray | None = None  # [rows], where an answer's score is not that of one decision
