"""Scores and tunes a classifier that may give no label, on rows of which some may belong to no class."""

import random
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bert_tf import InputError
from bert_tf.tasks import metrics
from bert_tf.tasks.classification import abstention
from bert_tf.tasks.classification.evaluator import ClassEvaluator
from bert_tf.tasks.evaluator import Evaluation, Evaluator, FittedHead, Metrics, RowResult, Trained
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.text.base import BaseTokenizer

if TYPE_CHECKING:
    from bert_tf.tasks.classification.task import Classification

_ROWS_FOR_MEANS, _FEWEST_PER_CLASS = 3000, 30  # to estimate the classes' means and their covariance. Guesses
_SHRINKAGE = 0.3  # of that covariance. A guess


class _Outcomes(NamedTuple):
    """Each array has a value for each row."""

    targets: np.ndarray
    logits: np.ndarray
    similarity: np.ndarray
    has_class: np.ndarray
    is_answered: np.ndarray

    def of(self, chosen: np.ndarray) -> "_Outcomes":
        return _Outcomes(*(values[chosen] for values in self))

    @property
    def with_logit(self) -> tuple[np.ndarray, np.ndarray]:
        """The targets and logits of the rows whose label the model has."""
        is_known = self.targets < self.logits.shape[1]
        return self.targets[is_known], self.logits[is_known]


