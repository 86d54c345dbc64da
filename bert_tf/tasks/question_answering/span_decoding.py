"""Ranks a question's answers from the start and end logits of its windows, as google-research/bert does."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

NO_SPAN_ODDS = 1e4  # the null odds where there is no span to compare with; JSON has no infinity


class Passage(NamedTuple):
    text: str
    ids: list[int]
    offsets: np.ndarray  # [tokens, 2]: each token's start and end in the text


class PassageWindow(NamedTuple):
    """The part of a passage that one example holds, as `[CLS] question [SEP] tokens [SEP]`."""

    row: int
    passage: Passage
    tokens: range  # of the passage
    first: int  # the position of the first of `tokens` in the example
    is_max_context: np.ndarray  # [len(tokens)]: whether this is the window that gives the token most context
    question_cut: bool


class Candidate(NamedTuple):
    text: str  # empty for "no answer"
    start: int | None  # in characters
    end: int | None
    start_logit: float
    end_logit: float

    @property
    def logit(self) -> float:
        return self.start_logit + self.end_logit


@dataclasses.dataclass(frozen=True)
class Ranking:
    spans: list[Candidate]  # best first, with distinct texts
    null: Candidate | None  # "no answer"; set if that is allowed, or if there is no span
    question_cut: bool

    @property
    def null_odds(self) -> float:
        assert self.null
        return self.null.logit - self.spans[0].logit if self.spans else NO_SPAN_ODDS

    def choose(self, threshold: float) -> Candidate:
        return self.null if self.null and (not self.spans or self.null_odds > threshold) else self.spans[0]

    def probabilities(self) -> dict[Candidate, float]:
        ranked = sorted([*self.spans, *([self.null] if self.null else [])], key=lambda one: -one.logit)
        weights = np.exp([one.logit - ranked[0].logit for one in ranked])
        return dict(zip(ranked, (weights / weights.sum()).tolist(), strict=True))


def rank(
    windows: Sequence[PassageWindow], logits: np.ndarray, n_best: int, max_length: int, allow_null: bool
) -> Ranking:
    """Ranks spans of up to `max_length` tokens. `logits` is [windows, T, 2], for the start and the end."""
    logits = logits.astype(float)

    def spans_among(top: int) -> list[Candidate]:
        found = np.concatenate([_spans(*pair, top, max_length) for pair in zip(windows, logits, strict=True)])
        distinct: dict[str, Candidate] = {}
        for index in np.argsort(-found[:, 2:].sum(axis=1), kind="stable"):
            start, end, start_logit, end_logit = found[index].tolist()
            text = windows[0].passage.text[int(start) : int(end)]
            start, text = int(end) - len(text.lstrip()), text.strip()  # RoBERTa has tokens for white space
            if text:
                distinct.setdefault(text, Candidate(text, start, start + len(text), start_logit, end_logit))
            if len(distinct) == n_best:
                break
        return list(distinct.values())

    spans = spans_among(n_best)
    if not spans and not allow_null:  # the top logits all lie outside the passage, but an answer is required
        spans = spans_among(logits.shape[1])
    # Any window that lacks the answer points at [CLS], so the passage's null score is the lowest of any window.
    null = Candidate("", None, None, *logits[logits[:, 0].sum(axis=1).argmin(), 0].tolist())
    return Ranking(spans, null if allow_null or not spans else None, windows[0].question_cut)


def _spans(window: PassageWindow, logits: np.ndarray, top: int, max_length: int) -> np.ndarray:
    """Returns the spans that the `top` starts and ends allow, [spans, 4]: two character offsets and two logits."""
    size = len(window.tokens)
    best = np.argsort(-logits[: window.first + size + 1], axis=0, kind="stable")[:top] - window.first  # [top, 2]
    starts, ends = (tokens[(tokens >= 0) & (tokens < size)] for tokens in best.T)
    starts = starts[window.is_max_context[starts]]
    lengths = ends - starts[:, None] + 1  # [starts, ends]
    which_start, which_end = np.nonzero((lengths > 0) & (lengths <= max_length))
    starts, ends = starts[which_start], ends[which_end]
    offsets, logits = window.passage.offsets[window.tokens.start :], logits[window.first :]
    return np.stack([offsets[starts, 0], offsets[ends, 1], logits[starts, 0], logits[ends, 1]], axis=1)
