"""The half of a task that runs on the device, in `keras.ops`: heads and losses. `tasks.layout` describes a batch."""

from collections.abc import Callable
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
from bert_tf.tasks.base import SupervisedTask, Task
from bert_tf.tasks.examples import Arrays


class TextSignature(NamedTuple):
    """How an export answers raw text."""

    inputs: dict[str, tuple[str, ...]]  # the texts that it takes, by the signature's name
    outputs: Callable[[Tensors, Tensors], Tensors]  # from `serve`'s outputs and inputs
    difference: Callable[
        [Arrays, Arrays], float
    ]  # between those and the model's predictions; infinite for a wrong label


class Network(keras.layers.Layer):
    """An encoder and a task's heads. A weight's stored name is its path of attributes, as in "classifier.kernel"."""

    allows_packing: ClassVar[bool] = True
    uses_in_batch_negatives: ClassVar[bool] = False  # one's loss depends on the others; see `training.gradient_cache`
    exports_vectors: ClassVar[bool] = True  # those who export a pretrained model mostly want its vectors
    export_obstacle: str | None = None  # why `serve` would answer wrongly, and what to do instead
    sought_ids: tuple[int, ...] = ()  # that `serve` looks for among a row's tokens, so that its check must put them in

    def __init__(self, task: Any, encoder: Encoder) -> None:
        super().__init__()
        self.task, self.encoder, self.config, self.built = task, encoder, encoder.config, True
        self.add_heads(encoder.config, encoder.dtype_policy.name)

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        """As attributes."""

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        """The heads' outputs. Dropout is on with a `seed`."""
        raise NotImplementedError

    def predictions(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """As much of the outputs as the other half needs, for each slot: [R, S, ...]. The rest stays on the device."""
        return outputs

    @property
    def loss_names(self) -> tuple[str, ...]:
        return (self.task.name,)

    @property
    def weight_scales(self) -> Any:
        return self.task.weight_scales

    def loss_weights(self, batch: Tensors) -> Tensors:
        """For each named loss, the weight of each of its terms; nothing if the batch has no targets.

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
        """An exported model's outputs, for padded `input_ids`, `input_mask` and `segment_ids`."""
        return self.encoder(inputs)

    def text_signature(self) -> TextSignature | None:
        return None


class SupervisedNetwork(Network):
    """Has one loss, and heads that read `states`. It needs `add_heads`, `forward` and `target_losses`."""

    task: SupervisedTask
    exports_vectors = False
    targets: ClassVar[str] = "targets"  # what only a batch of labelled examples has

    def __init__(self, task: SupervisedTask, encoder: Encoder) -> None:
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
        """Every token's vector, [R, T, state_size], or only those at `positions` [R, Q]."""
        seed = None if self.task.freeze_encoder else seed  # features are the same in training as later
        if not self.task.reads_layers:
            return self.encoder(layout.encoder_inputs(batch, positions), seed=seed)["sequence_output"]
        states = self.reader(states_by_depth(self.encoder(layout.encoder_inputs(batch), all_layers=True, seed=seed)))
        return states if positions is None else gather_positions(states, positions)

    def token_states(self, batch: Tensors, seed: Seed) -> Tensor:
        """For a head that reads each token. Its encoder has a pooler only if the family's heads read through that."""
        return (self.encoder.pooler or identity)(self.states(batch, seed))

    def pooled_states(self, batch: Tensors, seed: Seed, pooling: str) -> Tensor:
        """A vector for each example, [R, S, state_size]."""
        if pooling == "mean":
            return layout.mean_states(batch, self.states(batch, seed))
        return self.states(batch, seed, {"cls": layout.first_tokens, "lasttoken": layout.last_tokens}[pooling](batch))

    def dropout(self, states: Tensor, seed: Seed) -> Tensor:
        return dropout(states, self.config.hidden_dropout_prob, seed)

    def target_losses(self, batch: Tensors, outputs: Tensors) -> Tensor:
        """The loss's terms; by default there is one for each slot, [R, S]."""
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
    """With new weights."""
    task.check_fits(config)
    pooler = task.uses_pooler or (task.standard_head or NO_HEAD).kind in config.heads_with_pooler
    return task.network(new_encoder(config, pooler, dtype, recompute))


def cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)


def word_cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    """The same, for a vocabulary's worth of logits.

    On a CPU, TensorFlow's own takes longer than the products that make them, and this less than half as long.
    """
    size, targets = logits.shape[-1], ops.reshape(labels, (-1,))
    places = ops.stack([ops.arange(ops.shape(targets)[0], dtype=targets.dtype), targets], 1)

    @ops.custom_gradient
    def losses(rows: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        shares = ops.softmax(rows)
        right = gather_positions(ops.expand_dims(shares, 2), ops.expand_dims(targets, 1))[:, 0, 0]

        def gradient(upstream: Tensor) -> Tensor:  # the shares, less 1 for the right word
            return ops.scatter_update(shares * ops.expand_dims(upstream, 1), places, (right - 1) * upstream)

        return -ops.log(ops.maximum(right, 1e-37)), gradient  # float32 has no smaller share

    return ops.reshape(losses(ops.reshape(logits, (-1, size))), ops.shape(labels))
