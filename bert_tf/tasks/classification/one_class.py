"""What tasks share that give each row one of several classes, whatever their heads read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.tasks import metrics
from bert_tf.tasks.base import Settings
from bert_tf.tasks.classification.labels import class_settings, indices, label_text
from bert_tf.tasks.examples import Arrays, Examples, Row


def settings_from(rows: Sequence[Row], given: Settings) -> dict[str, Any]:
    return {**given, **class_settings(_named(rows), given, lambda count, classes: len(rows) / (classes * count))}


def _named(rows: Sequence[Row]) -> list[list[str]]:
    return [[label_text(row.get("label"), number)] for number, row in enumerate(rows, 1)]


def targets(rows: Sequence[Row], labels: Sequence[str]) -> np.ndarray:
    return np.array(indices(_named(rows), labels), np.int32).reshape(-1)


def answers(logits: np.ndarray, labels: Sequence[str]) -> list[Row]:
    scores = metrics.softmax(logits)
    return [
        {"label": labels[best], "scores": dict(zip(labels, row, strict=True))}
        for best, row in zip(scores.argmax(1), scores.tolist(), strict=True)
    ]


def confusion(examples: Examples, readout: Arrays) -> np.ndarray:
    return metrics.confusion(examples.fields["targets"], readout["logits"].argmax(1), readout["logits"].shape[1])


def reports(counts: np.ndarray, labels: Sequence[str]) -> dict[str, str | bytes]:
    from bert_tf import pictures  # here, since Matplotlib takes a second to load

    return {
        "class_report.txt": metrics.report(labels, *metrics.class_counts(counts)),
        "confusion_matrix.png": pictures.confusion_matrix(counts, labels),
    }
