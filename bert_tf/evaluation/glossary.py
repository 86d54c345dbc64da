"""Explains the lines of eval_results.txt in plain words, for the report. A task's evaluator explains its own."""

from collections.abc import Mapping
from typing import NamedTuple

_MEANINGS = {
    "accuracy": "The share of rows that the model gets right.",
    "f1": "The harmonic mean of precision and recall, which is high only if both are.",
    "macro_f1": "The mean of the classes' F1, so a rare class counts as much as a common one.",
    "matthews": "The correlation of predicted and true classes. 1 is perfect, and any guessing scores 0.",
    "average_precision": "How well the scores rank the true matches above the other rows. 1 is perfect.",
    "calibration_error": "How far confidence is from accuracy, on average. Lower is better.",
    "loss": "What training minimizes. Lower is better, and it compares only models of the same task and data.",
    "coverage": "The share of rows that the model answers. It gives no answer to the others.",
    "precision": "The share of the model's answers that are right, leaving out the rows that it does not answer.",
    "none_rejected": "Of the rows that belong to no class, the share that the model rightly does not answer.",
    "target_precision": "The precision that the model's thresholds were chosen to reach.",
    "min_confidence": "The model gives no answer if its confidence is below this.",
    "min_similarity": "The model gives no answer if a text is less similar than this to what it was trained on.",
    "rows_fixed": "The number of rows that the old model, given as --baseline, gets wrong and this one gets right.",
    "rows_broken": "The number of rows that the old model gets right and this one gets wrong.",
    "is_worse": "1 means that this model is worse than the old one by more than noise.",
    "global_step": "The number of updates that the model was trained for.",
    "held_out": "0 means that the model may have been trained on these rows.",
}
# Lines that qualify a score, by the end of their names. The report shows them with that score.
_QUALIFIERS = ("_low", "_high", "_baseline", "_before", "_old")
_SECOND_SET = "_mismatched"


class Entry(NamedTuple):
    name: str  # as in eval_results.txt
    value: float
    meaning: str  # empty if the name is not known
    qualifiers: dict[str, float]  # by name: low, high, baseline, before or old


def entries(results: Mapping[str, float], main_metric: str, task_meanings: Mapping[str, str]) -> list[Entry]:
    """Returns the main metric, the other dev scores, the test scores and then the settings."""
    meanings, found = _MEANINGS | dict(task_meanings), {}
    folded = {"loss"} if "eval_loss" in results else set()  # which the original writes under both names
    for name, value in results.items():
        stem = name.removesuffix(_SECOND_SET)
        ending = name.removeprefix(stem)
        qualifiers = {end[1:]: line for end in _QUALIFIERS if (line := stem + end + ending) in results}
        folded |= set(qualifiers.values())
        meaning = meanings.get(stem.partition("_")[2] if stem.startswith(("eval_", "test_")) else stem, "")
        if name.endswith("_difference"):
            meaning = "This model's score minus the old model's, on the same rows."
        if meaning and (ending or name.startswith("test_")):
            meaning += (
                f" This is on the {'mismatched ' * bool(ending)}{'test' if name.startswith('test_') else 'dev'} rows."
            )
        found[name] = Entry(name, value, meaning, {role: results[line] for role, line in qualifiers.items()})

    def place(name: str) -> tuple:
        return name != main_metric, not name.startswith("eval_"), not name.startswith("test_"), name

    return [found[name] for name in sorted(found.keys() - folded, key=place)]
