"""Compares a model with the one that it would replace, row by row."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf import InputError, log
from bert_tf.evaluation.difference import paired_interval
from bert_tf.evaluation.missing_classes import scored_as, task_with_classes_of
from bert_tf.evaluation.scoring import TokenizedSet, dev_set, row_texts, supervised_task
from bert_tf.progress import quiet
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.base import Task
from bert_tf.tasks.evaluator import Evaluation, RowResult
from bert_tf.tasks.examples import Row
from bert_tf.tasks.metrics import is_error
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.text.base import BaseTokenizer


@dataclasses.dataclass(frozen=True)
class Difference:
    metric: str  # as eval_results.txt names it
    old: float
    new: float
    interval: tuple[float, float]  # of new minus old

    @property
    def is_worse(self) -> bool:
        """Whether all of the interval is on the bad side of 0."""
        return self.interval[0] > 0 if is_error(self.metric) else self.interval[1] < 0

    @property
    def results(self) -> dict[str, float]:
        return {
            f"{self.metric}_old": self.old,
            f"{self.metric}_difference": self.new - self.old,
            f"{self.metric}_difference_low": self.interval[0],
            f"{self.metric}_difference_high": self.interval[1],
        }

    def __str__(self) -> str:
        return (
            f"{self.metric.removeprefix('eval_')} went from {self.old:.3f} to {self.new:.3f}, a difference of "
            f"{self.new - self.old:+.3f} (95% interval {self.interval[0]:+.3f} to {self.interval[1]:+.3f})"
        )


@dataclasses.dataclass(frozen=True)
class Comparison:
    differences: list[Difference]
    changed_rows: list[Row]  # the broken ones, and then the fixed ones

    @property
    def is_worse(self) -> bool:
        return any(difference.is_worse for difference in self.differences)

    @property
    def results(self) -> dict[str, float]:
        """The lines that it adds to eval_results.txt."""
        counts = {"rows_fixed": self._count("fixed"), "rows_broken": self._count("broken")}
        by_metric = {name: value for difference in self.differences for name, value in difference.results.items()}
        return by_metric | counts | {"is_worse": int(self.is_worse)}

    @property
    def sentence(self) -> str:
        is_noise = all(difference.interval[0] <= 0 <= difference.interval[1] for difference in self.differences)
        verdict = "worse than" if self.is_worse else "within noise of" if is_noise else "better than"
        return (
            f"The model is {verdict} the baseline model: {'; '.join(map(str, self.differences))}. "
            f"Rows fixed: {self._count('fixed'):,}. Rows broken: {self._count('broken'):,}."
        )

    def _count(self, change: str) -> int:
        return sum(row["change"] == change for row in self.changed_rows)


def check_comparable(task: SupervisedTask, baseline: Task) -> SupervisedTask:
    """Returns the baseline's task, if its score means the same as the model's. This needs no data and no weights."""
    if not isinstance(baseline, SupervisedTask) or baseline.name != task.name:
        fault = f"The model's task is {task.name}, but the baseline's is {baseline.name}"
    elif (ours := task.evaluator.main_metric) != (theirs := baseline.evaluator.main_metric):
        fault = f"The model is scored by {ours}, but the baseline by {theirs}"
    elif (names := _target_names(task)) != (other_names := _target_names(baseline)):
        fault = f"The model predicts {names}, but the baseline predicts {other_names}"
    else:
        return baseline
    raise InputError(f"{fault}, so they cannot be compared. Name a baseline that was trained for the same job.")


def baseline_prompts(given: Mapping[str, Any], baseline: Task) -> dict[str, str]:
    """Returns the user's prompts, for a baseline such as e5 that needs prompts but stores none."""
    prompts = {name: given[name] for name in ("query_prompt", "document_prompt") if given.get(name) is not None}
    if not prompts or any(baseline.settings().get("prompts", ())):
        return {}
    log.info("The baseline stores no prompts, so it gets the given ones too.")
    return prompts


