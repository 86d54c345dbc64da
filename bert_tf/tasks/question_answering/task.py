"""Extractive question answering, as in SQuAD: point at the first and the last token of the answer in a passage.

An example is `[CLS] question [SEP] window [SEP]`, and a long passage gives several. With targets, a batch has:

    answer_positions   [R, S, 2]   the answer's first and last token; both 0, at [CLS], if the window lacks it
    answer_weights     [R, S]      0 where a dev question's answer could not be found in its passage
"""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.options import option
from bert_tf.tasks.base import RowFormat, Settings, SupervisedTask, length_option
from bert_tf.tasks.evaluator import Evaluation
from bert_tf.tasks.examples import Arrays, Examples, Row, text_field
from bert_tf.tasks.question_answering import squad_metrics, verdicts
from bert_tf.tasks.question_answering.gold import Gold, gold_answers, locate, report_long_answers, report_placing
from bert_tf.tasks.question_answering.span_decoding import Passage, PassageWindow, Ranking, rank
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.windows import best_windows, sliding_windows


class QuestionAnswering(SupervisedTask):
    name = "question_answering"
    reader_class = "bert_tf.data.datasets.squad:QuestionReader"
    network_class = "bert_tf.tasks.question_answering.network:SpanNetwork"
    head_kind = "ForQuestionAnswering"
    output_layer = "span"
    main_metric = "eval_f1"
    row_format = RowFormat(("question", "context"))

    max_seq_length: int = length_option(384, at_least=8)
    doc_stride: int = option(128, "The step between windows over a long passage, in tokens.", at_least=1)
    max_query_length: int = option(64, "Tokens of a question that are kept.", at_least=1)

    # These change only how answers are chosen.
    max_answer_length: int = option(30, "The most tokens in an answer.", at_least=1, fixed_for=None)
    n_best_size: int = option(20, "Starts and ends tried in a window, and spans listed.", at_least=1, fixed_for=None)
    version_2_with_negative: bool = option(
        False, "Allow no answer. By default, as the data or model do.", fixed_for=None, inferred=True
    )
    null_score_diff_threshold: float = option(
        0.0, "By how much no answer must win. By default as tuned on dev data, or 0.", fixed_for=None, inferred=True
    )

    # Settings.

    @classmethod
    def from_rows(cls, rows: Sequence[Row], dev: Sequence[Row] = (), **settings: Any) -> Self:
        return cls(**_with_version(settings, False, rows, dev))

    def evaluation_settings(self, given: Settings, dev: Sequence[Row], stored: Settings) -> Settings:
        return _with_version(given, self.version_2_with_negative, dev)

    def prediction_settings(self, given: Settings) -> Settings:
        """A model from elsewhere does not say that it knows "no answer", but a threshold for that does."""
        implied = {"version_2_with_negative": True} if "null_score_diff_threshold" in given else {}
        return {**super().prediction_settings(given), **implied}

    def suited_settings(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Settings:
        """Room for 99% of the answers, both in a span and in a window. A Chinese token is one character."""

        def length_of_most(texts: Iterable[str]) -> int:
            return int(np.quantile([len(ids) for ids in tokenizer.batch_ids(texts)] or [0], 0.99, method="higher"))

        answer = length_of_most(texts[0] for texts in self._gold_texts(rows) if texts)
        question = length_of_most(text_field(row, "question", number) for number, row in enumerate(rows, 1))
        window = self.max_seq_length - tokenizer.overhead(2) - min(question, self._question_limit(tokenizer))
        # An answer must start in the window that gives its first token most context, which is half the overlap or more.
        # A step of under a quarter of the window would cost too many windows.
        stride = max(window - 2 * answer, window // 4, 1)
        choices = {"max_answer_length": max(self.max_answer_length, answer)}
        return choices | ({"doc_stride": stride} if stride < self.doc_stride else {})

    def _question_limit(self, tokenizer: BaseTokenizer) -> int:
        """A question never crowds out the passage."""
        return min(self.max_query_length, self.max_seq_length // 2, self.max_seq_length - tokenizer.overhead(2) - 1)

    def subject(self, row: Row) -> str:
        return super().subject({"context": row.get("context")})

    @classmethod
    def recognize(cls, stored: Settings, weights: Arrays, max_length: int) -> Self | None:
        return cls(max_seq_length=min(cls.max_seq_length, max_length)) if "span.kernel" in weights else None

    # From rows to examples.

    @property
    def sample(self) -> Row | None:
        return {"question": "Where did she move to?", "context": "Marie Curie moved from Warsaw to Paris in 1891."}

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        return _examples(tokenizer, list(zip(*self._split(rows, tokenizer, first_number), strict=True)), {})

    def _split(
        self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1
    ) -> tuple[list[list[int]], list[list[PassageWindow]]]:
        """Each row's question, as ids, and the windows over its passage."""

        @functools.cache  # a passage has several questions
        def tokenize(text: str) -> Passage:
            ids, offsets = tokenizer.ids_and_offsets(text)
            # Some tokenizers count the space before a word as the word's.
            offsets = [(end - len(text[start:end].lstrip(" ")), end) for start, end in offsets]
            return Passage(text, ids, np.array(offsets, np.int32).reshape(-1, 2))

        overhead, limit = tokenizer.overhead(2), self._question_limit(tokenizer)
        questions = tokenizer.batch_ids(text_field(row, "question", n) for n, row in enumerate(rows, first_number))
        windows = []
        for index, (row, question) in enumerate(zip(rows, questions, strict=True)):
            passage, cut = tokenize(text_field(row, "context", index + first_number)), len(question) > limit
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
        else:
            used = "; and ".join(rules.value for rules in dict.fromkeys(_rules(rows)))
            log.info(f"Exact match and F1 count {used}.")
        report_long_answers(lengths, self.max_answer_length, training)
        fields = {"answer_positions": np.array(positions, np.int32), "answer_weights": np.array(weights, np.float32)}
        return _examples(tokenizer, kept, fields)

    def in_training_order(self, rows: Sequence[Row], examples: Examples) -> Examples:
        """By id. TFDS shuffles its rows; sorted, the same questions train the same model wherever they came from."""
        ids = [str(rows[window.row].get("id", window.row + 1)) for window in examples.metadata]
        return examples.reordered(sorted(range(len(ids)), key=ids.__getitem__))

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

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        logits = np.stack([outputs["start_logits"], outputs["end_logits"]], 2)  # [N, T, 2]
        logits[np.arange(logits.shape[1]) >= examples.lengths[:, None]] = -1e9
        return {"logits": logits}

    def rankings(self, examples: Examples, predictions: Arrays) -> list[Ranking]:
        """Each row's candidates, which do not depend on the threshold."""
        rankings, done = [], 0
        for _, group in itertools.groupby(examples.metadata, lambda window: window.row):
            windows = list(group)
            logits, done = predictions["logits"][done : done + len(windows)], done + len(windows)
            rankings.append(
                rank(windows, logits, self.n_best_size, self.max_answer_length, self.version_2_with_negative)
            )
        return rankings

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        def answer(ranking: Ranking) -> Row:
            best = ranking.choose(self.null_score_diff_threshold)
            row = {"answer": best.text, "start": best.start, "end": best.end, "score": ranking.probabilities()[best]}
            return row | ({"truncated": True} if ranking.question_cut else {})

        return [answer(ranking) for ranking in self.rankings(examples, predictions)]

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        rankings, golds, rules = self.rankings(examples, predictions), self._gold_texts(rows), _rules(rows)

        def at(threshold: float) -> dict[str, float]:
            texts = [ranking.choose(threshold).text for ranking in rankings]
            return squad_metrics.summarize(texts, golds, self.version_2_with_negative, rules)

        metrics = at(self.null_score_diff_threshold)
        if self.version_2_with_negative:  # a threshold flatters the data that it was tuned on
            metrics["f1_at_threshold_0"] = (at(0.0) if self.null_score_diff_threshold else metrics)["f1"]
        return metrics

    def judge(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        chosen = ((own, own.choose(self.null_score_diff_threshold)) for own in self.rankings(examples, predictions))
        answers = [(answer, ranking.probabilities()[answer]) for ranking, answer in chosen]
        judged = verdicts.judge(
            [row["context"] for row in rows], self._golds(rows), answers, self.version_2_with_negative
        )
        return judged._replace(decisions=verdicts.decisions(examples, predictions))

    @property
    def thresholds(self) -> dict[str, float]:
        return {"null_score_diff_threshold": self.null_score_diff_threshold} if self.version_2_with_negative else {}

    def best_thresholds(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        golds = self._gold_texts(rows) if self.version_2_with_negative else []
        if all(golds) or not any(golds):  # questions of one kind alone would teach it to answer always, or never
            return {}
        rankings = self.rankings(examples, predictions)
        cases = zip(rankings, golds, _rules(rows), strict=True)
        open_cases = [(r.spans[0].text, r.null_odds, gold, rules) for r, gold, rules in cases if r.spans]
        if not open_cases:
            return {"null_score_diff_threshold": 0.0}
        return {"null_score_diff_threshold": squad_metrics.best_threshold(*zip(*open_cases, strict=True))}

    def _gold_texts(self, rows: Sequence[Row]) -> list[list[str]]:
        return [[gold["text"] for gold in golds] for golds in self._golds(rows)]


def _with_version(given: Settings, is_on: bool, *data: Sequence[Row]) -> Settings:
    """Turns "no answer" on if the data needs it and the user left it open."""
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
    notes = [window for _, windows in rows for window in windows]
    texts = [(question, w.passage.ids[w.tokens.start : w.tokens.stop]) for question, windows in rows for w in windows]
    return Examples.from_ids(tokenizer, texts, fields, notes, sum(windows[0].question_cut for _, windows in rows))


def _rules(rows: Sequence[Row]) -> list[squad_metrics.Rules]:
    return squad_metrics.rules_for([text_field(row, "context", number) for number, row in enumerate(rows, 1)])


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
