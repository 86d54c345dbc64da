"""The half of a task that needs only NumPy: from rows to examples, and from outputs to answers and scores."""

import abc
import dataclasses
import operator
import pkgutil
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints import schema
from bert_tf.checkpoints.model_folder import SETTINGS
from bert_tf.checkpoints.standard_heads import StandardHead, classifier_of, names_labels
from bert_tf.modeling.config import BertConfig, Layer, parse_layers
from bert_tf.options import Options, option
from bert_tf.tasks.evaluator import Evaluation
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.text.base import BaseTokenizer

if TYPE_CHECKING:
    from bert_tf.checkpoints.checkpoint import Checkpoint
    from bert_tf.modeling.encoder import Encoder
    from bert_tf.tasks.network import Network
    from bert_tf.tasks.wrapper import Wrapper

Settings = Mapping[str, Any]  # a task's fields by name: its options, and what the data or the model decided
ANSWER_FIELDS = {"label", "labels", "value", "values", "tags", "answers", "answer"}
LAYERS_HELP = "0 is the first block, -1 the last, and embeddings what goes into the first."


class RowFormat(NamedTuple):
    """What a row needs, for the readers of files."""

    fields: tuple[str, ...] = ("text",)
    kind: str = "texts"  # or words, choices or entities, which have readers of their own
    may_pair: bool = False  # a text_pair is read where there is one
    columns: tuple[str, ...] = ()  # of a table, to look for first
    label_fields: tuple[str, ...] = ("label",)  # a labelled row has one of these; a table's label goes into the first


def task_name(stored: Settings) -> str:
    """What an earlier release must not overlook adds its own name, as in "classification+windows"."""
    return re.sub(r"\+(windows|dense|prompt|cuts)$", "", str(stored["task"]))


def length_option(default: int, at_least: int = 4) -> Any:
    return option(default, "Tokens in an example. A trained model keeps its own by default.", at_least=at_least)


class Task(Options, abc.ABC):
    """Holds no weights. Its fields are the settings that a model folder stores."""

    name: ClassVar[str]
    network_class: ClassVar[str]  # the other half, as "module:Class", since importing it loads Keras
    reader_class: ClassVar[str] = "bert_tf.data.datasets.readers:TableReader"
    head_kind: ClassVar[str | None] = None  # if transformers has the same head; see `StandardHead`
    problem_type: ClassVar[str | None] = None
    wrappers: ClassVar[tuple[type["Wrapper"], ...]] = ()  # the papers' extras that may be put around it

    max_seq_length: int = length_option(128)

    # From rows to answers.

    @property
    def row_format(self) -> RowFormat:
        return RowFormat()

    @abc.abstractmethod
    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        """Errors count the rows from `first_number`, since these may be one chunk of the user's."""

    @abc.abstractmethod
    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        """An answer for each of the rows that `examples` came from. `predictions` is the network's, [N, ...]."""

    @property
    def answer_size(self) -> int:
        """How many numbers an answer has, if that is the same for every row."""
        return 1

    @property
    def main_metric(self) -> str:
        """The metric, as evaluation reports it, that picks the best model unless the user names another."""
        return "eval_loss"

    def rows_per_example(self, examples: Examples) -> int:
        """The most rows of `max_seq_length` that one of them is run as. A step takes that many times fewer."""
        return 1

    # For a server.

    @property
    def sample(self) -> Row | None:
        """A row to warm up with and to show, with None for an optional field. None if it gives no answers."""
        texts = zip(self.row_format.fields, ("The film was wonderful.", "I liked the film."), strict=False)
        return dict(texts) | ({"text_pair": None} if self.row_format.may_pair else {})

    def count_sequences(self, row: Row) -> int:
        """How many times over the row's text is run, so that it can be refused before it is tokenized."""
        return 1

    @property
    def relevance(self) -> Callable[[Row], float] | None:
        """From its answer for a query and a document, how well they match. None if it cannot tell."""
        return None

    # The network.

    @property
    def uses_pooler(self) -> bool:
        return False

    def network(self, encoder: "Encoder") -> "Network":
        return pkgutil.resolve_name(self.network_class)(self, encoder)

    @property
    def weight_scales(self) -> Mapping[str, float | tuple[float, ...]]:
        """By name, the weights that are in other units than 1. The optimizer moves them in proportion.

        A tuple has a scale for each of a layer's outputs.
        """
        return {}

    def check_fits(self, config: BertConfig) -> None:
        if self.max_seq_length > config.max_position_embeddings:
            raise InputError(
                f"max_seq_length is {self.max_seq_length}, but the model has only {config.max_position_embeddings} "
                "positions. Use a shorter length, or a model with a larger max_position_embeddings."
            )

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        """The network's, from what an export gives for these examples: a row for each of their `sequences`."""
        return outputs

    # In a model folder.

    def settings(self) -> dict[str, Any]:
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {"task": self.name, **own, **{wrapper.setting: None for wrapper in self.wrappers}}

    @classmethod
    def from_settings(cls, stored: Settings) -> Self:
        form = {field.name: field.type for field in dataclasses.fields(cls)}
        own = schema.checked({name: stored[name] for name in form if name in stored}, form, SETTINGS)
        fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in own.items()}
        return cls(**fields)

    def stored_files(self) -> dict[str, str]:
        return {}

    def replace(self, **settings: Any) -> Self:
        return dataclasses.replace(self, **settings)

    def prediction_settings(self, given: Settings) -> Settings:
        """What changes when a user gives these options with a trained model."""
        if unknown := given.keys() - self.options().keys():
            raise InputError(f"{unknown.pop()} does not apply to this model's task, {self.name}. Drop it.")
        return given

    @property
    def standard_head(self) -> StandardHead | None:
        """None if no class of transformers runs these heads rightly. They are then stored apart."""
        return StandardHead(self.head_kind) if self.head_kind else None

    @classmethod
    def recognize(cls, stored: Settings, weights: Arrays, max_length: int) -> Self | None:
        """The task, if a model from elsewhere has this task's head. `stored` is what its config.json says."""
        head = classifier_of(stored, weights)
        if head is None or (head.kind, head.problem_type) != (cls.head_kind, cls.problem_type):
            return None
        return cls.from_settings({**stored, "labels": head.labels, "max_seq_length": max_length})

    def keeps_heads(self, stored: Settings, weights: Arrays) -> bool:
        """False if a stored model's heads were trained to answer another question, and so must start afresh."""
        return True


