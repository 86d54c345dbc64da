"""A student has its teacher's task, name and folder. Only its training differs: each row has a `lesson`.

A lesson is the teacher's probabilities or number, [n, K], for each of the row's n words, or with n = 1 for all of it.
So it does not depend on either model's tokenizer.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bert_tf import InputError
from bert_tf.distillation.augmenting import with_masks
from bert_tf.tasks import metrics
from bert_tf.tasks.base import Settings, SupervisedTask
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.examples import Arrays, Examples, Row, text_field
from bert_tf.tasks.tagging import tag_words
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.base import BaseTokenizer


@dataclasses.dataclass(frozen=True)
class Lesson:
    values: np.ndarray
    is_of_copy: bool = False

    def __repr__(self) -> str:
        return "the teacher's probabilities"  # for the log, which shows a row


class Student(SupervisedTask):
    """The static methods take the teacher's task. Those here suit one answer for a whole text."""

    is_taught = True

    @staticmethod
    def like(teacher: Any) -> Settings:
        """What the student must share with it."""
        return {"labels": teacher.labels, "columns": teacher.columns, "long_text": teacher.long_text}

    @staticmethod
    def questions(teacher: Any, rows: Sequence[Row], tokenizer: BaseTokenizer) -> list[Row]:
        """The rows as both models will read them, without their labels."""
        fields = [("text",) if row.get("text_pair") is None else ("text", "text_pair") for row in rows]
        return [{name: text_field(row, name, n) for name in fields[n - 1]} for n, row in enumerate(rows, 1)]

    @staticmethod
    def asked(teacher: Any, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        return teacher.featurize(rows, tokenizer)

    @staticmethod
    def lessons(
        teacher: Any, rows: Sequence[Row], asked: Examples, predictions: Arrays, tokenizer: BaseTokenizer
    ) -> Any:
        """Those of all the rows, end to end."""
        return [list(answer["scores"].values()) for answer in teacher.decode(asked, predictions, tokenizer)]

    @staticmethod
    def truth(teacher: Any, row: Row) -> np.ndarray:
        """The lesson that a row's own label gives."""
        return teacher.targets([row]).reshape(1, -1)

    @staticmethod
    @abc.abstractmethod
    def answer(teacher: Any, lesson: np.ndarray) -> Row:
        """As a row's label."""

    def made_up_share(self, rows: Sequence[Row]) -> float:
        return sum(row["lesson"].is_of_copy for row in rows) / len(rows)

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        if not training:
            return super().featurize_labelled(rows, tokenizer, training)
        examples = super().featurize_labelled(rows, with_masks(tokenizer), training)
        return self._with_lessons(examples, np.concatenate([row["lesson"].values for row in rows], dtype=np.float32))

    def _with_lessons(self, examples: Examples, lessons: np.ndarray) -> Examples:
        """They can stand in for the targets, unless those are a class's number."""
        return dataclasses.replace(examples, fields={"targets": lessons.reshape(examples.fields["targets"].shape)})


class ClassificationStudent(Student, Classification):
    network_class = "bert_tf.tasks.distillation.network:ClassificationStudentNetwork"

    @staticmethod
    def truth(teacher: Any, row: Row) -> np.ndarray:
        return teacher.targets([row])[:, None] == np.arange(len(teacher.labels))

    @staticmethod
    def answer(teacher: Any, lesson: np.ndarray) -> Row:
        return {"label": teacher.labels[lesson[0].argmax()]}

    def _with_lessons(self, examples: Examples, lessons: np.ndarray) -> Examples:
        return dataclasses.replace(examples, fields=examples.fields | {"lessons": lessons})


class MultiLabelStudent(Student, MultiLabel):
    @staticmethod
    def answer(teacher: Any, lesson: np.ndarray) -> Row:
        return {"label": [label for label, score in zip(teacher.labels, lesson[0], strict=True) if score > 0.5]}


class RegressionStudent(Student, Regression):
    @classmethod
    def from_rows(cls, rows: Sequence[Row], dev: Sequence[Row] = (), **settings: Any) -> Self:
        """The targets' scale is that of the lessons, in which true labels are mixed with the teacher's answers."""
        taught = [row | cls.answer(None, row["lesson"].values) for row in rows]
        return super().from_rows(taught, dev, **settings)

    @staticmethod
    def like(teacher: Any) -> Settings:
        shared = ("target_names", "activation", "binary_labels", "columns", "long_text")
        return {name: getattr(teacher, name) for name in shared}

    @staticmethod
    def lessons(
        teacher: Any, rows: Sequence[Row], asked: Examples, predictions: Arrays, tokenizer: BaseTokenizer
    ) -> Any:
        """A reranker teaches its probability, which can be mixed with a label of 0 or 1."""
        task = teacher.replace(activation="sigmoid") if teacher.binary_labels else teacher
        answers = task.decode(asked, predictions, tokenizer)
        return [list(answer["values"].values()) if "values" in answer else [answer["value"]] for answer in answers]

    @staticmethod
    def answer(teacher: Any, lesson: np.ndarray) -> Row:
        return {"label": lesson[0].tolist() if lesson.shape[1] > 1 else float(lesson[0, 0])}


class TaggingStudent(Student, Tagging):
    network_class = "bert_tf.tasks.distillation.network:TaggingStudentNetwork"

    @staticmethod
    def like(teacher: Any) -> Settings:
        return {"labels": teacher.labels, **dataclasses.asdict(teacher.splitter)}

    @staticmethod
    def questions(teacher: Any, rows: Sequence[Row], tokenizer: BaseTokenizer) -> list[Row]:
        """Where words may be parts of a written one, the text shows which."""
        return [
            {"words": own.words}
            | ({"text": own.text} if teacher.splitter.cuts_words else {})
            | ({} if own.document is None else {"document": own.document})
            for own in tag_words.sentences(rows, tokenizer, teacher.splitter)
        ]

    @staticmethod
    def asked(teacher: Any, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        """With stand-in tags, since a tagger gives its logits only to be judged."""
        return teacher.featurize_labelled(_with_any_tags(teacher, rows), tokenizer, training=True)

    @staticmethod
    def lessons(
        teacher: Any, rows: Sequence[Row], asked: Examples, predictions: Arrays, tokenizer: BaseTokenizer
    ) -> Any:
        return metrics.softmax(teacher.judge(_with_any_tags(teacher, rows), asked, predictions).decisions.logits)

    @staticmethod
    def truth(teacher: Any, row: Row) -> np.ndarray:
        return np.array(teacher.true_tags([row])[0])[:, None] == np.array(teacher.labels)

    @staticmethod
    def answer(teacher: Any, lesson: np.ndarray) -> Row:
        return {"tags": [teacher.labels[index] for index in lesson.argmax(1)]}

    def _with_lessons(self, examples: Examples, lessons: np.ndarray) -> Examples:
        by_token = np.zeros((len(examples.tokens["targets"]), len(self.labels)), np.float32)
        by_token[examples.tokens["targets"] > 0] = lessons
        return dataclasses.replace(examples, tokens=examples.tokens | {"lessons": by_token})


def _with_any_tags(teacher: Any, rows: Sequence[Row]) -> list[Row]:
    return [row | {"tags": teacher.labels[:1] * len(row["words"])} for row in rows]


def student_for(task_name: str, teacher_name: str) -> type[Student]:
    for kind in (ClassificationStudent, MultiLabelStudent, RegressionStudent, TaggingStudent):
        if kind.name == task_name:
            return kind
    raise InputError(
        f"A teacher must give classes, several labels, a number or tags, but the task of {teacher_name} is "
        f"{task_name}. Name a model that was fine-tuned with `classify` or `tag`, or one like it."
    )