def _target_names(task: Task) -> list[str] | str:
    return sorted(task.settings().get("target_names", ())) or "one value"


class Contestant:
    """One of the two models' view of the rows. It tokenizes them at once, so that bad rows fail before any model runs.

    `role` names the model in messages, and `rival` is the other model's task.
    """

    def __init__(
        self, role: str, task: SupervisedTask, rival: Task, rows: list[Row], tokenizer: BaseTokenizer, batch_size: int
    ) -> None:
        with _naming(role):
            if (none := rival.settings().get("none_label")) and not task.settings()["none_label"]:
                with quiet():  # what the rows' labels mean is the same for both models
                    task = task.with_options({"none_label": none}, rows)
            self._task = task_with_classes_of(rival, task, rows)
            self.dev = dev_set(self._task, rows, tokenizer, batch_size, f"dev, for the {role}")
        if added := self._task.settings().get("labels", ())[len(task.settings().get("labels", ())) :]:
            log.info(f"The {role} lacks the classes {list(added[:20])}, so it gets their rows wrong.")

    def run(self, model: Runner) -> Runner:
        """Runs the model on the rows, and returns it in the form that `self.dev` scores."""
        model = copy.copy(scored_as(self._task, model))
        model.task = self._task
        self.dev.results(model)
        return model


@contextlib.contextmanager
def _naming(role: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"The {role} cannot be scored on these rows. {error}") from error


def compare(old_dev: TokenizedSet, old_model: Runner, dev: TokenizedSet, model: Runner) -> Comparison:
    """The two sets hold the same rows, each tokenized for its model."""
    task, old_task, everything = supervised_task(model), supervised_task(old_model), np.arange(len(dev.rows))
    special = task.evaluator.comparing_evaluator or old_task.evaluator.comparing_evaluator
    evaluator, old_evaluator = (special(either) if special else either.evaluator for either in (task, old_task))
    old, new = old_evaluator.evaluate(*old_dev.outcome(old_model)), evaluator.evaluate(*dev.outcome(model))
    before, after = old.rescore(everything), new.rescore(everything)
    names = [name.removeprefix("eval_") for name in evaluator.metrics_to_compare]
    # A task with no main metric has only the network's loss, which is not kept for each row.
    names = [name for name in names if name in before and name in after] or [next(iter(after))]
    changed = _changed_rows(task, dev.rows, old, new)
    intervals = {name: paired_interval(name, old, new, len(dev.rows), len(changed)) for name in names}
    return Comparison([Difference(f"eval_{n}", before[n], after[n], intervals[n]) for n in names], changed)


def _changed_rows(task: Task, rows: Sequence[Row], old: Evaluation, new: Evaluation) -> list[Row]:
    changed = []
    for index, change in changes(old.row_results, new.row_results).items():
        row, before, after = rows[index], old.row_results[index], new.row_results[index]
        place = {"row": index + 1} | ({"id": row["id"]} if "id" in row else {})
        answers = {"gold": after.true, "old": before.predicted, "new": after.predicted}
        changed.append({"change": change} | place | row_texts(task, row, after) | answers)
    return sorted(changed, key=lambda row: row["change"] != "broken")


def changes(old: Sequence[RowResult], new: Sequence[RowResult]) -> dict[int, str]:
    """Returns "fixed" or "broken" for each row that only one model gets right, by the row's index.

    A predicted number is never exactly right, so there a row counts if its error moves by over the old mean error.
    """
    before, after = (np.array([result.error for result in results], float) for results in (old, new))
    if old and isinstance(old[0].predicted, float | dict):
        gains = np.where(np.abs(before - after) > before.mean(), before - after, 0)
    else:
        gains = np.sign(before) - np.sign(after)
    return {index: "fixed" if gains[index] > 0 else "broken" for index in np.flatnonzero(gains).tolist()}
