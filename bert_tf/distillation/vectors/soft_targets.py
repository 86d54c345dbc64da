"""An embedding model as a teacher. A text's soft targets are its vector, [1, D]."""

import dataclasses
import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints import shallower
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import POOLER
from bert_tf.distillation import augmenting
from bert_tf.distillation.soft_targets import SoftTargets
from bert_tf.distillation.vectors.task import AGREEMENT, FIELD, Vector, VectorMatching, cosines
from bert_tf.tasks.base import Settings
from bert_tf.tasks.examples import Arrays, Examples, Row, Splits
from bert_tf.tasks.retrieval import prompts
from bert_tf.tasks.retrieval.rows import are_pairs, are_symmetric, groups_of
from bert_tf.tasks.retrieval.task import Retrieval, scoring_of
from bert_tf.text.base import BaseTokenizer
from bert_tf.training.choices import Choices

_PROMPTS = ("query_prompt", "document_prompt")
_RATE_FACTOR = 2  # times the rate for fine-tuning. A guess


class ForVectors(SoftTargets[VectorMatching]):
    mixes_labels = False

    @classmethod
    def of(cls, teacher: Retrieval) -> "ForVectors":
        teacher.with_pooling(None)  # which refuses a model whose vectors we cannot compute
        return cls(VectorMatching(**dataclasses.asdict(teacher)))

    def teacher_for(self, given: Settings, splits: Splits) -> VectorMatching:
        if refused := given.keys() - {"max_seq_length", *_PROMPTS}:
            raise InputError(f"A student learns its teacher's vectors as they are, so drop --{min(refused)}.")
        if splits.test and not splits.dev:
            raise InputError("Without --dev_file, only agreement is scored. Add one, or use `evaluate` on the student.")
        task = self.teacher.with_options({name: given[name] for name in _PROMPTS if name in given})
        return task.replace(scored_by=scoring_of(splits.dev[""]) if splits.dev else AGREEMENT)

    def identity(self) -> list[Any]:
        """Two models may have the same weights, and make other vectors of them."""
        names = ("pooling", "dense_sizes", "dimensions", "normalize", "normalize_uncut", "lower_case")
        return [getattr(self.teacher, name) for name in names]

    def own_student(self, teacher: Checkpoint, num_layers: int | None) -> Checkpoint:
        layers = teacher.require_config().num_hidden_layers
        blocks = shallower.evenly_spaced(teacher, num_layers or max(1, layers // 2))
        log.info(
            f"The student starts from the teacher's blocks {', '.join(map(str, blocks))} of {layers}, counted from 0. "
            "--num_layers chooses how many, and --init_checkpoint names another model."
        )
        return shallower.with_blocks(teacher, blocks)

    def shared_settings(self) -> Settings:
        return {name: value for name, value in dataclasses.asdict(self.teacher).items() if name != "max_seq_length"}

    def fitted(self, student: Checkpoint, teacher: Checkpoint) -> tuple[Checkpoint, Settings]:
        """Adds a linear layer, unless the student has the teacher's width and Dense layers."""
        task, theirs, ours = self.teacher, teacher.require_config(), student.require_config()
        task.size(ours)  # which refuses a pooling that the student cannot have
        size = task.replace(dimensions=0).size(theirs)
        if not (task.keeps_heads(student) if task.dense_sizes else task.pooled_size(ours) == size):
            log.info(f"A linear layer turns the student's {task.pooled_size(ours)} numbers into the teacher's {size}.")
            task = task.replace(dense_sizes=(size,), dense_activations=("identity",))
        if not task.keeps_heads(student):
            student = dataclasses.replace(student, optional_heads={})
        # The teacher's own word table is right already, also for the words that the text lacks.
        task = task.replace(has_pooler=POOLER in student.weights, freezes_words=student.name == teacher.name)
        return student, ForVectors(task).shared_settings()

    def inputs(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> list[Row]:
        """A pair's texts get the prompts of their roles. Other texts are shared out among all the teacher's prompts."""
        if are_pairs(rows):
            first, other = (side.prompt for side in prompts.sides(self.teacher, are_symmetric(rows)))
            return [{"text": t, "prompt": other if i else first} for g in groups_of(rows) for i, t in enumerate(g)]
        return [self._with_any_prompt(text) for text, *_ in groups_of(rows)]

    @functools.cached_property
    def _prompts(self) -> list[str]:
        roles = (side.prompt for side in prompts.sides(self.teacher, symmetric=False))
        return list(dict.fromkeys([self.teacher.prompt, *roles, *self.teacher.prompts]))

    def _with_any_prompt(self, text: str) -> Row:
        return {"text": text, "prompt": self._prompts[zlib.crc32(text.encode(errors="replace")) % len(self._prompts)]}

    def copies(self, rows: Sequence[Row], count: int, seed: int) -> list[list[Row]]:
        """A piece stands for a query as much as for a document, so it gets any of the prompts."""
        pieces = augmenting.pieces([row["text"] for row in rows], count, seed)
        return [list(map(self._with_any_prompt, own)) for own in pieces]

    def schedule(self, usual: Choices, is_mostly_augmented: bool, has_many_short_rows: bool) -> Choices:
        """A vector is too exact a target to memorize, so dropout would only add noise."""
        return usual | {"learning_rate": float(f"{_RATE_FACTOR * usual['learning_rate']:.2g}"), "dropout": 0.0}

    def from_predictions(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> Any:
        return predictions["embedding"]

    def as_label(self, teachers: np.ndarray, mixed: np.ndarray) -> Row:
        return {"vector": Vector(teachers[0])}

    def student_examples(
        self, student: VectorMatching, rows: Sequence[Row], soft: np.ndarray, tokenizer: BaseTokenizer
    ) -> Examples:
        return student.featurize(rows, tokenizer).with_fields(**{FIELD: soft})

    def mean_cosine(self, teachers: Arrays, students: Arrays) -> float:
        return float(cosines(teachers["embedding"], students["embedding"]).mean())
