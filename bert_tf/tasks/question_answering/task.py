"""Extractive question answering, as in SQuAD: point at the first and the last token of the answer in a passage.

An example is `[CLS] question [SEP] window [SEP]`, and a long passage gives several. With targets, a batch has:

    answer_positions   [R, S, 2]   the answer's first and last token; both 0, at [CLS], if the window lacks it
    answer_weights     [R, S]      0 where a dev question's answer could not be found in its passage
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from keras import ops

from bert_tf.errors import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead, Network
from bert_tf.modeling.layers import Part, Seed
from bert_tf.progress import log
from bert_tf.tasks.base import SupervisedTask
from bert_tf.tasks.batch import Arrays, Tensors, by_slot, cross_entropy
from bert_tf.tasks.examples import Examples, Row, text_field
from bert_tf.tasks.question_answering import squad_metrics
from bert_tf.tasks.question_answering.gold_answers import (
    Gold,
    gold_answers,
    locate,
    report_placing,
    warn_of_long_answers,
)
from bert_tf.tasks.question_answering.span_decoding import Passage, PassageWindow, Ranking, rank
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.windows import best_windows, sliding_windows

DECODING_SETTINGS = ("max_answer_length", "n_best_size", "version_2_with_negative", "null_score_diff_threshold")


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuestionAnswering(SupervisedTask):
    name = "question_answering"

    max_seq_length: int = 384
    doc_stride: int = 128  # the step between windows
    max_query_length: int = 64
    max_answer_length: int = 30
    n_best_size: int = 20
    version_2_with_negative: bool = False  # whether "no answer" is a choice
    null_score_diff_threshold: float = 0.0  # by how much it must beat the best span

    def __post_init__(self) -> None:
        lowest = {"max_seq_length": 8, "doc_stride": 1, "max_query_length": 1, "max_answer_length": 1, "n_best_size": 1}
        for name, limit in lowest.items():
            if getattr(self, name) < limit:
                raise InputError(f"--{name} is {getattr(self, name)}. It must be at least {limit}.")
        if not math.isfinite(self.null_score_diff_threshold):
            raise InputError(f"--null_score_diff_threshold is {self.null_score_diff_threshold}. Give a finite number.")

    @classmethod
    def from_rows(cls, rows: Sequence[Row], **settings: Any) -> Self:
        unanswerable = any(gold_answers(row, f"Row {number}") == [] for number, row in enumerate(rows, 1))
        settings.setdefault("version_2_with_negative", unanswerable)
        return cls(**settings)

    @property
    def fields(self) -> tuple[str, ...]:
        return "question", "context"

    # The model.

    def heads(self, config: BertConfig, dtype: str | None) -> dict[str, Part]:
        return {"span": LinearHead(config, 2, self.state_size(config))}

    def transformers_config(self) -> dict[str, Any]:
        return {"architectures": ["BertForQuestionAnswering"]}

    @classmethod
    def recognize(cls, settings: Mapping[str, Any], weights: Arrays, max_length: int) -> Self | None:
        return cls(max_seq_length=min(cls.max_seq_length, max_length)) if "span.kernel" in weights else None

    def changed(self, **changes: Any) -> Self:
        if "null_score_diff_threshold" in changes:  # a model from elsewhere does not say that it knows "no answer"
            changes["version_2_with_negative"] = True
        return super().changed(**changes)

    def lasting_settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings().items() if name not in DECODING_SETTINGS}

    # On the device.

    def forward(self, network: Network, batch: Tensors, seed: Seed = None) -> Tensors:
        logits = network.span(self.states(network, batch, seed))  # [R, T, 2]
        # Each example gets its own tokens' logits, from its [CLS] on. Neighbours and padding then cannot compete.
        own = ops.arange(ops.shape(logits)[1]) < ops.expand_dims(batch["lengths"], 2)  # [R, S, T]
        return {"logits": ops.where(ops.expand_dims(own, 3), by_slot(batch, logits), -1e9)}  # [R, S, T, 2]

    def loss_weights(self, batch: Tensors) -> Tensors:
        return {self.name: batch["answer_weights"]} if "answer_weights" in batch else {}

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        ends = cross_entropy(batch["answer_positions"], ops.swapaxes(outputs["logits"], 2, 3))  # [R, S, 2]
        return {self.name: ops.mean(ends, axis=2)}

    def serve(self, network: Network, inputs: Tensors) -> Tensors:
        logits = network.span(self.states(network, inputs, None))
        return {"start_logits": logits[:, :, 0], "end_logits": logits[:, :, 1]}

    # From rows to examples.

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        return _examples(tokenizer, list(zip(*self._split(rows, tokenizer), strict=True)), {})

    def _split(
        self, rows: Sequence[Row], tokenizer: BaseTokenizer
    ) -> tuple[list[list[int]], list[list[PassageWindow]]]:
        """Each row's question, as ids, and the windows over its passage."""

        @functools.cache  # a passage has several questions
        def tokenize(text: str) -> Passage:
            ids, offsets = tokenizer.ids_and_offsets(text)
            return Passage(text, ids, np.array(offsets, np.int32).reshape(-1, 2))

        overhead = tokenizer.overhead(2)
        # A question never crowds out the passage.
        limit = min(self.max_query_length, self.max_seq_length // 2, self.max_seq_length - overhead - 1)
        questions = tokenizer.batch_ids(text_field(row, "question", number) for number, row in enumerate(rows, 1))
        windows = []
        for index, (row, question) in enumerate(zip(rows, questions, strict=True)):
            passage, cut = tokenize(text_field(row, "context", index + 1)), len(question) > limit
            first = min(len(question), limit) + overhead - 1
            ranges = sliding_windows(len(passage.ids), self.max_seq_length - first - 1, self.doc_stride)
            best = best_windows(ranges)
            windows.append(
                [
                    PassageWindow(index, passage, r, first, best[r.start : r.stop] == i, cut)
                    for i, r in enumerate(ranges)
                ]
            )
        return [question[:limit] for question in questions], windows

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        golds = self._golds(rows)
        kept, positions, weights, lengths, lost, repaired, unseen = [], [], [], [], [], 0, 0
        for index, (question, windows) in enumerate(zip(*self._split(rows, tokenizer), strict=True)):
            answer, moved = _answer_tokens(golds[index], windows[0].passage)
            missing = bool(golds[index]) and not answer
            if missing:
                lost.append(str(rows[index].get("id", f"row {index + 1}")))
            if missing and training:
                continue
            targets = [_target(answer, window) for window in windows]
            kept.append((question, windows))
            positions += targets
            weights += [not missing] * len(windows)
            lengths += [len(answer)] if answer else []
            repaired += moved
            unseen += bool(answer) and not any(map(any, targets))

        if training:
            report_placing(repaired, lost, unseen)
        elif _is_chinese(rows):
            log.info(
                "The dev passages are Chinese, so exact match and F1 count characters, as CMRC 2018's script does."
            )
        else:
            log.info("Exact match and F1 count words, as SQuAD's script does.")
        warn_of_long_answers(lengths, self.max_answer_length, "training" if training else "dev")
        fields = {"answer_positions": np.array(positions, np.int32), "answer_weights": np.array(weights, np.float32)}
        return _examples(tokenizer, kept, fields)

    def _golds(self, rows: Sequence[Row]) -> list[list[Gold]]:
        golds = []
        for number, row in enumerate(rows, 1):
            where = f"Question {row['id']!r}" if "id" in row else f"Row {number}"
            answers = gold_answers(row, where)
            if answers is None:
                raise InputError(f"{where} needs 'answers' or 'answer', but it has {', '.join(map(repr, row))}.")
            if not answers and not self.version_2_with_negative:
                raise InputError(f"{where} has no answer. To allow that, set version_2_with_negative.")
            golds.append(answers)
        return golds

    # From logits to answers.

    def rankings(self, examples: Examples, readout: Arrays) -> list[Ranking]:
        """Each row's candidates, which do not depend on the threshold."""
        rankings, done = [], 0
        for _, group in itertools.groupby(examples.notes, lambda window: window.row):
            windows = list(group)
            logits, done = readout["logits"][done : done + len(windows)], done + len(windows)
            rankings.append(
                rank(windows, logits, self.n_best_size, self.max_answer_length, self.version_2_with_negative)
            )
        return rankings

    def decode(self, examples: Examples, readout: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        def answer(ranking: Ranking) -> Row:
            best = ranking.choose(self.null_score_diff_threshold)
            row = {"answer": best.text, "start": best.start, "end": best.end, "score": ranking.probabilities()[best]}
            return row | ({"truncated": True} if ranking.question_cut else {})

        return [answer(ranking) for ranking in self.rankings(examples, readout)]

    @property
    def main_metric(self) -> str:
        return "eval_f1"

    def metrics(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> dict[str, float]:
        rankings, golds, chinese = self.rankings(examples, readout), self._gold_texts(rows), _is_chinese(rows)

        def at(threshold: float) -> dict[str, float]:
            texts = [ranking.choose(threshold).text for ranking in rankings]
            return squad_metrics.summarize(texts, golds, self.version_2_with_negative, chinese)

        metrics = at(self.null_score_diff_threshold)
        if self.version_2_with_negative:  # a threshold flatters the data that it was tuned on
            metrics["f1_at_threshold_0"] = (at(0.0) if self.null_score_diff_threshold else metrics)["f1"]
        return metrics

    def tuned(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> Self:
        golds = self._gold_texts(rows) if self.version_2_with_negative else []
        if all(golds) or not any(golds):  # questions of one kind alone would teach it to answer always, or never
            return self
        rankings = self.rankings(examples, readout)
        open_cases = [(r.spans[0].text, r.null_odds, gold) for r, gold in zip(rankings, golds, strict=True) if r.spans]
        if not open_cases:
            return dataclasses.replace(self, null_score_diff_threshold=0.0)
        spans, odds, answers = zip(*open_cases, strict=True)
        threshold = squad_metrics.best_threshold(spans, odds, answers, _is_chinese(rows))
        return dataclasses.replace(self, null_score_diff_threshold=threshold)

    def _gold_texts(self, rows: Sequence[Row]) -> list[list[str]]:
        return [[gold["text"] for gold in golds] for golds in self._golds(rows)]


def _examples(tokenizer: BaseTokenizer, rows: list[tuple[list[int], list[PassageWindow]]], fields: Arrays) -> Examples:
    notes = [window for _, windows in rows for window in windows]
    texts = [(question, w.passage.ids[w.tokens.start : w.tokens.stop]) for question, windows in rows for w in windows]
    return Examples.from_ids(tokenizer, texts, fields, notes, sum(windows[0].question_cut for _, windows in rows))


def _is_chinese(rows: Sequence[Row]) -> bool:
    return squad_metrics.is_chinese(text_field(row, "context", number) for number, row in enumerate(rows, 1))


def _answer_tokens(golds: list[Gold], passage: Passage) -> tuple[range, bool]:
    """The tokens of the first answer that can be found, if any, and whether its offset had to be repaired."""
    for gold in golds:
        if (start := locate(gold, passage.text)) is not None:
            starts, ends = passage.offsets.T
            end = start + len(gold["text"].strip())
            if tokens := range(ends.searchsorted(start, "right"), starts.searchsorted(end)):
                return tokens, gold["answer_start"] not in (None, start)
    return range(0), False


def _target(answer: range, window: PassageWindow) -> tuple[int, int]:
    if not (answer and answer[0] in window.tokens and answer[-1] in window.tokens):
        return 0, 0
    shift = window.first - window.tokens.start
    return answer[0] + shift, answer[-1] + shift
