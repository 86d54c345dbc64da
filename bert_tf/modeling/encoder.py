"""The BERT encoder (Devlin et al. 2019), top down.

Shapes are written with a letter per dimension:

    B  rows in the batch        H  hidden size
    T  tokens in a row          N  attention heads
    Q  query tokens (T, or      D  size of one head, H / N
       fewer in the last block)
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import keras
from keras import ops

from bert_tf import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import (
    Dense,
    LayerNorm,
    Part,
    Seed,
    Tensor,
    activation,
    dropout,
    fork,
    gather_positions,
    identity,
)

INPUTS = ("input_ids", "input_mask", "segment_ids", "position_ids", "attention_mask", "output_positions")
_FUSED_ATTENTION = ("jax", "torch")  # backends with one kernel for all of attention, but not for its dropout


class Encoder(keras.Model):
    """Token ids in, a vector for each token out.

    Takes a dictionary, in which all but `input_ids` is optional:

        input_ids         [B, T]
        input_mask        [B, T]     1 for a token, 0 for padding
        segment_ids       [B, T]     0 for the first text, 1 for the second
        position_ids      [B, T]     0, 1, 2... by default
        attention_mask    [B, T, T]  1 where token i may look at token j
        output_positions  [B, Q]     run the last block for these tokens alone

    Args:
        config: The encoder's shape.
        pooler: False leaves out the pooler and `pooled_output`, as token-level tasks do.
        recompute: Gradient checkpointing: saves memory by running each block again in the backward pass.

    Returns:
        When called, `sequence_output` [B, Q, H], and `pooled_output` [B, H] for its first position.
        `all_layers=True` adds `embedding_output`, and `layer_outputs`, a list of every block's output.

    >>> from bert_tf import BertConfig, BertEncoder
    >>> encoder = BertEncoder(BertConfig.named("tiny", vocab_size=100))
    >>> tuple(encoder({"input_ids": keras.ops.array([[2, 57, 3]])})["sequence_output"].shape)
    (1, 3, 128)
    """

    def __init__(self, config: BertConfig, *, pooler: bool = True, recompute: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config, self.recompute, self.architecture = config, recompute, config.architecture()
        dtype = self.dtype_policy.name
        self.embeddings = self.architecture.embeddings(config, dtype)
        self.blocks = self.architecture.blocks(config, dtype)
        self.final_norm = self.architecture.final_norm(config, dtype)
        self.pooler: Any = self.architecture.pooler(config, dtype) if pooler else None
        self.seeds = keras.random.SeedGenerator()
        self.built = True

    def call(
        self, inputs: Mapping[str, Tensor], training: bool = False, all_layers: bool = False, seed: Seed = None
    ) -> dict[str, Any]:
        """Dropout is on with a `seed`, or with `training=True`, which draws one."""
        _check_inputs(inputs, self.config)
        if training and seed is None:
            seed = self.seeds.next()
        embedding_seed, *block_seeds = fork(seed, 1 + len(self.blocks))

        bias = self.architecture.attention_bias(inputs)
        x = self.embeddings(inputs["input_ids"], inputs.get("segment_ids"), inputs.get("position_ids"), embedding_seed)
        states = [x]
        for depth, (block, block_seed) in enumerate(zip(self.blocks, block_seeds, strict=True), 1):
            # Nothing attends to the last block's output, so positions that nobody reads need not be computed.
            positions = inputs.get("output_positions") if depth == len(self.blocks) else None
            run = functools.partial(block, bias=bias, positions=positions, seed=block_seed)
            x = keras.remat(run)(x) if self.recompute and seed is not None else run(x)
            states.append(x)
        x = states[-1] = self.final_norm(x)

        outputs = {"sequence_output": x}
        if self.pooler is not None and self.architecture.cls_sees_text:
            outputs["pooled_output"] = self.pooler(self.architecture.summary(x, inputs))
        if all_layers:
            outputs |= {"embedding_output": states[0], "layer_outputs": states[1:]}
        return outputs


class Embeddings(Part):
    """Sums each token's word, segment and position embeddings."""

    def __init__(self, config: BertConfig, dtype: str | None = None, size: int | None = None) -> None:
        super().__init__(config, dtype)
        size = size or config.hidden_size
        # No autocast, which would cast a whole table to read a few rows of it.
        table = functools.partial(self.matrix, columns=size, autocast=False)
        self.words = table(config.vocab_size, name="words")
        self.segments = table(config.type_vocab_size, name="segments")
        self.positions = table(config.max_position_embeddings, name="positions")
        self.norm = LayerNorm(config, "float32", size)

    def call(self, input_ids: Tensor, segment_ids: Tensor | None, position_ids: Tensor | None, seed: Seed) -> Tensor:
        if segment_ids is None:
            segment_ids = ops.zeros_like(input_ids)
        if position_ids is None:
            position_ids = ops.expand_dims(ops.arange(ops.shape(input_ids)[1]), 0)
        word = ops.take(self.words, ops.cast(input_ids, "int32"), axis=0)  # [B, T, H]
        segment = ops.take(self.segments, ops.cast(segment_ids, "int32"), axis=0)
        position = ops.take(self.positions, ops.cast(position_ids, "int32"), axis=0)
        x = ops.cast(self.norm(word + segment + position), self.compute_dtype)
        return dropout(x, self.config.hidden_dropout_prob, seed)


