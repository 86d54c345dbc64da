"""What a task adds in order to be fine-tuned on a user's labelled rows."""

import abc
import dataclasses
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.standard_heads import classifier_of, names_labels
from bert_tf.modeling.config import Layer, parse_layers
from bert_tf.options import option, setting
from bert_tf.tasks import starting_models
from bert_tf.tasks.base import Settings, Task, from_settings, task_name
from bert_tf.tasks.evaluator import Evaluator
from bert_tf.tasks.examples import Examples, Row
from bert_tf.text.base import BaseTokenizer

LAYERS_HELP = "0 is the first layer, -1 is the last, and `embeddings` is the input of the first."
LONGEST = 512  # the longest max_seq_length that --auto chooses: BERT's limit, beyond which attention gets costly
_LENGTH_SAMPLE = 2000  # rows to sample for the 99th percentile of the lengths. Not tuned
_FROZEN_LEARNING_RATE = 1e-3  # Adam's usual rate (Kingma and Ba 2015), since only a new head is trained


@dataclasses.dataclass(frozen=True)
class TrainingSetup:
    """Everything that decides the settings of a task that is about to be trained."""

    checkpoint: Checkpoint  # the model to start from
    rows: Sequence[Row]
    dev: Sequence[Row] = ()
    settings: Settings = dataclasses.field(default_factory=dict)  # the fields so far; at first, the user's options
    auto: bool = False  # whether `auto_settings` will be asked next
    resumed: Settings = dataclasses.field(default_factory=dict)  # the saved settings of a run that is being resumed
    unlabelled: Sequence[Row] = ()
    descriptions: Mapping[str, str] = dataclasses.field(default_factory=dict)  # of the classes, by label

    @property
    def texts(self) -> Sequence[Row]:
        """Rows that show what the model will read, whether they have labels or not."""
        return [*self.rows, *self.unlabelled] or [{"text": text} for text in self.descriptions.values()]

    def with_settings(self, **settings: Any) -> Self:
        return dataclasses.replace(self, settings={**self.settings, **settings})

    def with_defaults(self, **settings: Any) -> Self:
        return dataclasses.replace(self, settings={**settings, **self.settings})

    def resumed_as(self, name: str) -> Settings:
        """Returns the resumed run's settings, if it trains this task. An older release's lack the newer fields."""
        return self.resumed if task_name(self.resumed) == name else {}


class LinearProblem(NamedTuple):
    """A task's head as a linear model on one vector for each row, so that a linear probe can stand in for it."""

    link: str  # softmax, sigmoid or identity
    # The head's input. "pooler": the pooler on [CLS]. "mean": the token mean. "mean_pooler": the pooler on the token
    # mean. None: anything else.
    vector: str | None
    outputs: tuple[str, ...]  # a name for each logit
    targets: Callable[[Sequence[Row]], np.ndarray]
    # Tokenizes rows, and gives each sequence's row index. A row's vector is the mean over its sequences (its windows).
    sequences: Callable[[Sequence[Row], BaseTokenizer], tuple[Examples, np.ndarray]]
    named_classes: tuple[str, ...] = ()  # the outputs whose name could stand in for a row of that class


class SupervisedTask(Task):
    temperature: float = setting(1.0, fixed_for=None)  # calibration has divided the output layer's weights by it

    @property
    @abc.abstractmethod
    def evaluator(self) -> Evaluator: ...

    @abc.abstractmethod
    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        """Tokenizes rows and adds their targets. Only in `training` may it leave a row out, and it then logs that."""

    # Settings for a new run.

    @classmethod
    def starting_models(cls, rows: Sequence[Row], has_accelerator: bool) -> dict[str, str]:
        """Returns the pretrained model to start from if the user names none, for each language."""
        return starting_models.GENERAL

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> "SupervisedTask":
        """Builds the task for a run. Override it to derive settings, such as the labels, from the rows or the model."""
        return cls(**setup.settings)

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        """Returns the options that `--auto` should choose for this task. The user's flags still override them.

        It may also return the training options `learning_rate` (as a lower bound), `best_metric` and
        `group_by_length`, and a number of `dev_rows` to hold out, which `training.auto` treats as suggestions.
        """
        if "max_seq_length" in setup.settings:  # stored with --auto's choices, so resuming needs no flag
            return {"max_seq_length": setup.settings["max_seq_length"]}
        longest = min(LONGEST, setup.checkpoint.require_config().max_position_embeddings)
        enough = 32 * math.ceil(np.quantile(uncut_lengths(self, setup), 0.99) / 32)
        return {"max_seq_length": min(longest, max(type(self).max_seq_length, enough))}

    @property
    def linear_problem(self) -> LinearProblem | None:
        return None

    # For splitting off held-out rows.

    def labels_in(self, rows: Sequence[Row]) -> list[list[str]]:
        """Returns each row's classes, which the log counts and a stratified split balances."""
        return [[] for _ in rows]

    def group_keys(self, rows: Sequence[Row]) -> Sequence[Hashable]:
        """Returns a key for each row. Rows with the same key are never split between training and evaluation."""
        return [text_key(row, self.row_format.fields) for row in rows]


