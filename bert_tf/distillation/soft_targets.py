"""How a teacher's answers become a student's targets, for each task that can be distilled.

A row's soft targets are an array [n, K] of the teacher's probabilities or numbers. n is the number of words for a
tagger, and otherwise 1. So they do not depend on either model's tokenizer. `vectors/` has an embedding model's.
"""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.distillation import augmenting
from bert_tf.distillation.augmenting import MASKED_WORD
from bert_tf.tasks import metrics
from bert_tf.tasks.base import Settings, Task
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.classification.whole_text import WholeTextTask
from bert_tf.tasks.classification.windows import rows_of
from bert_tf.tasks.examples import Arrays, Examples, Row, Splits, text_field
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.tasks.tagging import tag_words
from bert_tf.tasks.tagging.evaluator import word_decisions
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.base import BaseTokenizer
from bert_tf.training.choices import Choices

TaskT = TypeVar("TaskT", bound=SupervisedTask)
WholeTextT = TypeVar("WholeTextT", bound=WholeTextTask)


@dataclasses.dataclass(frozen=True)
class SoftTargets(abc.ABC, Generic[TaskT]):
    teacher: TaskT
    mixes_labels: ClassVar[bool] = True  # if not, a labelled row gives only its texts

    # Setting up the two models.

    def teacher_for(self, given: Settings, splits: Splits) -> TaskT:
        """Returns the teacher's task in a run with these options and rows."""
        return self.teacher

    def identity(self) -> list[Any]:
        """Returns what decides the teacher's answers, besides its weights and its length."""
        return []

    def own_student(self, teacher: Checkpoint, num_layers: int | None) -> Checkpoint | None:
        """Returns a student that is made from the teacher, if that is a better start than a small pretrained model."""
        return None

    @abc.abstractmethod
    def shared_settings(self) -> Settings:
        """Returns the settings that the student takes over from the teacher."""

    def fitted(self, student: Checkpoint, teacher: Checkpoint) -> tuple[Checkpoint, Settings]:
        """Returns the model to train, and its task's settings."""
        return student, self.shared_settings()

    def schedule(self, usual: Choices, is_mostly_augmented: bool, has_many_short_rows: bool) -> Choices:
        """Augmented copies regularize as dropout does, so the student can train harder. The factors are guesses."""
        if not is_mostly_augmented:
            return usual
        wider = 4 if has_many_short_rows else 1
        return {
            "learning_rate": float(f"{2 * math.sqrt(wider) * usual['learning_rate']:.2g}"),
            "train_batch_size": wider * usual["train_batch_size"],
            "num_train_epochs": min(20, 3 * usual["num_train_epochs"]),
            "dropout": 0.0,
        }

    # From rows to the student's examples.

    @abc.abstractmethod
    def inputs(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> list[Row]:
        """Returns the rows as both models will read them, without their labels."""

    def copies(self, rows: Sequence[Row], count: int, seed: int) -> list[list[Row]]:
        """Returns the augmented rows that `count` copies of each of these inputs give."""
        return augmenting.copies(rows, count, seed)

    def teacher_examples(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        return self.teacher.featurize(rows, tokenizer)

    @abc.abstractmethod
    def from_predictions(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> Any:
        """Returns the soft targets of all the rows, end to end."""

    def from_label(self, row: Row) -> np.ndarray:
        """Returns the row's true label in the form of soft targets. A class that `mixes_labels` must override it."""
        raise NotImplementedError

    @abc.abstractmethod
    def as_label(self, teachers: np.ndarray, mixed: np.ndarray) -> Row:
        """Returns a row's label fields, from the teacher's soft targets or from those mixed with a true label."""

    def as_truth(self, answer: Row) -> Row:
        """Returns the teacher's answer as a row's label fields, to score the student's agreement against."""
        return answer

    @abc.abstractmethod
    def student_examples(
        self, student: TaskT, rows: Sequence[Row], soft: np.ndarray, tokenizer: BaseTokenizer
    ) -> Examples:
        """Tokenizes rows for training, with their soft targets, which lie end to end in `soft`."""

    def mean_cosine(self, teachers: Arrays, students: Arrays) -> float | None:
        """Returns how well the two models' predictions agree, if they are vectors."""
        return None


class _ForWholeText(SoftTargets[WholeTextT]):
    _field = "targets"  # the task's loss takes soft targets in place of its usual ones
    _shared: tuple[str, ...] = ("labels", "columns", "long_text")

    def shared_settings(self) -> Settings:
        return {name: getattr(self.teacher, name) for name in self._shared}

    def inputs(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> list[Row]:
        fields = [("text",) if row.get("text_pair") is None else ("text", "text_pair") for row in rows]
        return [{name: text_field(row, name, n) for name in fields[n - 1]} for n, row in enumerate(rows, 1)]

    def from_predictions(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> Any:
        return [list(answer["scores"].values()) for answer in self.teacher.decode(examples, predictions, tokenizer)]

    def from_label(self, row: Row) -> np.ndarray:
        return self.teacher.targets([row]).reshape(1, -1)

    def student_examples(
        self, student: WholeTextT, rows: Sequence[Row], soft: np.ndarray, tokenizer: BaseTokenizer
    ) -> Examples:
        if student.windows:  # its tokenizer drops a masked word. A stopped run can resume only on the same examples
            examples = student.featurize_labelled(rows, tokenizer, training=True)
            soft = soft[rows_of(examples)]
        else:
            examples = student.featurize_labelled(rows, tokenizer.with_mask_marker(MASKED_WORD), training=True)
        is_one_number = self._field == "targets" and examples.fields["targets"].ndim == 1
        return examples.with_fields(**{self._field: soft[:, 0] if is_one_number else soft})


class _ForClassification(_ForWholeText[Classification]):
    _field = "soft_targets"
    _shared = ("labels", "none_label", "target_precision", "columns", "long_text")

    def as_truth(self, answer: Row) -> Row:
        return {"label": max(answer["scores"], key=answer["scores"].get)}  # also where the teacher gives no label

    def from_label(self, row: Row) -> np.ndarray:
        return super().from_label(row) == np.arange(len(self.teacher.labels))

    def as_label(self, teachers: np.ndarray, mixed: np.ndarray) -> Row:
        return {"label": self.teacher.labels[teachers[0].argmax()]}


class _ForMultiLabel(_ForWholeText[MultiLabel]):
    def as_label(self, teachers: np.ndarray, mixed: np.ndarray) -> Row:
        return {"label": [label for label, score in zip(self.teacher.labels, teachers[0], strict=True) if score > 0.5]}


class _ForRegression(_ForWholeText[Regression]):
    _shared = ("target_names", "activation", "binary_labels", "columns", "long_text")

    def from_predictions(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> Any:
        """A reranker teaches its probability, which can be mixed with a label of 0 or 1."""
        task = self.teacher.replace(activation="sigmoid") if self.teacher.binary_labels else self.teacher
        answers = task.decode(examples, predictions, tokenizer)
        return [list(answer["values"].values()) if "values" in answer else [answer["value"]] for answer in answers]

    def as_label(self, teachers: np.ndarray, mixed: np.ndarray) -> Row:
        """The student standardizes its targets by the rows' labels, so those must be the values that it trains on."""
        return {"label": mixed[0].tolist() if mixed.shape[1] > 1 else float(mixed[0, 0])}


class _ForTagging(SoftTargets[Tagging]):
    def shared_settings(self) -> Settings:
        return {"labels": self.teacher.labels, **dataclasses.asdict(self.teacher.splitter)}

    def inputs(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> list[Row]:
        """If the teacher splits written words, the text is kept too, since it shows where the spaces are."""
        return [
            {"words": sentence.words}
            | ({"text": sentence.text} if self.teacher.splitter.cuts_words else {})
            | ({} if sentence.document is None else {"document": sentence.document})
            for sentence in tag_words.sentences(rows, tokenizer, self.teacher.splitter)
        ]

    def teacher_examples(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        """Adds dummy tags, since a tagger returns its logits only for labelled examples."""
        tagged = [row | {"tags": self.teacher.labels[:1] * len(row["words"])} for row in rows]
        return self.teacher.featurize_labelled(tagged, tokenizer, training=True)

    def from_predictions(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> Any:
        return metrics.softmax(word_decisions(examples, predictions).logits)

    def from_label(self, row: Row) -> np.ndarray:
        return np.array(self.teacher.true_tags([row])[0])[:, None] == np.array(self.teacher.labels)

    def as_label(self, teachers: np.ndarray, mixed: np.ndarray) -> Row:
        return {"tags": [self.teacher.labels[index] for index in teachers.argmax(1)]}

    def student_examples(
        self, student: Tagging, rows: Sequence[Row], soft: np.ndarray, tokenizer: BaseTokenizer
    ) -> Examples:
        examples = student.featurize_labelled(rows, tokenizer.with_mask_marker(MASKED_WORD), training=True)
        by_token = np.zeros((len(examples.tokens["targets"]), len(student.labels)), np.float32)
        by_token[examples.tokens["targets"] > 0] = soft
        return examples.with_tokens(soft_targets=by_token)


FOR_HEADS: dict[type[Task], type[SoftTargets]] = {
    Classification: _ForClassification,
    MultiLabel: _ForMultiLabel,
    Regression: _ForRegression,
    Tagging: _ForTagging,
}