class Block(Part):
    """A post-norm Transformer block: self-attention, then a feed-forward network."""

    def __init__(self, config: BertConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype)
        self.attention = self.new_attention(dtype)
        self.attention_norm = LayerNorm(config, dtype)
        self.expand = Dense(config, config.hidden_size, config.intermediate_size, dtype)
        self.contract = Dense(config, config.intermediate_size, config.hidden_size, dtype)
        self.output_norm = LayerNorm(config, dtype)
        self.autocast = False  # `bias` stays float32

    def new_attention(self, dtype: str | None) -> Part:
        return SelfAttention(self.config, dtype)

    def call(self, x: Tensor, bias: Tensor, positions: Tensor | None = None, seed: Seed = None) -> Tensor:
        rate, act, seeds = self.config.hidden_dropout_prob, activation(self.config.hidden_act), fork(seed, 3)
        context = x  # [B, T, H]
        if positions is not None:
            x = gather_positions(x, positions)  # [B, Q, H]
            bias = bias if bias.shape[1] == 1 else gather_positions(bias, positions)

        attended = self.attention(x, context, bias, seeds[0])
        x = self.attention_norm(x + dropout(attended, rate, seeds[1]))
        transformed = self.contract(act(self.expand(x)))
        return self.output_norm(x + dropout(transformed, rate, seeds[2]))


class SelfAttention(Part):
    """softmax(QKᵀ / √D) V, in N heads at once."""

    def __init__(self, config: BertConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype)
        self.query, self.key, self.value, self.merge = (
            Dense(config, config.hidden_size, config.hidden_size, dtype) for _ in range(4)
        )
        self.autocast = False  # `bias` stays float32

    def call(self, x: Tensor, context: Tensor, bias: Tensor, seed: Seed = None) -> Tensor:
        """Queries come from `x` [B, Q, H], keys and values from `context` [B, T, H]. Only the last block's differ."""
        query, key, value = (
            split_heads(y, self.config.num_attention_heads)  # [B, Q or T, N, D]
            for y in (self.query(x), self.key(context), self.value(context))
        )
        return self.merge(ops.reshape(self.attend(query, key, value, bias, seed), ops.shape(x)))  # [B, Q, H]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, seed: Seed) -> Tensor:
        return masked_attention(query, key, value, bias, self.config.attention_probs_dropout_prob, seed)


