"""ModernBERT (Warner et al. 2024). Where it differs from BERT:

- Blocks are pre-norm, and a final norm follows them.
- Positions are rotary embeddings (RoPE; Su et al. 2021).
- The feed-forward network is gated (Shazeer 2020), and nothing has a bias.
- Most blocks use sliding-window attention.

Besides the letters of encoder.py: a row is cut into C chunks of S tokens, and each chunk attends to K tokens.
"""

import functools
from collections.abc import Mapping

import numpy as np
from keras import ops

from bert_tf.modeling import encoder
from bert_tf.modeling.encoder import Architecture, masked_attention, split_heads
from bert_tf.modeling.layers import (
    Dense,
    LayerNorm,
    Part,
    Seed,
    Tensor,
    Tensors,
    activation,
    dropout,
    fork,
    gather_positions,
    identity,
)
from bert_tf.modeling.modernbert_config import ModernBertConfig


class Words(Part):
    def __init__(self, config: ModernBertConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype)
        self.words = self.matrix(config.vocab_size, config.hidden_size, autocast=False, name="words")
        self.norm = LayerNorm(config, "float32", bias=False)

    def call(self, input_ids: Tensor, segment_ids: Tensor | None, position_ids: Tensor | None, seed: Seed) -> Tensor:
        x = self.norm(ops.take(self.words, ops.cast(input_ids, "int32"), axis=0))
        return dropout(x, self.config.hidden_dropout_prob, seed)


class GlobalBlock(Part):
    """The residual stream is always float32, since it is never normalized and grows into the thousands."""

    kind = "global"

    def __init__(self, config: ModernBertConfig, dtype: str | None, is_first: bool) -> None:
        super().__init__(config, dtype)
        dense, size = functools.partial(Dense, config, dtype=dtype, bias=False), config.hidden_size
        self.attention_norm = identity if is_first else LayerNorm(config, "float32", bias=False)  # `Words` has one
        self.query_key_value, self.merge = dense(size, 3 * size), dense(size, size)
        self.feed_forward_norm = LayerNorm(config, "float32", bias=False)
        self.expand, self.contract = dense(size, 2 * config.intermediate_size), dense(config.intermediate_size, size)
        self.autocast = False

    def call(
        self, x: Tensor, bias: Mapping[str, Tensors], positions: Tensor | None = None, seed: Seed = None
    ) -> Tensor:
        config, view, seeds = self.config, bias[self.kind], fork(seed, 3)
        query, key, value = ops.split(self.query_key_value(self.attention_norm(x)), 3, axis=2)
        query, key, value = (split_heads(y, config.num_attention_heads) for y in (query, key, value))
        mixed = self.attend(rotate(query, view), rotate(key, view), value, view, seeds[0])
        attended = dropout(self.merge(ops.reshape(mixed, ops.shape(x))), config.attention_probs_dropout_prob, seeds[1])
        x = x + ops.cast(attended, "float32")
        if positions is not None:
            x = gather_positions(x, positions)

        inner, gate = ops.split(self.expand(self.feed_forward_norm(x)), 2, axis=2)
        gated = dropout(activation(config.hidden_act)(inner) * gate, config.hidden_dropout_prob, seeds[2])
        return x + ops.cast(self.contract(gated), "float32")

    def attend(self, query: Tensor, key: Tensor, value: Tensor, view: Tensors, seed: Seed) -> Tensor:
        return masked_attention(query, key, value, view["bias"], self.config.attention_probs_dropout_prob, seed)


class LocalBlock(GlobalBlock):
    kind = "local"

    def attend(self, query: Tensor, key: Tensor, value: Tensor, view: Tensors, seed: Seed) -> Tensor:
        """Attends within each chunk, so that the cost is linear in T."""
        rows, length, heads, size = ops.shape(query)

        def chunks(x: Tensor, places: Tensor) -> Tensor:  # [B, T, N, D] -> [B × C, S or K, N, D]
            x = gather_positions(ops.reshape(x, (rows, length, heads * size)), ops.reshape(places, (1, -1)))
            return ops.reshape(x, (-1, ops.shape(places)[1], heads, size))

        queries, keys = view["queries"], view["keys"]
        mixed = super().attend(chunks(query, queries), chunks(key, keys), chunks(value, keys), view, seed)
        return ops.reshape(mixed, (rows, -1, heads, size))[:, :length]