class HeadTask(SupervisedTask):
    """A supervised task that puts a head on the encoder. Every task does so, except retrieval."""

    freeze_encoder: bool = option(False, "Train only the head, and the pooler if the head reads it.", fixed_for="model")
    layers: tuple[Layer, ...] = option(
        (),
        f"Feed the head the concatenated states of these layers. {LAYERS_HELP}",
        fixed_for="model",
        shapes_head=True,
        parse=parse_layers,
    )
    mix_layers: bool = option(
        False,
        "Feed the head a learned weighted sum of --layers, or of all layers.",
        fixed_for="model",
        shapes_head=True,
    )

    @property
    def reads_layers(self) -> bool:
        return bool(self.layers or self.mix_layers)

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        layers_unset = not setup.settings.get("layers") and "mix_layers" not in setup.settings
        if setup.checkpoint.require_config().is_recurrent and layers_unset:  # as ELMo is meant to be used
            setup = setup.with_defaults(freeze_encoder=True, mix_layers=True)
            frozen = "it stays frozen and " if setup.settings["freeze_encoder"] else ""
            log.info(f"The model is recurrent, so {frozen}the head reads a learned mix of its layers.")
        return super().for_training(setup)

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        return super().auto_settings(setup) | ({"learning_rate": _FROZEN_LEARNING_RATE} if self.freeze_encoder else {})

    def keeps_heads(self, checkpoint: Checkpoint) -> bool:
        stored = checkpoint.settings
        if "task" in stored:
            return task_name(stored) == self.name and _head_shape(from_settings(type(self), stored)) == _head_shape(
                self
            )
        ours, theirs = self.standard_head, classifier_of(stored, checkpoint.weights)
        if not ours or not ours.labels:
            return bool(ours and self.from_checkpoint(checkpoint))
        if not theirs or (theirs.kind, len(theirs.labels)) != (ours.kind, len(ours.labels)):
            return False
        # If the names are placeholders (LABEL_0...), reuse a sequence classifier's head, assuming our label order.
        # Never reuse a token classifier's (its problem_type is None), since tag orders vary.
        return theirs.labels == ours.labels if names_labels(stored) else ours.problem_type is not None

    def with_options(
        self, given: Settings, labelled: Sequence[Row] | None = None, stored: Mapping[str, Any] = {}
    ) -> Self:
        """A trained model keeps its classes, but `labels` can name those of a model that has no names for them."""
        named, labels = tuple(given.get("labels", ())), self.settings().get("labels", ())
        given = {name: value for name, value in given.items() if name not in ("labels", "class_weights")}
        if named and len(named) == len(labels) and not names_labels(stored):
            log.info(f"The model does not name its labels. Taking them to be {', '.join(named)}, in that order.")
            given["labels"] = named
        elif named and set(named) != set(labels):
            raise InputError(f"The model has the labels {list(labels)}, not {list(named)}. Name another model.")
        return super().with_options(given, labelled, stored)


def _head_shape(task: HeadTask) -> list[Any]:
    return [getattr(task, field.name) for field in dataclasses.fields(task) if field.metadata.get("shapes_head")]


def text_key(row: Row, fields: Sequence[str]) -> str:
    """Returns the row's texts, ignoring case and spacing. Run folders store hashes of this, so it must not change."""
    return " | ".join(" ".join(str(row.get(field)).casefold().split()) for field in fields)


def uncut_lengths(task: Task, setup: TrainingSetup) -> np.ndarray:
    """Returns the length that each of a sample of the training rows would have with no max_seq_length."""
    texts = setup.texts
    sample = [texts[index] for index in np.random.default_rng(0).permutation(len(texts))[:_LENGTH_SAMPLE]]
    examples = task.replace(max_seq_length=2**30).featurize(sample, setup.checkpoint.require_tokenizer())
    if "position_ids" in examples.tokens:  # an example holds several sequences, so take its longest
        return np.array([positions.max() + 1 for positions in examples.split("position_ids")])
    return examples.lengths
