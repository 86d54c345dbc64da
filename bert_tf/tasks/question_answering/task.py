"""Extractive question answering, as in SQuAD: point at the first and the last token of the answer in a passage.

An example is `[CLS] question [SEP] window [SEP]`, and a long passage gives several. Short examples are packed end to
end (see `tasks.layout`): a batch has R sequences with up to S examples in each. Its targets are:

    answer_positions   [R, S, 2]   the answer's first and last token; both 0, at [CLS], if the window lacks it
    answer_weights     [R, S]      0 where a dev question's answer could not be found in its passage
"""

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.standard_heads import StandardHead
from bert_tf.options import option
from bert_tf.tasks.base import RowFormat, Settings, external_length, has_external_weight, length_option
from bert_tf.tasks.evaluator import Evaluator
from bert_tf.tasks.examples import Arrays, Examples, Row, text_field
from bert_tf.tasks.question_answering.evaluator import QuestionEvaluator, scoring_rules
from bert_tf.tasks.question_answering.gold import Gold, gold_answers, locate, report_long_answers, report_offsets
from bert_tf.tasks.question_answering.span_decoding import Passage, PassageWindow, Ranking, rank
from bert_tf.tasks.supervised import HeadTask, SupervisedTask, TrainingSetup, text_key
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.windows import best_windows, sliding_windows

_MANY_QUESTIONS = 5000  # from here, --auto batches passages of like length, which is less random but faster. Not tuned


