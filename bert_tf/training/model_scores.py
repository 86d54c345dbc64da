"""Puts a run's scores into its model's folder and card. They are known only after the model is saved."""

import math
from collections.abc import Sequence

from bert_tf import files
from bert_tf.checkpoints import model_folder
from bert_tf.tasks.base import Task
from bert_tf.tasks.usage import usage_of
from bert_tf.training.run_folder import RunFolder

_MAY_HAVE_SEEN = (
    "The model that this run started from may have been trained on these rows, so the scores may be too high."
)
_NOT_TRUE_LABELS = "Where no labelled rows were given, a score measures agreement with another model, and not accuracy."


def record(run: RunFolder, task: Task, caveats: Sequence[str] = (), has_true_labels: bool = True) -> None:
    """Copies the scores from eval_results.txt. The `caveats` will be published, so they must name no file."""
    results, stored = run.eval_results(), model_folder.read_settings(files.join(run.model_path, model_folder.SETTINGS))
    scores = {name: value for name, value in results.items() if name.startswith(("eval_", "test_"))}
    # Pretraining names its scores as the original does, with no prefix.
    scores = scores or {f"eval_{name}": value for name, value in results.items() if name not in stored}
    # A threshold that the user gave holds for this run's scores, but not for the saved model.
    is_as_saved = all(math.isclose(results[name], stored[name] or 0, abs_tol=1e-6) for name in results.keys() & stored)
    if scores and is_as_saved:
        caveats = [
            *caveats,
            *[_MAY_HAVE_SEEN] * (results.get("held_out") == 0),
            *[_NOT_TRUE_LABELS] * (not has_true_labels),
        ]
        scores = {name: value for name, value in scores.items() if math.isfinite(value)}
        model_folder.add_scores(run.model_path, usage_of(task), scores, caveats)
