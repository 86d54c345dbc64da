"""Output heads. Every head gives float32 logits, so that losses are safe in mixed precision."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras import ops

from bert_tf.modeling.config import MEAN_WEIGHT, BertConfig, Layer
from bert_tf.modeling.layers import Dense, LayerNorm, Part, Tensor, activation


class MaskedLMHead(Part):
    """Gives logits over the vocabulary. Pass only the masked positions, since V is large."""

    def __init__(self, config: BertConfig, dtype: str | None = None, inputs: int | None = None) -> None:
        super().__init__(config, dtype)
        self.dense = Dense(config, inputs or config.hidden_size, config.word_size, dtype, config.has_biases)
        self.norm = LayerNorm(config, dtype, config.word_size, config.has_biases)
        self.bias = self.add_weight(shape=(config.vocab_size,), initializer="zeros", autocast=False, name="bias")

    def call(self, states: Tensor, words: Tensor) -> Tensor:
        """States [..., H] and the encoder's tied word table [V, H] -> [..., V]."""
        x = self.norm(activation(self.config.hidden_act)(self.dense(states)))
        logits = ops.einsum("ph,vh->pv", ops.reshape(x, (-1, self.config.word_size)), ops.cast(words, x.dtype))
        return ops.reshape(ops.cast(logits, "float32") + self.bias, (*ops.shape(states)[:-1], self.config.vocab_size))


class SpanBoundaryHead(Part):
    """SpanBERT's head: predicts a masked token from the two states around its span, and its position within."""

    _PLACES, _PLACE_SIZE = 64, 200

    def __init__(self, config: BertConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype)
        self.places = self.matrix(self._PLACES, self._PLACE_SIZE, name="places")
        self.dense = Dense(config, 2 * config.hidden_size + self._PLACE_SIZE, config.hidden_size, dtype)
        self.norm = LayerNorm(config, dtype)
        self.scorer = MaskedLMHead(config, dtype)

    def call(self, before: Tensor, after: Tensor, place: Tensor, words: Tensor) -> Tensor:
        x = ops.concatenate([before, after, ops.take(self.places, ops.minimum(place, self._PLACES - 1), axis=0)], -1)
        return self.scorer(self.norm(activation(self.config.hidden_act)(self.dense(x))), words)


class LinearHead(Dense):
    """States [..., H] -> logits [..., outputs]: next sentence or not, classes, a value, or a span's two ends."""

    def __init__(self, config: BertConfig, outputs: int, inputs: int | None = None) -> None:
        super().__init__(config, inputs or config.hidden_size, outputs, "float32")


def mean_pooling(cls_state: Tensor, mean_state: Tensor, config: BertConfig) -> Tensor:
    """Returns the pooler's input for a mean-pooled head: in effect the tokens' mean, layer-normalized.

    It includes a little of [CLS] so that a BERT block can compute exactly this; see `checkpoints.pooling_block`.
    """
    x = ops.cast(cls_state, "float32") + MEAN_WEIGHT * mean_state
    centred = x - ops.mean(x, -1, keepdims=True)
    return centred / ops.sqrt(ops.mean(ops.square(centred), -1, keepdims=True) + config.layer_norm_eps)


def states_by_depth(outputs: Mapping[str, Any]) -> list[Tensor]:
    return [outputs["embedding_output"], *outputs["layer_outputs"]]


class LayerReader(Part):
    """Concatenates the layers or, with `mix`, takes ELMo's learned weighted sum of them (Peters et al. 2018).

    With no layers named, it reads them all.
    """

    def __init__(self, config: BertConfig, layers: Sequence[Layer], mix: bool) -> None:
        super().__init__(config, "float32")
        self._depths = [config.depth_of(layer) for layer in layers] or range(config.num_hidden_layers + 1)
        self._mix = mix
        if mix:
            self.shares = self.add_weight(shape=(len(self._depths),), initializer="zeros", name="shares")
            self.scale = self.add_weight(shape=(1,), initializer="ones", name="scale")

    def call(self, states: list[Tensor]) -> Tensor:
        chosen = [states[depth] for depth in self._depths]  # each [B, T, H]
        if not self._mix:
            return ops.concatenate(chosen, axis=-1)
        shares = ops.softmax(self.shares) * self.scale
        return sum(shares[index] * layer for index, layer in enumerate(chosen))
