"""Held-out rows, and all that is said of a model's answers to them."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np

from bert_tf.evaluation.calibration import Reliability, reliability
from bert_tf.evaluation.intervals import interval
from bert_tf.evaluation.summary import describe
from bert_tf.runtime.results import Results
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.base import SupervisedTask
from bert_tf.tasks.evaluator import Evaluation
from bert_tf.tasks.examples import Examples, Row
from bert_tf.text.base import BaseTokenizer


@dataclasses.dataclass(frozen=True)
class Assessment:
    task: SupervisedTask
    rows: list[Row]
    results: dict[str, float]  # as eval_results.txt has them
    metric: str  # the main one's name there
    judgement: Evaluation
    reliability: Reliability | None

    @property
    def headline(self) -> str:
        score, low, high, baseline = (self.results.get(self.metric + end) for end in ("", "_low", "_high", "_baseline"))
        within = f" (95% interval {low:.3f} to {high:.3f})" if low is not None else ""
        beside = f"; always giving the commonest answer scores {baseline:.3f}" if baseline is not None else ""
        return f"{self.metric.removeprefix('eval_')} {score:.3f}{within} on {len(self.rows):,} rows{beside}"


class TokenizedSet:
    """They are tokenized once, and run once for each step of a model.

    `labelled` is the same examples with their targets. It is what runs, so that one pass both answers and scores.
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
        """What a task scores."""
        return self.rows, self.labelled, self.results(model).predictions

    def evaluate(self, model: Runner) -> dict[str, float]:
        loss = {"loss": sum(self.results(model).losses.values())} if model.has_losses else {}
        metrics = loss | supervised(model).metrics(*self.outcome(model))
        return {f"eval_{name}": value for name, value in metrics.items()}

    def assess(self, model: Runner, wanted_metric: str | None = None) -> Assessment:
        task, results = supervised(model), self.evaluate(model)
        judgement = task.judge(*self.outcome(model))
        metric = wanted_metric or task.main_metric
        if metric.removeprefix("eval_") not in (scores := judgement.rescore(np.arange(len(self.rows)))):
            metric = task.main_metric
        if (name := metric.removeprefix("eval_")) in scores:
            low, high = interval(name, results[metric], judgement, len(self.rows))
            results |= {f"{metric}_low": low, f"{metric}_high": high}
        if name in judgement.baseline:
            results[f"{metric}_baseline"] = judgement.baseline[name]
        if bins := reliability(judgement):
            results["eval_calibration_error"] = bins.error
        return Assessment(task, self.rows, results, metric, judgement, bins)

    def files(self, model: Runner, assessment: Assessment) -> Mapping[str, str | bytes]:
        """The task's own reports, and each row's texts, answer and right answer."""
        fields = dict.fromkeys(("row", "text", "text_pair", *model.task.row_format.fields))
        lines = [{name: row[name] for name in fields if name in row} for row in self.rows]
        for line, answer in zip(lines, self.answers(model), strict=True):
            line |= answer
        for line, verdict in zip(lines, assessment.judgement.verdicts, strict=False):
            line |= {"gold": verdict.true} | ({"text": verdict.text} if "text" in line and verdict.text else {})
        return {**supervised(model).reports(*self.outcome(model)), "dev_predictions.jsonl": json_lines(lines)}


def dev_set(
    task: SupervisedTask, rows: list[Row], tokenizer: BaseTokenizer, batch_size: int, name: str
) -> TokenizedSet:
    examples = task.featurize_labelled(rows, tokenizer, training=False)
    describe(name, rows, examples, task, tokenizer)
    return TokenizedSet(rows, examples, batch_size, labelled=examples)


def eval_results(model: Runner, results: Mapping[str, float]) -> dict[str, float]:
    """With what else eval_results.txt has. The original writes the loss under two names."""
    loss = {"loss": results["eval_loss"]} if "eval_loss" in results else {}
    return {**supervised(model).thresholds, "global_step": model.step, **results, **loss}


def json_lines(rows: Iterable[Row]) -> str:
    def plain(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return "".join(json.dumps(row, ensure_ascii=False, default=plain) + "\n" for row in rows)


def supervised(model: Runner) -> SupervisedTask:
    return cast(SupervisedTask, model.task)
