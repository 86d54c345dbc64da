"""Settles --none_label and --target_precision for a new run, from its rows and its starting model."""

from collections.abc import Sequence

from bert_tf import InputError, log
from bert_tf.tasks.examples import Row
from bert_tf.tasks.supervised import TrainingSetup
from bert_tf.text.labels import find_label

NAMES = ("target_precision", "none_label")


def inherited(setup: TrainingSetup) -> TrainingSetup:
    """A model that goes on from one that may give no label, with some of the same classes, does so too."""
    stored = setup.checkpoint.settings
    kept = {name: stored[name] for name in NAMES if stored.get(name) and name not in setup.settings}
    if not kept or not any(find_label(label, stored["labels"]) for label in _written_labels(setup.rows)):
        return setup
    flags = " ".join(f"--{name}={value}" for name, value in kept.items())
    log.info(f"Keeping the starting model's {flags}. To answer every text, give --target_precision=0 --none_label=.")
    return setup.with_settings(**kept)


def with_none_class(setup: TrainingSetup) -> TrainingSetup:
    """Training rows of no class are trained as one more class, which --labels need not list."""
    if not (none := str(setup.settings.get("none_label") or "").strip()):
        return setup.with_settings(none_label=None)
    labels = tuple(map(str, setup.settings.get("labels") or ()))
    is_listed, has_rows = find_label(none, labels), _has_label(setup.rows, none)
    is_described = find_label(none, list(map(str, setup.descriptions)))
    if is_listed and not (setup.rows or is_described):
        raise InputError(
            f"--labels lists {none!r}, but nothing shows the model what belongs to no class. Give training rows with "
            "that label, or describe such texts in --label_descriptions, or take it out of --labels."
        )
    if not (has_rows or is_described or _has_label(setup.dev, none)):
        log.warning(f"No training or dev row has --none_label={none}. Check its spelling.")
    setup = setup.with_settings(none_label=none)
    return setup.with_settings(labels=(*labels, none)) if labels and has_rows and not is_listed else setup


def all_have_label(rows: Sequence[Row], label: str) -> bool:
    return all(find_label(written, [label]) for written in _written_labels(rows))


def _has_label(rows: Sequence[Row], label: str) -> bool:
    return any(find_label(written, [label]) for written in _written_labels(rows))


def _written_labels(rows: Sequence[Row]) -> set[str]:
    return {str(row.get("label")).strip() for row in rows}
