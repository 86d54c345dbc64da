"""Names the model and the data that a report is about, from the running command or Python call."""

import re
from pathlib import PurePath

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.evaluation.report import Subject
from bert_tf.training import provenance
from bert_tf.training.run_folder import RunFolder

# The flags and keywords that may name the scored rows, or the rows that those were held out of.
_SCORED = ("dev_file", "predict_file", "dev", "input_file", "data_dir")
_TRAINING = ("train_file", "train", "data_dir", "unlabelled_file")


def of(checkpoint: Checkpoint, trained_in: RunFolder | None = None, is_held_out: bool = False) -> Subject:
    """`checkpoint` is the scored model or, if that was `trained_in` a run, the one that the run began with."""
    command = provenance.entry(checkpoint, first_step=0)
    model, inputs = _short_name(command["starting_model"] or checkpoint.name), command["inputs"]
    if trained_in:
        model = f"{_short_name(files.real(trained_in.path))}, trained from {model}"
    if not is_held_out and (data := _named(inputs, _SCORED)):
        return Subject(model, data)
    # A command with no dev file has held its rows out. A Python call may have been given them in memory.
    if (is_held_out or "train" not in inputs) and (data := _named(inputs, _TRAINING)):
        return Subject(model, f"a held-out part of {data}")
    return Subject(model, "rows that were given without a file name")


def _named(inputs: dict[str, str], roles: tuple[str, ...]) -> str:
    return next((", ".join(map(_short_name, inputs[role].split(","))) for role in roles if role in inputs), "")


def _short_name(path: str) -> str:
    """Keeps a path's last two parts, since a report is often handed on. A hub name's commit is shortened too."""
    return re.sub(r"(@[0-9a-f]{7})[0-9a-f]{33}$", r"\1", str(PurePath(*PurePath(path).parts[-2:])))
