"""Scores multiple choice by accuracy."""

from collections.abc import Sequence

import numpy as np

from bert_tf.tasks import metrics
from bert_tf.tasks.classification.evaluator import LogitEvaluator
from bert_tf.tasks.evaluator import Decisions, Evaluation, Metrics, RowResult
from bert_tf.tasks.examples import Row


class ChoiceEvaluator(LogitEvaluator):
    main_metric = "eval_accuracy"

    def scores(self, targets: np.ndarray, logits: np.ndarray) -> Metrics:
        return {"accuracy": float((logits.argmax(1) == targets).mean())}

    def details(self, rows: Sequence[Row], targets: np.ndarray, logits: np.ndarray) -> Evaluation:
        cases = zip(targets.tolist(), logits.argmax(1).tolist(), metrics.softmax(logits), strict=True)
        row_results = [
            RowResult(
                true,
                best,
                (true != best) * (1 - scores[true]),
                [(f"choice {true}", f"choice {best}")],
                confidence=float(scores[best]),
            )
            for true, best, scores in cases
        ]
        baseline = {"accuracy": float(np.bincount(targets).max() / len(targets))}
        return Evaluation(self._rescore(targets, logits), baseline, row_results, Decisions(logits, targets))
