"""What the training loop and the predictor ask of a task. `tasks.batch` describes a batch."""

import abc
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from keras import ops

from bert_tf.errors import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.elmo import RecurrentEncoder
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.features import Layer, LayerReader, states_by_depth
from bert_tf.modeling.heads import Network
from bert_tf.modeling.layers import Part, Seed, Tensor, gather_positions
from bert_tf.progress import log
from bert_tf.tasks.batch import Arrays, Tensors, encoder_inputs
from bert_tf.tasks.examples import Examples, Row
from bert_tf.text.base import BaseTokenizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(abc.ABC):
    """Holds no weights. Its fields are the settings that a model folder stores."""

    name: ClassVar[str]
    max_seq_length: int = 128

    def __post_init__(self) -> None:
        if self.max_seq_length < 4:
            raise InputError(f"max_seq_length is {self.max_seq_length}, which leaves no room for text. Raise it.")

    # The model.

    @property
    def uses_pooler(self) -> bool:
        return False

    @abc.abstractmethod
    def heads(self, config: BertConfig, dtype: str | None) -> dict[str, Part]: ...

    def transformers_config(self) -> dict[str, Any]:
        """What config.json needs, besides the encoder's shape, for transformers to open the model."""
        return {"architectures": ["BertModel"]}

    def build(self, config: BertConfig, dtype: str = "float32", recompute: bool = False) -> Network:
        if self.max_seq_length > config.max_position_embeddings:
            raise InputError(
                f"max_seq_length is {self.max_seq_length}, but the model has only {config.max_position_embeddings} "
                "positions. Use a shorter length, or a model with a larger max_position_embeddings."
            )
        kind = RecurrentEncoder if config.context == "recurrent" else functools.partial(Encoder, recompute=recompute)
        encoder = kind(config, pooler=self.uses_pooler, dtype=dtype)
        return Network(encoder, **self.heads(config, dtype))

    def settings(self) -> dict[str, Any]:
        return {"task": self.name, **{field.name: getattr(self, field.name) for field in dataclasses.fields(self)}}

    def changed(self, **changes: Any) -> Self:
        """With the settings that a user gives for prediction."""
        if unknown := changes.keys() - self.settings().keys():
            raise InputError(f"{unknown.pop()} does not apply to this model's task, {self.name}. Drop it.")
        return dataclasses.replace(self, **changes)

    @classmethod
    def recognize(cls, settings: Mapping[str, Any], weights: Arrays, max_length: int) -> Self | None:
        """The task, if a model from elsewhere has this task's head. `settings` are those of its config.json."""
        return None

    def lasting_settings(self) -> dict[str, Any]:
        """Those that training depends on, and that therefore cannot change within a run."""
        return self.settings()

    def keeps_heads(self, settings: dict[str, Any], weights: Arrays) -> bool:
        """False if a stored model's heads were trained to answer another question, and so must start afresh."""
        return True

    @property
    def opens_in_transformers(self) -> bool:
        """Whether one of its classes runs these heads rightly. If not, it gets the encoder alone."""
        return True

    @property
    def export_obstacle(self) -> str | None:
        """Why `serve`, which gets token ids alone, would answer wrongly, and what to do instead."""
        return None

    # On the device.

    @abc.abstractmethod
    def forward(self, network: Network, batch: Tensors, seed: Seed = None) -> Tensors:
        """Outputs for each slot, [R, S, ...]."""

    @property
    def loss_names(self) -> tuple[str, ...]:
        return (self.name,)

    def loss_weights(self, batch: Tensors) -> Tensors:
        """For each named loss, the weight of each of its terms; nothing if the batch has no targets.

        A loss is sum(terms × weights) / sum(weights). The weights depend on the data alone, so the loop can total
        them over a whole update before it runs the first micro-batch.
        """
        return {}

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {}

    def loss_sums(self, batch: Tensors, outputs: Tensors) -> Tensors:
        weights = self.loss_weights(batch)
        terms = self.loss_terms(batch, outputs) if weights else {}
        return {name: ops.sum(terms[name] * weights[name]) for name in weights}

    def loss_counts(self, batch: Tensors) -> Tensors:
        return {name: ops.sum(weights) for name, weights in self.loss_weights(batch).items()}

    def readout(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """As much of the outputs as `decode` and the metrics need, since the rest need not leave the device."""
        return outputs

    @abc.abstractmethod
    def serve(self, network: Network, inputs: Tensors) -> Tensors:
        """An exported model's outputs, for padded `input_ids`, `input_mask` and `segment_ids`."""

    # On the host.

    @property
    def fields(self) -> tuple[str, ...]:
        """The texts that a row needs."""
        return ("text",)

    @property
    def main_metric(self) -> str:
        """The metric, as evaluation reports it, that picks the best model unless the user names another."""
        return "loss"

    @abc.abstractmethod
    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples: ...

    def describe(self, examples: Examples) -> str:
        """How long the examples are, for the log."""
        return self._describe_length(examples.lengths.mean())

    def _describe_length(self, mean: float) -> str:
        return f"{mean:.0f} tokens on average, of {self.max_seq_length} allowed"

    @abc.abstractmethod
    def decode(self, examples: Examples, readout: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        """An answer for each of the rows that `examples` came from."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SupervisedTask(Task):
    """A task that is fine-tuned on a user's labelled rows. Its heads read `states`."""

    shaping: ClassVar[tuple[str, ...]] = ("freeze_encoder", "layers", "mix_layers")  # fixed once it is trained
    # None: the user did not choose. It counts as False, unless `for_model` decides otherwise.
    freeze_encoder: bool | None = None  # train the pooler and the heads alone
    layers: tuple[Layer, ...] = ()  # feed the heads from these, concatenated, and not from the last block
    mix_layers: bool | None = None  # take a learned weighted sum of them, or of all

    @property
    def reads_layers(self) -> bool:
        return bool(self.layers or self.mix_layers)

    @property
    def opens_in_transformers(self) -> bool:
        return not self.reads_layers

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"freeze_encoder": bool(self.freeze_encoder), "mix_layers": bool(self.mix_layers)}

    def build(self, config: BertConfig, dtype: str = "float32", recompute: bool = False) -> Network:
        network = super().build(config, dtype, recompute)
        if self.reads_layers:
            network.reader = LayerReader(config, self.layers, bool(self.mix_layers))
        if self.freeze_encoder:
            network.encoder.trainable = False
            if self.uses_pooler:
                network.encoder.pooler.trainable = True
        return network

    def keeps_heads(self, settings: dict[str, Any], weights: Arrays) -> bool:
        stored = settings.get("task", self.name), tuple(settings.get("layers", ())), bool(settings.get("mix_layers"))
        return stored == (self.name, tuple(self.layers), bool(self.mix_layers))

    def state_size(self, config: BertConfig) -> int:
        return config.hidden_size * (1 if self.mix_layers else len(self.layers) or 1)

    def states(self, network: Network, batch: Tensors, seed: Seed, positions: Tensor | None = None) -> Tensor:
        """Every token's vector, [R, T, state_size], or only those at `positions` [R, Q]."""
        seed = None if self.freeze_encoder else seed  # features are the same in training as later
        if not self.reads_layers:
            return network.encoder(encoder_inputs(batch, positions), seed=seed)["sequence_output"]
        states = network.reader(states_by_depth(network.encoder(encoder_inputs(batch), all_layers=True, seed=seed)))
        return states if positions is None else gather_positions(states, positions)

    def for_model(self, config: BertConfig, tokenizer: BaseTokenizer) -> Self:
        """A new task, with what the user left open settled to suit the model that it starts from."""
        freeze, mix = bool(self.freeze_encoder), bool(self.mix_layers)
        if config.context == "recurrent" and not self.layers and self.mix_layers is None:  # as ELMo is meant to be used
            freeze, mix = freeze or self.freeze_encoder is None, True
            frozen = "it stays frozen and " if freeze else ""
            log.info(f"The model is recurrent, so {frozen}the head reads a learned mix of its layers.")
        return dataclasses.replace(self, freeze_encoder=freeze, mix_layers=mix)

    @classmethod
    def from_rows(cls, rows: Sequence[Row], **settings: Any) -> Self:
        """The task that these training rows call for."""
        return cls(**settings)

    @abc.abstractmethod
    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        """With targets. Only in `training` may a row be left out, and then never in silence."""

    @abc.abstractmethod
    def metrics(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> dict[str, float]:
        """As fractions of 1, under names such as "accuracy"."""

    def reports(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> dict[str, str]:
        """Texts for people on how the model did, by file name."""
        return {}

    def tuned(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> Self:
        """The task with any threshold that it has set to suit these dev rows."""
        return self