def split_heads(x: Tensor, heads: int) -> Tensor:
    return ops.reshape(x, (*ops.shape(x)[:2], heads, x.shape[2] // heads))


def masked_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, rate: float, seed: Seed) -> Tensor:
    """Attends with a `bias` [B, 1 or Q, T] that is only a mask, which allows a fused kernel."""
    bias = ops.expand_dims(bias, 1)  # the same for every head
    if keras.backend.backend() in _FUSED_ATTENTION and (seed is None or rate == 0):
        return _fused_attention(query, key, value, bias)
    return attention(query, key, value, bias, rate, seed)


def attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, rate: float, seed: Seed, scale: float | None = None
) -> Tensor:
    query = ops.transpose(query * (scale or query.shape[3] ** -0.5), (0, 2, 1, 3))  # [B, N, Q, D]
    key = ops.transpose(key, (0, 2, 3, 1))  # [B, N, D, T]
    scores = ops.cast(ops.matmul(query, key), "float32") + bias  # [B, N, Q, T]
    weights = ops.cast(ops.softmax(scores), value.dtype)
    # This drops whole tokens from another token's view, as the Transformer's authors did.
    weights = dropout(weights, rate, seed)
    value = ops.transpose(value, (0, 2, 1, 3))  # [B, N, T, D]
    return ops.transpose(ops.matmul(weights, value), (0, 2, 1, 3))  # [B, Q, N, D]


class Pooler(Part):
    """Turns the state of [CLS] into a vector for the whole example. Next-sentence prediction trains it."""

    def __init__(self, config: BertConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype)
        self.dense = Dense(config, config.hidden_size, config.hidden_size, dtype)

    def call(self, cls_state: Tensor) -> Tensor:
        return ops.tanh(self.dense(cls_state))


def attention_bias(inputs: Mapping[str, Tensor]) -> Tensor:
    """Returns the additive mask [B, 1 or T, T]. It uses -1e9, since -inf would make a row of only padding NaN."""
    real = inputs.get("input_mask", ops.ones_like(inputs["input_ids"]))  # [B, T]
    allowed = ops.expand_dims(ops.cast(real, "float32"), 1)
    if "attention_mask" in inputs:
        allowed = allowed * ops.cast(inputs["attention_mask"], "float32")
    return (allowed - 1) * 1e9


def new_blocks(config: BertConfig, dtype: str | None) -> list[Part]:
    return [Block(config, dtype) for _ in range(config.num_hidden_layers)]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The parts of `Encoder`, each built from the config and the dtype. Other architectures replace some of them."""

    embeddings: Callable[[Any, str | None], Part] = Embeddings
    blocks: Callable[[Any, str | None], list[Part]] = new_blocks
    attention_bias: Callable[[Mapping[str, Tensor]], Any] = attention_bias  # each block gets what this gives
    final_norm: Callable[[Any, str | None], Callable[[Tensor], Tensor]] = lambda config, dtype: identity
    summary: Callable[[Tensor, Mapping[str, Tensor]], Tensor] = lambda states, inputs: states[:, 0]  # for the pooler
    pooler: Callable[[Any, str | None], Part] = Pooler
    cls_sees_text: bool = True


def _fused_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Calls the backend's attention with the arguments that cuDNN's kernel needs."""
    rows, queries, length = query.shape[0], query.shape[1], key.shape[1]
    # Not `bias == 0`: padding that may look nowhere must look everywhere, or the kernel's gradients are NaN.
    mask = bias == ops.max(bias, axis=-1, keepdims=True)
    mask = ops.broadcast_to(mask, (rows, 1, queries, length))
    even = queries % 2 == 0 and length % 2 == 0  # the kernel has no gradient for odd lengths
    # Outside of jit, Keras's kernel for a TPU would apply the first row's mask to every row.
    on_tpu = keras.backend.backend() == "jax" and keras.distribution.list_devices()[0].startswith("tpu")
    return ops.dot_product_attention(
        query, key, value, mask=mask, flash_attention=None if even and not on_tpu else False
    )


def _check_inputs(inputs: Mapping[str, Tensor], config: BertConfig) -> None:
    """Refuses inputs that would silently give a wrong answer."""
    if unknown := set(inputs) - set(INPUTS):  # such as token_type_ids
        raise InputError(f"The encoder has no input {unknown.pop()!r}. Its inputs are {', '.join(INPUTS)}.")
    if "attention_mask" in inputs and len(inputs["attention_mask"].shape) != 3:
        raise InputError("attention_mask is pairwise, [batch, length, length]. Give padding as input_mask.")
    length, positions = inputs["input_ids"].shape[-1], config.max_position_embeddings
    if "position_ids" not in inputs and isinstance(length, int) and length > positions:  # a GPU's lookup would not fail
        raise InputError(f"The rows have {length} tokens, but the model has {positions} positions. Cut them to that.")