def rotate(x: Tensor, view: Tensors) -> Tensor:
    """Applies the rotary position embedding."""
    first, second = ops.split(ops.cast(x, "float32"), 2, axis=3)
    cos, sin = view["cos"], view["sin"]
    return ops.cast(ops.concatenate([first * cos - second * sin, second * cos + first * sin], 3), x.dtype)


def views(config: ModernBertConfig, inputs: Mapping[str, Tensor]) -> dict[str, Tensors]:
    """Returns the attention mask and RoPE angles for each kind of block."""
    bias, length = encoder.attention_bias(inputs), ops.shape(inputs["input_ids"])[1]
    positions = inputs.get("position_ids", ops.expand_dims(ops.arange(length), 0))
    size = config.hidden_size // config.num_attention_heads
    return {
        "global": _angles(positions, config.global_rope_theta, size) | {"bias": bias},
        "local": _angles(positions, config.local_rope_theta, size) | _nearby(bias, length, config.local_attention // 2),
    }


def _angles(positions: Tensor, theta: float, size: int) -> Tensors:
    """Returns RoPE's cosines and sines, [B, T, 1, D / 2]."""
    # Rounded as PyTorch rounds them, since a position in the thousands multiplies the last bit.
    speeds = 1 / (float(theta) ** (np.arange(0, size, 2, dtype=np.float32) / size).astype(float)).astype(np.float32)
    angles = ops.cast(positions, "float32")[:, :, None, None] * ops.convert_to_tensor(speeds)
    return {"cos": ops.cos(angles), "sin": ops.sin(angles)}


def _nearby(bias: Tensor, length: Tensor, reach: int) -> Tensors:
    """Returns the positions of each chunk's queries [C, S] and keys [C, K], and its bias [B × C, S, K]."""
    # A row of up to 3 × reach is cheaper as one chunk. By arithmetic, since `length` may be a tensor or a number.
    is_short = 6 * reach // (3 * reach + length)
    size, margin = is_short * length + (1 - is_short) * reach, (1 - is_short) * reach
    firsts = ops.expand_dims(ops.arange((length + size - 1) // size, dtype="int32") * size, 1)
    queries = ops.minimum(firsts + ops.arange(size, dtype="int32"), length - 1)
    around = firsts - margin + ops.arange(size + 2 * margin, dtype="int32")
    keys = ops.maximum(ops.minimum(around, length - 1), 0)

    here, there = ops.expand_dims(queries, 2), ops.expand_dims(keys, 1)
    near = (ops.abs(here - there) <= reach) & ops.expand_dims(ops.equal(around, keys), 1)  # [C, S, K]
    pairs = there if bias.shape[1] == 1 else here * length + there
    bias = ops.take(ops.reshape(bias, (ops.shape(bias)[0], -1)), pairs, axis=1)
    bias = ops.minimum(bias, (ops.cast(near, "float32") - 1) * 1e9)
    return {"queries": queries, "keys": keys, "bias": ops.reshape(bias, (-1, size, size + 2 * margin))}


class Pooler(Part):
    """The tagging and question-answering heads also apply this to each token."""

    def __init__(self, config: ModernBertConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype)
        self.dense = Dense(config, config.hidden_size, config.hidden_size, dtype, bias=False)
        self.norm = LayerNorm(config, dtype, bias=False)

    def call(self, state: Tensor) -> Tensor:
        return self.norm(activation(self.config.hidden_act)(self.dense(state)))


class FinalNorm(LayerNorm):
    def __init__(self, config: ModernBertConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype, bias=False)
        self.autocast = False


def _mean(states: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
    if "output_positions" in inputs or "input_mask" not in inputs:
        return ops.mean(states, 1)
    real = ops.expand_dims(ops.cast(inputs["input_mask"], "float32"), 2)
    return ops.sum(ops.cast(states, "float32") * real, 1) / ops.maximum(ops.sum(real, 1), 1)


def new_blocks(config: ModernBertConfig, dtype: str | None) -> list[Part]:
    period, blocks = config.global_attn_every_n_layers, range(config.num_hidden_layers)
    return [(LocalBlock if n % period else GlobalBlock)(config, dtype, is_first=n == 0) for n in blocks]


def architecture(config: ModernBertConfig) -> Architecture:
    summary = _mean if config.pooling == "mean" else Architecture.summary
    return Architecture(Words, new_blocks, functools.partial(views, config), FinalNorm, summary, Pooler)
