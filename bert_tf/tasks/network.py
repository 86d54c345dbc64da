"""The half of a task that runs on the device, in `keras.ops`: heads and losses. `tasks.layout` describes a batch."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from bert_tf.checkpoints.standard_heads import NO_HEAD
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.heads import LayerReader, states_by_depth
from bert_tf.modeling.layers import Seed, Tensor, Tensors, dropout, gather_positions, identity
from bert_tf.modeling.relatives import new_encoder
from bert_tf.tasks import layout
from bert_tf.tasks.base import Task, check_length
from bert_tf.tasks.classification.windows import Windows
from bert_tf.tasks.examples import Arrays
from bert_tf.tasks.supervised import HeadTask

SOFT_TARGET_TEMPERATURE = 2.0


class TextSignature(NamedTuple):
    """How an export answers raw text."""

    inputs: dict[str, tuple[str, ...]]  # the text fields that it takes, by the signature's name
    outputs: Callable[[Tensors, Tensors], Tensors]  # computes its outputs from the outputs and inputs of `serve`
    difference: Callable[[Arrays, Arrays], float]  # between its outputs and the model's; infinite for a wrong label


class Network(keras.layers.Layer):
    """An encoder and a task's heads. A weight's stored name is its path of attributes, as in "classifier.kernel"."""

    allows_packing: ClassVar[bool] = True
    uses_in_batch_negatives: ClassVar[bool] = False  # see `training.gradient_cache`
    exports_vectors: ClassVar[bool] = True  # whether the text signature gives vectors, and not answers
    export_obstacle: str | None = None  # why `serve` would answer wrongly, and what to do instead
    sought_ids: tuple[int, ...] = ()  # tokens that `serve` looks for, which an export's check must put in its rows
    windows: Windows | None = None  # if set, `serve` scores one window of a text, and its caller pools the logits

    def __init__(self, task: Any, encoder: Encoder) -> None:
        super().__init__()
        self.task, self.encoder, self.config, self.built = task, encoder, encoder.config, True
        self.add_heads(encoder.config, encoder.dtype_policy.name)

    @staticmethod
    def uses_pooler(task: Any) -> bool:
        return False

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        """Creates the heads' layers, as attributes."""

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        """Returns the heads' outputs. Dropout is on if there is a `seed`."""
        raise NotImplementedError

    def predictions(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """Returns what the task needs to decode each example, [R, S, ...]. The rest stays on the device."""
        return outputs

    @property
    def loss_names(self) -> tuple[str, ...]:
        return (self.task.name,)

    @property
    def predicts_words(self) -> bool:
        """Whether an output layer is tied to the word table, so that every word gets a gradient at every step."""
        return hasattr(self, "masked_lm")

    @property
    def weight_scales(self) -> Mapping[str, float | tuple[float, ...]]:
        """The scales of any weights that are not of order 1, by name. The optimizer scales their updates to match."""
        return {}

    def loss_weights(self, batch: Tensors) -> Tensors:
        """Returns the weight of each term of each named loss, or nothing if the batch has no targets.

        A loss is sum(terms × weights) / sum(weights). The weights depend on the data alone, so the loop can total
        them over a whole update before it runs the first micro-batch.
        """
        return {}

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return outputs

    def loss_sums(self, batch: Tensors, outputs: Tensors) -> Tensors:
        weights = self.loss_weights(batch)
        terms = self.loss_terms(batch, outputs) if weights else {}
        return {name: ops.sum(terms[name] * weights[name]) for name in weights}

    def loss_counts(self, batch: Tensors) -> Tensors:
        return {name: ops.sum(weights) for name, weights in self.loss_weights(batch).items()}

    def serve(self, inputs: Tensors) -> Tensors:
        """Returns an exported model's outputs, for padded `input_ids`, `input_mask` and `segment_ids`."""
        return self.encoder(inputs)

    def text_signature(self) -> TextSignature | None:
        return None


class HeadNetwork(Network):
    """The network of a `HeadTask`. A subclass needs `add_heads`, `forward` and `target_losses`."""

    task: HeadTask
    exports_vectors = False
    targets: ClassVar[str] = "targets"  # the field that only a batch of labelled examples has
    output_layer: ClassVar[str] = "classifier"  # the linear layer that gives the logits, which calibration rescales

    def __init__(self, task: HeadTask, encoder: Encoder) -> None:
        super().__init__(task, encoder)
        if task.reads_layers:
            self.reader = LayerReader(encoder.config, task.layers, task.mix_layers)
        if task.freeze_encoder:
            encoder.trainable = False
            if encoder.pooler is not None:
                encoder.pooler.trainable = True

    @property
    def state_size(self) -> int:
        return self.config.hidden_size * (1 if self.task.mix_layers else len(self.task.layers) or 1)

    def states(self, batch: Tensors, seed: Seed, positions: Tensor | None = None) -> Tensor:
        """Returns every token's hidden state, [R, T, state_size], or only those at `positions` [R, Q]."""
        seed = None if self.task.freeze_encoder else seed  # a frozen encoder runs without dropout
        if not self.task.reads_layers:
            return self.encoder(layout.encoder_inputs(batch, positions), seed=seed)["sequence_output"]
        states = self.reader(states_by_depth(self.encoder(layout.encoder_inputs(batch), all_layers=True, seed=seed)))
        return states if positions is None else gather_positions(states, positions)

    def token_states(self, batch: Tensors, seed: Seed) -> Tensor:
        """Returns `states` for a token-level head. Some families, such as ModernBERT, put their pooler on those too."""
        return (self.encoder.pooler or identity)(self.states(batch, seed))

    def pooled_states(self, batch: Tensors, seed: Seed, pooling: str) -> Tensor:
        """Returns a vector for each example, [R, S, state_size]."""
        if pooling == "mean":
            return layout.mean_states(batch, self.states(batch, seed))
        return self.states(batch, seed, {"cls": layout.first_tokens, "lasttoken": layout.last_tokens}[pooling](batch))

    def dropout(self, states: Tensor, seed: Seed) -> Tensor:
        return dropout(states, self.config.hidden_dropout_prob, seed)

    def target_losses(self, batch: Tensors, outputs: Tensors) -> Tensor:
        """Returns the terms of the loss. Unless `target_weights` differs, that is one for each example, [R, S]."""
        raise NotImplementedError

    def target_weights(self, batch: Tensors) -> Tensor:
        return layout.is_example(batch)

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {self.task.name: self.target_losses(batch, outputs)}

    def loss_weights(self, batch: Tensors) -> Tensors:
        return {self.task.name: self.target_weights(batch)} if self.targets in batch else {}

    def serve(self, inputs: Tensors) -> Tensors:
        return {name: values[:, 0] for name, values in self.forward(layout.as_batch(inputs)).items()}


def build(task: Task, config: BertConfig, dtype: str = "float32", recompute: bool = False) -> Network:
    """Builds the task's network, with random weights."""
    check_length(task, config)
    network = network_class(task)
    has_pooler = network.uses_pooler(task) or (task.standard_head or NO_HEAD).kind in config.heads_with_pooler
    return network(task, new_encoder(config, has_pooler, dtype, recompute))


def network_class(task: Task) -> type[Network]:
    return pkgutil.resolve_name(task.network_class)


def cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)