class SupervisedTask(Task):
    """Fine-tuned on a user's labelled rows. `registry` calls the first three; `fine_tuning` the rest."""

    head_settings: ClassVar[tuple[str, ...]] = ()  # besides `layers` and `mix_layers`, those that a head is trained for
    output_layer: ClassVar[str] = "classifier"  # the network's linear layer that gives the logits
    link: ClassVar[str | None] = None  # softmax, sigmoid or identity, if a linear probe on a row's vector can answer
    is_taught: ClassVar[bool] = False  # its targets are a model's answers, which no probe need check
    answers_untrained: ClassVar[bool] = False  # it has no head, so the model is scored before training too
    example_name: ClassVar[str] = "windows"  # for the log, where the rows give another number of examples

    freeze_encoder: bool = option(False, "Train only the head, and the pooler if it reads that.", fixed_for="model")
    layers: tuple[Layer, ...] = option(
        (), f"Feed the head from these layers, concatenated. {LAYERS_HELP}", fixed_for="model", parse=parse_layers
    )
    mix_layers: bool = option(False, "Feed the head a learned weighted sum of --layers, or of all.", fixed_for="model")
    # What calibration has divided the output layer by.
    temperature: float = dataclasses.field(default=1.0, metadata={"fixed_for": None})

    @classmethod
    def from_rows(cls, rows: Sequence[Row], dev: Sequence[Row] = (), **settings: Any) -> Self:
        """A new task: the one that these training rows call for."""
        return cls(**settings)

    @classmethod
    def for_checkpoint(cls, start: "Checkpoint", rows: Sequence[Row], given: Settings) -> type["SupervisedTask"]:
        """The task to train in place of this one, if another would go on with the model's trained head."""
        return cls

    @classmethod
    def inherited(cls, start: "Checkpoint", given: Settings) -> Settings:
        """What a new task takes over from the model that it starts from, where the user has not chosen."""
        return {}

    def for_model(self, config: BertConfig, tokenizer: BaseTokenizer) -> Self:
        """A new task, settled to suit the model that it starts from."""
        return self

    def evaluation_settings(self, given: Settings, dev: Sequence[Row], stored: Settings) -> Settings:
        """In place of those two, for a trained model: what changes when it is scored with these options.

        It keeps its classes. But `labels` may name those of a model that names none.
        """
        others = {name: value for name, value in given.items() if name not in ("labels", "class_weights")}
        named, own = tuple(given.get("labels", ())), getattr(self, "labels", ())
        if named and len(named) == len(own) and not names_labels(stored):
            log.info(f"The model does not name its labels. Taking them to be {', '.join(named)}, in that order.")
            return others | {"labels": named}
        if named and set(named) != set(own):
            raise InputError(f"The model has the labels {list(own)}, not {list(named)}. Name another model.")
        return others

    def is_labelled(self, row: Row) -> bool:
        return bool(row.keys() & ANSWER_FIELDS)

    def has_placeholders(self, rows: Sequence[Row], labelled: Examples) -> bool:
        """Whether a test file's labels only fill their column: they are all blank, 0 or the first class."""
        return not np.any((labelled.tokens | labelled.fields).get("targets", True))

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        """[N, ...], for a task whose rows give one example each. Any other has its own `featurize_labelled`."""
        raise NotImplementedError

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        """With targets. Only in `training` may a row be left out, and then never in silence."""
        examples = self.featurize(rows, tokenizer)
        return dataclasses.replace(examples, fields=examples.fields | {"targets": self.targets(rows)})

    def describe(self, examples: Examples) -> str:
        """How long the examples are, for the log."""
        return f"{examples.lengths.mean():.0f} tokens on average, of {self.max_seq_length} allowed"

    def labels_in(self, rows: Sequence[Row]) -> list[list[str]]:
        """The classes that each labelled row has, for the log and for holding out a share of each."""
        return [[] for _ in rows]

    def count_labels(self, rows: Sequence[Row]) -> Counter[str]:
        return Counter(label for labels in self.labels_in(rows) for label in labels)

    def subject(self, row: Row) -> str:
        """Rows that agree in this are never split between training and evaluation."""
        return " | ".join(" ".join(str(row.get(field)).casefold().split()) for field in self.row_format.fields)

    def subjects(self, rows: Sequence[Row]) -> Sequence[Hashable]:
        """The same for each row, where one row's depends on the others."""
        return list(map(self.subject, rows))

    def suited_settings(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Settings:
        """The options of its own that `--auto` chooses for these training rows."""
        return {}

    def prefers_lowest_loss(self, rows: Sequence[Row]) -> bool:
        """Whether the main metric is blind to what these rows teach, so that `--auto` picks the best step by loss."""
        return False

    def made_up_share(self, rows: Sequence[Row]) -> float:
        """Of these training rows, those that are changed copies of others."""
        return 0.0

    def probe_examples(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> tuple[Examples, np.ndarray]:
        """The examples whose vectors, averaged, stand for each row; and the row of each."""
        return self.featurize(rows, tokenizer), np.arange(len(rows))

    def in_training_order(self, rows: Sequence[Row], examples: Examples) -> Examples:
        """The order that each epoch shuffles."""
        return examples

    def best_thresholds(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        """New values for `thresholds`, to suit these dev rows."""
        return {}

    @property
    def thresholds(self) -> dict[str, float]:
        """The settings that are tuned after training."""
        return {}

    @abc.abstractmethod
    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        """As fractions of 1, under names such as "accuracy"."""

    def judge(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        """This one suits a task whose rows give one example each, and knows no baseline."""

        def rescore(chosen: np.ndarray) -> dict[str, float]:
            fields, outputs = ({name: v[chosen] for name, v in own.items()} for own in (examples.fields, predictions))
            return self.metrics([rows[i] for i in chosen], Examples({}, examples.lengths[chosen], fields), outputs)

        return Evaluation(rescore, {})

    def reports(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Mapping[str, str | bytes]:
        """Texts and pictures for people on how the model did, by file name."""
        return {}

    # What follows from the options above.

    @property
    def reads_layers(self) -> bool:
        return bool(self.layers or self.mix_layers)

    @property
    def standard_head(self) -> StandardHead | None:
        return None if self.reads_layers else super().standard_head

    def keeps_heads(self, stored: Settings, weights: Arrays) -> bool:
        if "task" in stored:
            shape = operator.attrgetter("layers", "mix_layers", *self.head_settings)
            return task_name(stored) == self.name and shape(self.from_settings(stored)) == shape(self)
        ours, theirs = self.standard_head, classifier_of(stored, weights)
        if not ours or not ours.labels:
            return bool(ours and self.recognize(stored, weights, self.max_seq_length))
        if not theirs or (theirs.kind, len(theirs.labels)) != (ours.kind, len(ours.labels)):
            return False
        # Unnamed classes are taken to be ours, in order. Tags are not, since their order is seldom the same.
        return theirs.labels == ours.labels if names_labels(stored) else self.problem_type is not None
