"""Scores relations as SemEval-2010 Task 8 does."""

import re
from collections.abc import Sequence

import numpy as np

from bert_tf.tasks import metrics
from bert_tf.tasks.classification.evaluator import ClassEvaluator
from bert_tf.tasks.evaluator import Evaluation, Metrics
from bert_tf.tasks.examples import Row
from bert_tf.tasks.relation.marked_text import marked_text

_NO_RELATION = ("other", "no_relation", "na", "none", "其他", "无")
_DIRECTION = re.compile(r"\s*\(e[12], ?e[12]\)$")


class RelationEvaluator(ClassEvaluator):
    main_metric = "eval_macro_f1"

    @property
    def meanings(self) -> dict[str, str]:
        return {
            "f1": "The F1 of all relations counted together. The class for no relation is left out.",
            "macro_f1": "The mean of the relations' F1, each with both its directions, as SemEval-2010 scores it.",
        }

    def scores(self, targets: np.ndarray, logits: np.ndarray) -> Metrics:
        return relation_scores(self.task.labels, *metrics.class_counts(self._confusion(targets, logits)))

    def details(self, rows: Sequence[Row], targets: np.ndarray, logits: np.ndarray) -> Evaluation:
        evaluation = super().details(rows, targets, logits)
        pairs = zip(rows, evaluation.row_results, strict=True)
        shown = [result._replace(text=marked_text(row, "A row").with_tags()) for row, result in pairs]
        return evaluation._replace(row_results=shown)


def relation_scores(labels: Sequence[str], hits: np.ndarray, predicted: np.ndarray, true: np.ndarray) -> Metrics:
    """Scores the counts of each label. `macro_f1` is SemEval's official score, and `f1` its micro average.

    A relation's two directions are scored as one class, in which the wrong direction is no hit. Other is left out.
    """
    undirected = np.array([_DIRECTION.sub("", label) for label in labels])
    relations = np.array([name for name in np.unique(undirected) if name.casefold() not in _NO_RELATION], str)
    counts = np.stack([hits, predicted, true]) @ (undirected[:, None] == relations)  # [3, relations]
    return {
        "accuracy": float(hits.sum() / true.sum()),
        "f1": float(metrics.precision_recall_f1(*counts.sum(1))[2]),
        "macro_f1": metrics.macro_f1(*counts[:, counts[2] > 0]),  # over the relations that the answer key has
    }
