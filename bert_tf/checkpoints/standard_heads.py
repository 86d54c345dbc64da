"""The heads that transformers has classes for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bert_tf.checkpoints.weight_names import Weights

POOLING_HEADS = ("ForSequenceClassification", "ForMultipleChoice")
FINE_TUNING_HEADS = (*POOLING_HEADS, "ForTokenClassification", "ForQuestionAnswering")


class StandardHead(NamedTuple):
    kind: str  # the class name's suffix, as in "ForMaskedLM"
    labels: tuple[str, ...] = ()
    problem_type: str | None = None
    activation: str = ""  # for a cross-encoder's score, in sentence-transformers


NO_HEAD = StandardHead("Model")


def classifier_of(stored: Mapping[str, Any], weights: Weights) -> StandardHead | None:
    """Returns the head that the "classifier" weights belong to, by config.json. Three kinds of head use that name."""
    architecture = stored.get("architecture") or "ForSequenceClassification"
    kind = next((kind for kind in FINE_TUNING_HEADS if architecture.endswith(kind)), None)
    if not kind or "classifier.bias" not in weights:
        return None
    size, named = len(weights["classifier.bias"]), stored.get("labels") or []
    labels = tuple(named if len(named) == size else map(str, range(size)))
    if kind != "ForSequenceClassification":
        return StandardHead(kind, labels)
    problem = stored.get("problem_type") or "single_label_classification"
    if size == 1 and problem != "multi_label_classification":  # a single output cannot choose among classes
        return StandardHead(kind, labels, "regression")
    return StandardHead(kind, labels, problem)


def names_labels(stored: Mapping[str, Any]) -> bool:
    """Whether the labels are real names, and not transformers' default LABEL_0, LABEL_1..."""
    return any(label != f"LABEL_{i}" for i, label in enumerate(stored.get("labels") or []))
