"""Scores a model on a set of labelled rows."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Mapping

import numpy as np

from bert_tf.evaluation.calibration import Reliability, reliability
from bert_tf.evaluation.summary import describe
from bert_tf.runtime.runner import Results, Runner
from bert_tf.tasks.base import Task
from bert_tf.tasks.evaluator import Evaluation, RowResult
from bert_tf.tasks.examples import Examples, Row
from bert_tf.tasks.registry import task_to_evaluate
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.text.base import BaseTokenizer

Z = 1.959964  # a 95% interval's half-width, in standard errors


@dataclasses.dataclass(frozen=True)
class Scores:
    task: SupervisedTask
    rows: list[Row]
    results: dict[str, float]  # as eval_results.txt has them
    metric: str  # the name of the main one
    evaluation: Evaluation
    reliability: Reliability | None

    @property
    def headline(self) -> str:
        score, low, high, baseline = (self.results.get(self.metric + end) for end in ("", "_low", "_high", "_baseline"))
        within = f" (95% interval {low:.3f} to {high:.3f})" if low is not None else ""
        beside = f"; always giving the commonest answer scores {baseline:.3f}" if baseline is not None else ""
        beside += f"; {remark}" if (remark := self.task.evaluator.remark(self.results)) else ""
        rows = len(self.rows) - self.evaluation.unscored_rows
        return f"{self.metric.removeprefix('eval_')} {score:.3f}{within} on {rows:,} rows{beside}"


class TokenizedSet:
    """Dev or test rows. They are tokenized once, and a model's predictions for them are kept until it trains on.

    `labelled` is the same examples with their targets. If it is there, one pass over it gives answers and scores.
    """

    def __init__(self, rows: list[Row], examples: Examples, batch_size: int, labelled: Examples | None = None) -> None:
        self.rows, self.examples, self.labelled, self._batch_size = rows, examples, labelled, batch_size
        self._last: tuple[Runner, int, Results] | None = None

    def results(self, model: Runner) -> Results:
        if self._last is None or self._last[:2] != (model, model.step):
            label = "evaluating" if self.labelled else "predicting"
            self._last = model, model.step, model.run(self.labelled or self.examples, self._batch_size, label)
        return self._last[2]

    def answers(self, model: Runner) -> list[Row]:
        return model.answers(self.rows, self.examples, self.results(model).predictions)

    def outcome(self, model: Runner) -> tuple:
        """Returns the arguments of an evaluator's methods: the rows, their examples and the predictions."""
        return self.rows, self.labelled, self.results(model).predictions

    def metrics(self, model: Runner) -> dict[str, float]:
        loss = {"loss": sum(self.results(model).losses.values())} if model.has_losses else {}
        metrics = loss | supervised_task(model).evaluator.metrics(*self.outcome(model))
        return {f"eval_{name}": value for name, value in metrics.items()}

    def scores(self, model: Runner, wanted_metric: str | None = None) -> Scores:
        task, results = supervised_task(model), self.metrics(model)
        evaluation = task.evaluator.evaluate(*self.outcome(model))
        with_interval = {f"eval_{name}" for name in evaluation.rescore(np.arange(len(self.rows)))}
        metric = wanted_metric if wanted_metric in with_interval else task.evaluator.main_metric
        name = metric.removeprefix("eval_")
        if metric in with_interval:
            low, high = interval(name, results[metric], evaluation, len(self.rows))
            results |= {f"{metric}_low": low, f"{metric}_high": high}
        if name in evaluation.baseline:
            results[f"{metric}_baseline"] = evaluation.baseline[name]
        if bins := reliability(evaluation):
            results["eval_calibration_error"] = bins.error
        return Scores(task, self.rows, results, metric, evaluation, bins)

    def files(self, model: Runner, scores: Scores) -> Mapping[str, str | bytes]:
        """Returns the files that go beside the report. One has each row's texts, its answer and the right answer."""
        from bert_tf.evaluation import plots  # here, since Matplotlib takes a second to load

        cases = itertools.zip_longest(self.rows, self.answers(model), scores.evaluation.row_results)
        lines = [
            row_texts(model.task, row, result) | answer | ({"gold": result.true} if result else {})
            for row, answer, result in cases
        ]
        confusion = scores.evaluation.confusion
        return {
            **scores.task.evaluator.reports(*self.outcome(model)),
            **({"confusion_matrix.png": plots.confusion_matrix(*confusion)} if confusion else {}),
            "dev_predictions.jsonl": json_lines(lines),
        }


def row_texts(task: Task, row: Row, result: RowResult | None) -> Row:
    """Returns the model's input, as a file of results shows it."""
    texts = {name: row[name] for name in ("row", "text", "text_pair", *task.row_format.fields) if name in row}
    return texts | ({"text": result.text} if "text" in texts and result and result.text else {})


def dev_set(
    task: SupervisedTask, rows: list[Row], tokenizer: BaseTokenizer, batch_size: int, name: str
) -> TokenizedSet:
    examples = task.featurize_labelled(rows, tokenizer, training=False)
    describe(name, rows, examples, task, tokenizer)
    return TokenizedSet(rows, examples, batch_size, labelled=examples)


def eval_results(model: Runner, results: Mapping[str, float]) -> dict[str, float]:
    """Adds the other lines of eval_results.txt. The original writes the loss under two names."""
    loss = {"loss": results["eval_loss"]} if "eval_loss" in results else {}
    return {**supervised_task(model).evaluator.thresholds, "global_step": model.step, **results, **loss}


def json_lines(rows: Iterable[Row]) -> str:
    def plain(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return "".join(json.dumps(row, ensure_ascii=False, default=plain) + "\n" for row in rows)


def supervised_task(model: Runner) -> SupervisedTask:
    return task_to_evaluate(model.task)


def bootstrap_samples(rows: int) -> Iterable[np.ndarray]:
    """Returns the row indices of each resample, drawn with replacement from a fixed seed."""
    random = np.random.default_rng(0)
    return (random.integers(rows, size=rows) for _ in range(1000 if rows < 5000 else 200))


def is_share_of_rows(name: str, score: float, evaluation: Evaluation, rows: int) -> bool:
    """Whether the score is the share of rows that are right. A tagger's accuracy is a share of words, and is not."""
    right = sum(not result.error for result in evaluation.row_results)
    return bool(name in ("accuracy", "exact_match") and evaluation.row_results and np.isclose(score, right / rows))


def interval(name: str, score: float, evaluation: Evaluation, rows: int) -> tuple[float, float]:
    """Returns a 95% interval: Wilson's for a share of rows, which holds even if all are right, or a bootstrap's."""
    if is_share_of_rows(name, score, evaluation, rows):
        centre, spread = score + Z**2 / (2 * rows), Z * np.sqrt(score * (1 - score) / rows + (Z / (2 * rows)) ** 2)
        low, high = np.clip(np.array([centre - spread, centre + spread]) / (1 + Z**2 / rows), 0, 1)
    else:
        scores = [evaluation.rescore(chosen)[name] for chosen in bootstrap_samples(rows)]
        low, high = np.quantile(scores, (0.025, 0.975))
    return float(low), float(high)
