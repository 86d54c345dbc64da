"""The task of giving a teacher's vector for each text (Reimers and Gurevych 2020). It is stored as `Retrieval` is.

A row is a `text`, the `prompt` that it is read with, and the teacher's `vector`. An example's one field is:

    teacher_vectors   [R, S, D]
"""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.tasks.evaluator import Evaluator, Metrics
from bert_tf.tasks.examples import Arrays, Examples, Row, text_field
from bert_tf.tasks.retrieval.task import Retrieval
from bert_tf.tasks.supervised import SupervisedTask, TrainingSetup
from bert_tf.text.base import BaseTokenizer

FIELD, AGREEMENT = "teacher_vectors", "agreement"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Vector:
    """Keeps a row short in the log."""

    values: np.ndarray

    def __repr__(self) -> str:
        return f"{len(self.values)} numbers"


class VectorMatching(Retrieval):
    """It is scored by `AGREEMENT` on rows that have a vector. Other rows are scored as for any embedding model."""

    network_class = "bert_tf.distillation.vectors.network:VectorMatchingNetwork"

    freezes_words: bool = False  # whether training leaves the word table as it is

    @property
    def evaluator(self) -> Evaluator:
        return _AgreementEvaluator(self) if self.scored_by == AGREEMENT else super().evaluator

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name != "freezes_words"}

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        return cls(**setup.settings).replace(rotate=False)  # its vectors must stay the teacher's

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        return {}

    def keeps_heads(self, checkpoint: Checkpoint) -> bool:
        """Whether the checkpoint has these very Dense layers, on the same pooling."""
        stored = checkpoint.settings
        layers = (tuple(stored.get(name, ())) for name in ("dense_sizes", "dense_activations"))
        return (stored.get("pooling"), *layers) == (self.pooling, self.dense_sizes, self.dense_activations)

    def labels_in(self, rows: Sequence[Row]) -> list[list[str]]:
        return SupervisedTask.labels_in(self, rows)

    def group_keys(self, rows: Sequence[Row]) -> Sequence[Hashable]:
        return SupervisedTask.group_keys(self, rows)

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        numbered = enumerate(rows, first_number)
        texts = [{"text": row.get("prompt", self.prompt) + text_field(row, "text", n)} for n, row in numbered]
        return Retrieval.featurize(self.replace(prompt=""), texts, tokenizer, first_number)

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        if not isinstance(rows[0].get("vector"), Vector):
            return super().featurize_labelled(rows, tokenizer, training)
        return self.featurize(rows, tokenizer).with_fields(**{FIELD: np.stack([row["vector"].values for row in rows])})

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        if FIELD not in examples.fields:
            return super().decode(examples, predictions, tokenizer)
        return [{"cosine": cosine} for cosine in cosines(examples.fields[FIELD], predictions["embedding"]).tolist()]


class _AgreementEvaluator(Evaluator):
    main_metric = "eval_cosine"
    has_new_head = False

    @property
    def meanings(self) -> dict[str, str]:
        return {"cosine": "The mean cosine between the student's vector of a text and the teacher's. 1 is the best."}

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Metrics:
        return {"cosine": float(cosines(examples.fields[FIELD], predictions["embedding"]).mean())}


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[N, D] and [N, D] -> [N]."""
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.einsum("nd,nd->n", first, second) / np.maximum(lengths, 1e-12)