class AbstainingEvaluator(ClassEvaluator):
    """The accuracy and the scores by class are those of the likeliest class, as if every row were answered."""

    task: "Classification"

    @property
    def meanings(self) -> dict[str, str]:
        return super().meanings | {
            "accuracy": "The share of rows whose likeliest class is right, even if the model holds it back.",
            "coverage": "Of the rows that belong to a class, the share that the model gives a label.",
        }

    @property
    def comparing_evaluator(self) -> Callable[["Classification"], Evaluator]:
        return lambda task: _AnswerEvaluator(task, task.windows)

    def remark(self, results: Metrics) -> str:
        precision, rejected = results.get("eval_precision"), results.get("eval_none_rejected")
        return (
            f"it gives a label to {results.get('eval_coverage', 0):.1%} of the rows that have a class"
            + ("" if rejected is None else f" and {1 - rejected:.1%} of those that have none")
            + ("" if precision is None else f", and {precision:.1%} of its labels are right")
        )

    def _outcomes(self, examples: Examples, predictions: Arrays) -> _Outcomes:
        if self.windows:
            examples, predictions = self.windows.by_row(examples, predictions)
        targets, logits = examples.fields["targets"], predictions["logits"]
        has_class = (targets < logits.shape[1]) & (targets != self.task.rule.none_class)
        similarity = predictions.get("similarity", np.ones(len(targets)))
        return _Outcomes(targets, logits, similarity, has_class, self.task.is_answered(predictions))

    def _by_row(self, examples: Examples, predictions: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return self._outcomes(examples, predictions).with_logit

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Metrics:
        return self._scores(self._outcomes(examples, predictions))

    def _scores(self, outcomes: _Outcomes) -> Metrics:
        targets, logits, _, has_class, is_answered = outcomes
        if not len(outcomes.with_logit[0]):
            return {}
        shares = {
            "coverage": is_answered[has_class],
            "precision": (logits.argmax(1) == targets)[is_answered],
            "none_rejected": ~is_answered[~has_class],
        }
        return self.scores(*outcomes.with_logit) | {name: float(of.mean()) for name, of in shares.items() if len(of)}

    def evaluate(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        """A row with a label of no class, which the model lacks, is right if it is not answered."""
        outcomes, labels, none = self._outcomes(examples, predictions), self.task.labels, str(self.task.none_label)
        evaluation = self.details(rows, *outcomes.with_logit)
        known, results = iter(evaluation.row_results), []
        for target, scores, is_answered in zip(
            outcomes.targets, metrics.softmax(outcomes.logits), outcomes.is_answered, strict=True
        ):
            if target < len(labels):
                results.append(next(known))
            else:
                answer, confidence = labels[scores.argmax()] if is_answered else none, float(scores.max())
                results.append(
                    RowResult(none, answer, is_answered * confidence, [(none, answer)], confidence=confidence)
                )
        overall = self._scores(outcomes)  # which stand in where a bootstrap's sample has no row for a share
        return evaluation._replace(
            rescore=lambda chosen: overall | self._scores(outcomes.of(chosen)),
            row_results=results,
            unscored_rows=len(results) - len(evaluation.row_results),
        )

    # Tuning.

    @property
    def goals(self) -> dict[str, float]:
        return {"target_precision": target} if (target := self.task.target_precision) else {}

    @property
    def thresholds(self) -> dict[str, float]:
        names = ("target_precision", "min_confidence", "min_similarity")
        return {name: value for name in names if (value := getattr(self.task, name)) is not None}

    def check_can_tune(self, dev_rows: int) -> None:
        if (target := self.task.target_precision) and dev_rows < (needed := abstention.fewest_rows(target)):
            raise InputError(
                f"--target_precision={target} takes at least {needed:,} labelled rows that are not trained on, even if "
                f"the model gets them all right, and this run has {dev_rows:,}. Label more rows, give a larger "
                "--dev_file or --dev_fraction, or lower the target."
            )

    def fitted_head(self, rows: Sequence[Row], tokenizer: BaseTokenizer, model: Trained) -> FittedHead | None:
        """Measures where each class's training rows lie, for the similarity."""
        from bert_tf.tasks import linear  # here, since SciPy is slow to load

        task = self.task
        if not task.target_precision or task.min_similarity is not None:
            return None
        by_class: dict[int, list[Row]] = {}
        for row, target in zip(rows, task.targets(rows).tolist(), strict=True):
            by_class.setdefault(target, []).append(row)
        by_class.pop(task.rule.none_class, None)
        most = max(_FEWEST_PER_CLASS, _ROWS_FOR_MEANS // len(task.labels))
        sample = [row for group in by_class.values() for row in random.Random(0).sample(group, min(most, len(group)))]
        examples, owners = task.linear_problem.sequences(sample, tokenizer)
        vectors = model.run_as(task.giving_vectors, examples)["vector"]
        targets = task.targets(sample)[owners, None] == np.arange(len(task.labels))
        whitening, means = linear.whitened_means(vectors, targets.astype(np.float32), _SHRINKAGE)
        weights = {"similarity.whitening": whitening, "similarity.means": means}
        return FittedHead({"min_similarity": -1.0}, weights)

    def best_thresholds(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        if not self.task.target_precision:
            return {}
        targets, logits, similarity, has_class, _ = self._outcomes(examples, predictions)
        best, confidence = logits.argmax(1), metrics.softmax(logits.astype(float)).max(1)
        min_similarity = abstention.similarity_threshold(similarity[has_class] if has_class.any() else similarity)
        passes = abstention.Rule(self.task.rule.none_class, -1, min_similarity).answers(best, confidence, similarity)
        min_confidence = abstention.confidence_threshold(
            confidence[passes], (best == targets)[passes], self.task.target_precision, len(targets)
        )
        return {"min_confidence": min_confidence, "min_similarity": min_similarity}


class _AnswerEvaluator(AbstainingEvaluator):
    """Scores what a model answers, in the same way whether it was trained to give no label or not."""

    metrics_to_compare = ("eval_accuracy", "eval_coverage", "eval_precision", "eval_none_rejected")

    def _scores(self, outcomes: _Outcomes) -> Metrics:
        is_right = (outcomes.logits.argmax(1) == outcomes.targets)[outcomes.has_class]
        return super()._scores(outcomes) | ({"accuracy": float(is_right.mean())} if len(is_right) else {})

    def evaluate(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        """A row that has a class is wrong if it gets no label."""
        evaluation, outcomes = super().evaluate(rows, examples, predictions), self._outcomes(examples, predictions)
        results = [
            result if is_answered else result._replace(predicted=None, error=float(has_class))
            for result, is_answered, has_class in zip(
                evaluation.row_results, outcomes.is_answered, outcomes.has_class, strict=True
            )
        ]
        return evaluation._replace(row_results=results)