def class_losses(batch: Tensors, labels: Tensor, logits: Tensor) -> Tensor:
    """Returns the cross-entropy or, if distillation has put `soft_targets` in the batch, the KL divergence from those.

    Both distributions are softened by a temperature, so that the less likely classes count too (Hinton et al. 2015).
    """
    if "soft_targets" not in batch:
        return cross_entropy(labels, logits)
    teacher = ops.log_softmax(ops.log(ops.maximum(batch["soft_targets"], 1e-30)) / SOFT_TARGET_TEMPERATURE)
    student = ops.log_softmax(logits / SOFT_TARGET_TEMPERATURE)
    return SOFT_TARGET_TEMPERATURE**2 * ops.sum(ops.exp(teacher) * (teacher - student), -1)


def word_cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    """Returns the cross-entropy over a whole vocabulary.

    On a CPU, TensorFlow's op takes longer than computing the logits does. This takes less than half as long as that op.
    """
    if keras.backend.backend() != "tensorflow":
        return cross_entropy(labels, logits)
    size, targets = logits.shape[-1], ops.reshape(labels, (-1,))
    places = ops.stack([ops.arange(ops.shape(targets)[0], dtype=targets.dtype), targets], 1)

    @ops.custom_gradient
    def losses(rows: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        softmax = ops.softmax(rows)
        right = gather_positions(ops.expand_dims(softmax, 2), ops.expand_dims(targets, 1))[:, 0, 0]

        def gradient(upstream: Tensor) -> Tensor:  # the softmax, minus 1 for the right word
            return ops.scatter_update(softmax * ops.expand_dims(upstream, 1), places, (right - 1) * upstream)

        return -ops.log(ops.maximum(right, 1e-37)), gradient  # float32 has nothing smaller

    return ops.reshape(losses(ops.reshape(logits, (-1, size))), ops.shape(labels))
