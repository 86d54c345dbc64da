"""Scores answers by exact match and F1, and tunes the threshold for giving no answer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bert_tf.tasks.evaluator import Decisions, Evaluation, Evaluator, Metrics, RowResult
from bert_tf.tasks.examples import Arrays, Examples, Row, text_field
from bert_tf.tasks.question_answering import squad_metrics
from bert_tf.tasks.question_answering.gold import locate

if TYPE_CHECKING:
    from bert_tf.tasks.question_answering.task import QuestionAnswering


class QuestionEvaluator(Evaluator):
    task: "QuestionAnswering"
    main_metric = "eval_f1"

    @property
    def meanings(self) -> dict[str, str]:
        return {
            "exact_match": "The share of answers that equal a true one, apart from case, punctuation and articles.",
            "f1": "How much an answer's words overlap a true answer's, on average. Chinese is counted by character.",
            "has_answer_exact_match": "The exact match on the questions that have an answer.",
            "has_answer_f1": "The F1 on the questions that have an answer.",
            "no_answer_exact_match": "The share of unanswerable questions that the model leaves unanswered.",
            "no_answer_f1": "The same as no_answer_exact_match.",
            "f1_at_threshold_0": "The F1 without the tuned threshold for giving no answer.",
            "null_score_diff_threshold": "The model gives no answer if that outscores its best span by more than this.",
        }

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Metrics:
        task, golds, rules = self.task, self._gold_texts(rows), scoring_rules(rows)
        rankings = task.rankings(examples, predictions)

        def scores_at(threshold: float) -> Metrics:
            texts = [ranking.choose(threshold).text for ranking in rankings]
            return squad_metrics.summarize(texts, golds, task.version_2_with_negative, rules)

        scores = scores_at(task.null_score_diff_threshold)
        if task.version_2_with_negative:  # F1 is optimistic on the data that tuned the threshold
            scores["f1_at_threshold_0"] = (scores_at(0.0) if task.null_score_diff_threshold else scores)["f1"]
        return scores

    def evaluate(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        """Returns the report's result for each row, and the scores of a baseline that never answers."""
        task, rules, version_2 = self.task, scoring_rules(rows), self.task.version_2_with_negative
        scores, confidences, row_results = np.zeros((len(rows), 2)), np.zeros(len(rows)), []
        cases = zip(task.golds(rows), task.rankings(examples, predictions), strict=True)
        for index, (golds, ranking) in enumerate(cases):
            context, answer = rows[index]["context"], ranking.choose(task.null_score_diff_threshold)
            texts, confidences[index] = [gold["text"] for gold in golds], ranking.probabilities()[answer]
            exact, f1 = scores[index] = squad_metrics.score(answer.text, texts, version_2, rules[index])
            places = ((locate(gold, context), len(gold["text"].strip())) for gold in golds)
            true_spans = [(start, start + length, "") for start, length in places if start is not None][:1]
            predicted_spans = [] if answer.start is None or answer.end is None else [(answer.start, answer.end, "")]
            confusion = tuple("an answer" if spans else "no answer" for spans in (golds, predicted_spans))
            pairs: list = [confusion] if version_2 else []
            # The report sorts errors by this, confident ones first. 1.01 keeps an inexact answer with F1 1 above 0.
            error = 0 if exact else (1.01 - f1) * (1 + confidences[index])
            spans = true_spans, predicted_spans
            row_results.append(RowResult(texts, answer.text, error, pairs, context, *spans, confidences[index]))
        return Evaluation(
            lambda chosen: dict(zip(("exact_match", "f1"), scores[chosen].mean(0).tolist(), strict=True)),
            squad_metrics.summarize([""] * len(rows), self._gold_texts(rows), version_2, rules),
            row_results,
            _decisions(examples, predictions),
            confidences,
        )

    @property
    def thresholds(self) -> dict[str, float]:
        threshold = self.task.null_score_diff_threshold
        return {"null_score_diff_threshold": threshold} if self.task.version_2_with_negative else {}

    def best_thresholds(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        golds = self._gold_texts(rows) if self.task.version_2_with_negative else []
        if all(golds) or not any(golds):  # questions of only one kind would teach it to answer always, or never
            return {}
        cases = zip(self.task.rankings(examples, predictions), golds, scoring_rules(rows), strict=True)
        with_spans = [(r.spans[0].text, r.null_odds, gold, rules) for r, gold, rules in cases if r.spans]
        threshold = squad_metrics.best_threshold(*zip(*with_spans, strict=True)) if with_spans else 0.0
        return {"null_score_diff_threshold": threshold}

    def _gold_texts(self, rows: Sequence[Row]) -> list[list[str]]:
        return [[gold["text"] for gold in golds] for golds in self.task.golds(rows)]


def scoring_rules(rows: Sequence[Row]) -> list[squad_metrics.Rules]:
    return squad_metrics.rules_for([text_field(row, "context", number) for number, row in enumerate(rows, 1)])


def _decisions(examples: Examples, predictions: Arrays) -> Decisions:
    """Returns each window's start and end logits and their targets, for temperature scaling."""
    logits, known = predictions["logits"].swapaxes(1, 2), examples.fields["answer_weights"] > 0  # [N, 2, T]
    logits = np.where(np.arange(logits.shape[2]) < examples.lengths[:, None, None], logits, -1e9)
    return Decisions(logits[known].reshape(-1, logits.shape[2]), examples.fields["answer_positions"][known].ravel())
