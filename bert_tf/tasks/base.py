"""What every task offers, in NumPy. It turns rows into examples, and the network's predictions into answers.

A row is a dictionary of the user's data, and an example is a tokenized input. `predictions` are the network's raw
outputs, such as logits. An answer is what `predict` returns for one row, in any task.
"""

import abc
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from bert_tf import InputError
from bert_tf.checkpoints import schema
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.model_folder import SETTINGS
from bert_tf.checkpoints.standard_heads import StandardHead, classifier_of
from bert_tf.modeling.config import BertConfig
from bert_tf.options import Options, option
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.text.base import BaseTokenizer

Settings = Mapping[str, Any]  # a task's fields by name: its options, and what the data or the model decided
TaskT = TypeVar("TaskT", bound="Task")
_SUFFIXES = ("windows", "dense", "prompt", "cuts", "abstains", "dimensions", "layer_norm", "modules", "vectors")


class RowFormat(NamedTuple):
    """What a task's rows look like. The readers of files and the server go by it."""

    fields: tuple[str, ...] = ("text",)  # the model's input
    may_pair: bool = False  # a text_pair is read too, if the row has one
    columns: tuple[str, ...] = ()  # the table columns that training read, which prediction looks for first
    label_fields: tuple[str, ...] = ("label",)  # a labelled row has one of these; a table's label goes into the first
    example: Row | None = None  # a typical row, if plain sentences in `fields` would not make one
    can_predict: bool = True  # False for a model that only gives embeddings
    # How many sequences a row expands to, so that a server can refuse an oversized request before tokenizing it.
    count_sequences: Callable[[Row], int] = lambda row: 1

    @property
    def sample(self) -> Row | None:
        """A row for a server to warm up with and to show. An optional field is None."""
        texts = dict(zip(self.fields, ("The film was wonderful.", "I liked the film."), strict=False))
        return (self.example or texts | ({"text_pair": None} if self.may_pair else {})) if self.can_predict else None


def length_option(default: int, at_least: int = 4) -> Any:
    help_text = "The most tokens in an example. For a trained model, the default is the length that it was trained at."
    return option(default, help_text, at_least=at_least)


class Task(Options, abc.ABC):
    """A task holds no weights. It is a frozen dataclass, whose fields are the settings that a model folder stores.

    A field made by `option` has a flag, and one made by `setting` has none. `fixed_for` says when the value can no
    longer change. "model": once the model is trained. "run" (the default): when a run resumes. None: never.
    """

    name: ClassVar[str]
    # Imported lazily, from "module:Class": the network would load Keras, and the reader would be a circular import.
    network_class: ClassVar[str]
    reader_class: ClassVar[str] = "bert_tf.data.datasets.readers:TableReader"

    max_seq_length: int = length_option(128)

    # From rows to answers.

    @property
    def row_format(self) -> RowFormat:
        return RowFormat()

    @abc.abstractmethod
    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        """Tokenizes rows. They may be one chunk of a file, so error messages number them from `first_number`."""

    @abc.abstractmethod
    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        """Returns an answer for each row that `examples` came from. Each array of `predictions` is [examples, ...]."""

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        """Converts an exported model's outputs into the `predictions` that `decode` takes."""
        return outputs

    @property
    def relevance(self) -> Callable[[Row], float] | None:
        """If the model can rerank: a function from its answer for a query and a document to a score from 0 to 1."""
        return None

    # Saving and loading.

    @property
    def standard_head(self) -> StandardHead | None:
        """The transformers head that gives the same answers. Without one, the heads are saved in a separate file."""
        return None

    def settings(self) -> dict[str, Any]:
        """Returns what bert_tf.json stores of the task."""
        return {"task": self.name} | {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def stored_files(self) -> dict[str, str]:
        """Returns the text of any other files that the model folder needs, by name."""
        return {}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self | None:
        """Returns the task that a stored model was trained for, or None if that is another task.

        Override it to recognize the task's head in a model that another library trained, which has no bert_tf.json.
        """
        return from_settings(cls, checkpoint.settings) if task_name(checkpoint.settings) == cls.name else None

    def keeps_heads(self, checkpoint: Checkpoint) -> bool:
        """Whether training reuses the checkpoint's heads. It does not if they are for another task or other labels."""
        return True

    # Changing settings.

    def with_options(
        self, given: Settings, labelled: Sequence[Row] | None = None, stored: Mapping[str, Any] = {}
    ) -> Self:
        """Returns a trained model's task with the options that the user gave, to predict or to score `labelled` rows.

        `stored` is the checkpoint's settings.
        """
        if unknown := given.keys() - self.options().keys():
            raise InputError(f"{unknown.pop()} does not apply to this model's task, {self.name}. Drop it.")
        return self.replace(**given)

    def replace(self, **settings: Any) -> Self:
        return dataclasses.replace(self, **settings)


def task_name(stored: Settings) -> str | None:
    """Returns the task's name in stored settings, or None for a model that another library trained.

    It strips a suffix such as "+windows", which is stored so that older releases reject a model they cannot run.
    """
    return re.sub(rf"(\+({'|'.join(_SUFFIXES)}))+$", "", str(stored["task"])) if "task" in stored else None


def from_settings(task_class: type[TaskT], stored: Settings) -> TaskT:
    """Builds a task from JSON. A field that is missing or null gets its default, and other keys are ignored."""
    types = {field.name: field.type for field in dataclasses.fields(task_class) if field.name in stored}
    values = schema.checked({name: stored[name] for name in types}, types, SETTINGS)
    fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}
    return task_class(**fields)


def external_length(checkpoint: Checkpoint) -> int:
    """Returns the max_seq_length of a model that another library trained."""
    return int(checkpoint.settings.get("max_seq_length", checkpoint.require_config().max_position_embeddings))


def has_external_weight(checkpoint: Checkpoint, name: str) -> bool:
    """Whether another library trained the model, and it has this weight."""
    return "task" not in checkpoint.settings and name in checkpoint.weights


def from_imported_head(task_class: type[TaskT], checkpoint: Checkpoint, wanted: StandardHead) -> TaskT | None:
    """Builds the task, if another library trained the model with a classifier of the wanted kind and problem type."""
    head = None if "task" in checkpoint.settings else classifier_of(checkpoint.settings, checkpoint.weights)
    if head is None or (head.kind, head.problem_type) != (wanted.kind, wanted.problem_type):
        return None
    settings = {"labels": head.labels, "max_seq_length": external_length(checkpoint)}
    return from_settings(task_class, checkpoint.settings | settings)


def check_length(task: Task, config: BertConfig) -> None:
    if task.max_seq_length > config.max_position_embeddings:
        raise InputError(
            f"max_seq_length is {task.max_seq_length}, but the model has only {config.max_position_embeddings} "
            "positions. Use a shorter length, or a model with a larger max_position_embeddings."
        )