class QuestionAnswering(HeadTask):
    name = "question_answering"
    network_class = "bert_tf.tasks.question_answering.network:SpanNetwork"
    reader_class = "bert_tf.data.datasets.squad:QuestionReader"
    row_format = RowFormat(
        ("question", "context"),
        label_fields=("answers", "answer"),
        example={"question": "Where did she move to?", "context": "Marie Curie moved from Warsaw to Paris in 1891."},
    )

    max_seq_length: int = length_option(384, at_least=8)
    doc_stride: int = option(128, "The step in tokens between windows over a passage, not their overlap.", at_least=1)
    max_query_length: int = option(64, "The most tokens of a question that are kept.", at_least=1)

    # These change only how answers are chosen.
    max_answer_length: int = option(30, "The most tokens in an answer.", at_least=1, fixed_for=None)
    n_best_size: int = option(
        20, "How many starts and ends to try in a window, and how many answers to list.", at_least=1, fixed_for=None
    )
    version_2_with_negative: bool = option(
        False,
        "Allow unanswerable questions, as in SQuAD 2.0. By default, as the data or the model does.",
        fixed_for=None,
        inferred=True,
    )
    null_score_diff_threshold: float = option(
        0.0,
        "Give no answer if the null score beats the best span's by more than this. Default: tuned on dev data, or 0.",
        fixed_for=None,
        inferred=True,
    )

    @property
    def evaluator(self) -> Evaluator:
        return QuestionEvaluator(self)

    # Settings.

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        settings = _allowing_no_answer(setup.settings, False, setup.rows, setup.dev)
        return super().for_training(setup.with_settings(**settings))

    def with_options(
        self, given: Settings, labelled: Sequence[Row] | None = None, stored: Mapping[str, Any] = {}
    ) -> Self:
        if labelled is not None:
            given = _allowing_no_answer(given, self.version_2_with_negative, labelled)
        elif "null_score_diff_threshold" in given:  # another library's model does not record if it is for SQuAD 2.0
            given = {**given, "version_2_with_negative": True}
        return super().with_options(given, labelled, stored)

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        """Sets max_answer_length and doc_stride to fit 99% of the answers, which have many tokens in Chinese."""
        choices, rows, tokenizer = super().auto_settings(setup), setup.rows, setup.checkpoint.require_tokenizer()

        def length_of_most(texts: Iterable[str]) -> int:
            return int(np.quantile([len(ids) for ids in tokenizer.batch_ids(texts)] or [0], 0.99, method="higher"))

        task = self.replace(max_seq_length=choices["max_seq_length"])
        answer = length_of_most(golds[0]["text"] for golds in self.golds(rows) if golds)
        question = length_of_most(text_field(row, "question", number) for number, row in enumerate(rows, 1))
        window = (
            task.max_seq_length - tokenizer.num_special_tokens(texts=2) - min(question, task._question_limit(tokenizer))
        )
        choices["max_answer_length"] = max(self.max_answer_length, answer)
        # An answer is taken from the window that gives its first token the most context. At least half the overlap
        # follows that token, so the overlap must be twice the answer's length. A stride under window / 4 is too slow.
        if (stride := max(window - 2 * answer, window // 4, 1)) < self.doc_stride:
            choices["doc_stride"] = stride
        return choices | ({"group_by_length": True} if len(rows) >= _MANY_QUESTIONS else {})

    def _question_limit(self, tokenizer: BaseTokenizer) -> int:
        """Returns the most tokens of a question, which must leave room for the passage."""
        return min(
            self.max_query_length,
            self.max_seq_length // 2,
            self.max_seq_length - tokenizer.num_special_tokens(texts=2) - 1,
        )

    def group_keys(self, rows: Sequence[Row]) -> Sequence[Hashable]:
        return [text_key(row, ["context"]) for row in rows]

    @property
    def standard_head(self) -> StandardHead | None:
        return None if self.reads_layers else StandardHead("ForQuestionAnswering")

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self | None:
        if has_external_weight(checkpoint, "span.kernel"):
            return cls(max_seq_length=min(cls.max_seq_length, external_length(checkpoint)))
        return super().from_checkpoint(checkpoint)

    # From rows to examples.

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        return _examples(tokenizer, list(zip(*self._split(rows, tokenizer, first_number), strict=True)), {})

    def _split(
        self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1
    ) -> tuple[list[list[int]], list[list[PassageWindow]]]:
        """Returns each row's question, as ids, and the windows over its passage."""

        @functools.cache  # a passage has several questions
        def tokenize(text: str) -> Passage:
            ids, offsets = tokenizer.ids_and_offsets(text)
            # Some tokenizers include the leading space in a token's offsets. Strip it.
            offsets = [(end - len(text[start:end].lstrip(" ")), end) for start, end in offsets]
            return Passage(text, ids, np.array(offsets, np.int32).reshape(-1, 2))

        special, limit = tokenizer.num_special_tokens(texts=2), self._question_limit(tokenizer)
        questions = tokenizer.batch_ids(text_field(row, "question", n) for n, row in enumerate(rows, first_number))
        windows: list[list[PassageWindow]] = [[] for _ in rows]
        for index, (row, question) in enumerate(zip(rows, questions, strict=True)):
            passage, is_truncated = tokenize(text_field(row, "context", index + first_number)), len(question) > limit
            passage_start = min(len(question), limit) + special - 1
            spans = sliding_windows(len(passage.ids), self.max_seq_length - passage_start - 1, self.doc_stride)
            best = best_windows(spans)  # for each token, the window that gives it the most context
            for number, span in enumerate(spans):
                is_max_context = best[span.start : span.stop] == number
                windows[index].append(PassageWindow(index, passage, span, passage_start, is_max_context, is_truncated))
        return [question[:limit] for question in questions], windows

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        golds = self.golds(rows)
        kept, positions, weights, lengths, unlocated_ids, num_repaired, num_in_no_window = [], [], [], [], [], 0, 0
        for index, (question, windows) in enumerate(zip(*self._split(rows, tokenizer), strict=True)):
            answer, was_repaired = _answer_tokens(golds[index], windows[0].passage)
            if is_unlocated := bool(golds[index]) and not answer:
                unlocated_ids.append(str(rows[index].get("id", f"row {index + 1}")))
                if training:
                    continue
            targets = [_target(answer, window) for window in windows]
            kept.append((question, windows))
            positions += targets
            weights += [not is_unlocated] * len(windows)
            lengths += [len(answer)] if answer else []
            num_repaired += was_repaired
            num_in_no_window += bool(answer) and not any(map(any, targets))

        if training:
            report_offsets(num_repaired, unlocated_ids, num_in_no_window)
        else:
            used = "; and ".join(rules.value for rules in dict.fromkeys(scoring_rules(rows)))
            log.info(f"Exact match and F1 count {used}.")
        report_long_answers(lengths, self.max_answer_length, training)
        fields = {"answer_positions": np.array(positions, np.int32), "answer_weights": np.array(weights, np.float32)}
        examples = _examples(tokenizer, kept, fields)
        # TFDS shuffles its rows. Sorted by id, the same questions train the same model wherever they came from.
        ids = [str(rows[window.row].get("id", window.row + 1)) for window in examples.metadata]
        return dataclasses.replace(examples, sort_keys=ids)

    def golds(self, rows: Sequence[Row]) -> list[list[Gold]]:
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

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        logits = np.stack([outputs["start_logits"], outputs["end_logits"]], 2)  # [N, T, 2]
        logits[np.arange(logits.shape[1]) >= examples.lengths[:, None]] = -1e9
        return {"logits": logits}

    def rankings(self, examples: Examples, predictions: Arrays) -> list[Ranking]:
        """Returns each row's candidate answers, which do not depend on the threshold."""
        rankings, limits = [], (self.n_best_size, self.max_answer_length)
        for _, group in itertools.groupby(enumerate(examples.metadata), lambda pair: pair[1].row):
            indices, windows = zip(*group, strict=True)
            rankings.append(rank(windows, predictions["logits"][list(indices)], *limits, self.version_2_with_negative))
        return rankings

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        def answer(ranking: Ranking) -> Row:
            best = ranking.choose(self.null_score_diff_threshold)
            row = {"answer": best.text, "start": best.start, "end": best.end, "score": ranking.probabilities()[best]}
            return row | ({"truncated": True} if ranking.question_cut else {})

        return [answer(ranking) for ranking in self.rankings(examples, predictions)]


def _allowing_no_answer(given: Settings, is_on: bool, *data: Sequence[Row]) -> Settings:
    """Adds version_2_with_negative to the options, if some question has no answer and the user did not set it."""
    if given.get("version_2_with_negative", is_on):
        return given
    golds = (gold_answers(row, f"Row {number}") for rows in data for number, row in enumerate(rows, 1))
    if "version_2_with_negative" not in given and [] in golds:
        log.info("Some questions have no answer, so --version_2_with_negative is on.")
        return {**given, "version_2_with_negative": True}
    if given.get("null_score_diff_threshold"):
        log.warning("--null_score_diff_threshold does nothing without --version_2_with_negative.")
    return given


def _examples(tokenizer: BaseTokenizer, rows: list[tuple[list[int], list[PassageWindow]]], fields: Arrays) -> Examples:
    metadata = [window for _, windows in rows for window in windows]
    texts = [(question, w.passage.ids[w.tokens.start : w.tokens.stop]) for question, windows in rows for w in windows]
    return Examples.from_ids(tokenizer, texts, fields, metadata, sum(windows[0].question_cut for _, windows in rows))


def _answer_tokens(golds: list[Gold], passage: Passage) -> tuple[range, bool]:
    """Returns the tokens of the first answer that can be found, if any, and whether its offset had to be repaired."""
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
