"""DeBERTa-v2 and v3 (He et al. 2021 and 2023). Where they differ from BERT:

- Attention is disentangled. To the product of two tokens' contents, a score adds each token's product with an
  embedding of the distance between them: content to position (c2p), and position to content (p2c).
- Far distances share embeddings, in buckets that widen logarithmically.
- The released models embed neither absolute positions nor segments.
- v2 has a convolution beside its first block.

Distances are counted in the row. A packed example is contiguous, so they are right for each.
Besides the letters of encoder.py: E is the width of the embedding tables, and K that of the convolution.
"""

import functools

import numpy as np
from keras import ops

from bert_tf.modeling import encoder
from bert_tf.modeling.deberta_config import DebertaConfig
from bert_tf.modeling.encoder import Architecture, Block, SelfAttention, attention, split_heads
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


class Embeddings(Part):
    config: DebertaConfig

    def __init__(self, config: DebertaConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype)
        table = functools.partial(self.matrix, columns=config.word_size, autocast=False)
        self.words = table(config.vocab_size, name="words")
        if config.has_segments:
            self.segments = table(config.type_vocab_size, name="segments")
        if config.position_biased_input:
            self.positions = table(config.max_position_embeddings, name="positions")
        is_narrow = config.word_size != config.hidden_size
        self.widen = Dense(config, config.word_size, config.hidden_size, dtype, bias=False) if is_narrow else identity
        self.norm = LayerNorm(config, "float32")

    def call(self, input_ids: Tensor, segment_ids: Tensor | None, position_ids: Tensor | None, seed: Seed) -> Tensor:
        x = ops.take(self.words, ops.cast(input_ids, "int32"), axis=0)  # [B, T, E]
        if self.config.has_segments:
            segment_ids = ops.zeros_like(input_ids) if segment_ids is None else segment_ids
            x = x + ops.take(self.segments, ops.cast(segment_ids, "int32"), axis=0)
        if self.config.position_biased_input:
            if position_ids is None:
                position_ids = ops.expand_dims(ops.arange(ops.shape(input_ids)[1]), 0)
            x = x + ops.take(self.positions, ops.cast(position_ids, "int32"), axis=0)
        return dropout(ops.cast(self.norm(self.widen(x)), self.compute_dtype), self.config.hidden_dropout_prob, seed)


def buckets(config: DebertaConfig, distances: np.ndarray) -> np.ndarray:
    """Returns each distance's row in the table of embeddings. A distance is the query's position minus the key's."""
    if config.position_buckets:
        exact = config.position_buckets // 2  # up to here, each distance has a bucket of its own

        def log(x: np.ndarray | int) -> np.ndarray:  # rounded as in PyTorch, since `ceil` shows the last bit
            return np.log(np.float32(np.divide(x, exact)), dtype=float).astype(np.float32)

        share = log(np.maximum(abs(distances), exact)) / log(config.max_relative_positions - 1)
        far = np.sign(distances) * (exact + np.ceil(share * np.float32(exact - 1)))
        distances = np.where(abs(distances) <= exact, distances, far)
    return np.clip(distances + config.span, 0, 2 * config.span - 1).astype("int32")


class Distances(Part):
    """The embeddings of distances, which all blocks share."""

    def __init__(self, config: DebertaConfig) -> None:
        super().__init__(config, "float32")
        self.table = self.matrix(2 * config.span, config.hidden_size, name="table")
        self.norm = LayerNorm(config, "float32") if config.norm_rel_ebd == "layer_norm" else identity
        self._reach = max(config.max_relative_positions, config.max_position_embeddings)
        self._buckets = buckets(config, np.arange(-self._reach, self._reach + 1))

    def call(self, distances: Tensor, seed: Seed = None) -> Tensor:
        """[1, 2T] -> [1, 2T, H]."""
        places = ops.maximum(ops.minimum(distances, self._reach), -self._reach) + self._reach
        x = self.norm(ops.take(self.table, ops.take(self._buckets, places, axis=0), axis=0))
        return dropout(x, self.config.hidden_dropout_prob, seed)


class DisentangledAttention(SelfAttention):
    config: DebertaConfig
    distances: Distances

    def __init__(self, config: DebertaConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype)
        self._scale = (config.hidden_size // config.num_attention_heads * (1 + len(config.terms))) ** -0.5
        if config.relative_attention and not config.share_att_key:
            if "c2p" in config.terms:
                self.distance_key = Dense(config, config.hidden_size, config.hidden_size, dtype)
            if "p2c" in config.terms:
                self.distance_query = Dense(config, config.hidden_size, config.hidden_size, dtype)

    def call(  # type: ignore[override]
        self, x: Tensor, context: Tensor, bias: Tensor, positions: Tensor | None = None, seed: Seed = None
    ) -> Tensor:
        """`x` [B, Q, H] is `context` [B, T, H] at `positions`, or all of it."""
        config, seeds = self.config, fork(seed, 2)
        split = functools.partial(split_heads, heads=config.num_attention_heads)
        query, key, value = split(self.query(x)), split(self.key(context)), split(self.value(context))
        bias = ops.expand_dims(bias, 1)
        if config.relative_attention and positions is None:
            bias = bias + self.distance_scores(query, key, seeds[0])
        elif config.relative_attention:
            bias = bias + _of_queries(self.distance_scores(split(self.query(context)), key, seeds[0]), positions)
        mixed = attention(query, key, value, bias, config.attention_probs_dropout_prob, seeds[1], self._scale)
        return self.merge(ops.reshape(mixed, ops.shape(x)))

    def distance_scores(self, query: Tensor, key: Tensor, seed: Seed) -> Tensor:
        """Queries and keys [B, T, N, D] -> the sum of the c2p and p2c terms, [B, N, T, T]."""
        config, length, seeds = self.config, ops.shape(key)[1], fork(seed, 2)
        offsets = ops.expand_dims(ops.arange(2 * length, dtype="int32") - length, 0)  # from a token to the other
        terms = []
        # Looked up in each block: gradient checkpointing passes no gradient to what is made outside the block.
        if "c2p" in config.terms:
            as_keys = self.key if config.share_att_key else self.distance_key
            terms.append(_by_pair(query, as_keys(self.distances(-offsets, seeds[0])) * self._scale))
        if "p2c" in config.terms:
            as_queries = self.query if config.share_att_key else self.distance_query
            by_key = _by_pair(key, as_queries(self.distances(offsets, seeds[1])) * self._scale)
            terms.append(ops.transpose(by_key, (0, 1, 3, 2)))
        return ops.cast(sum(terms[1:], terms[0]), "float32")


def _by_pair(tokens: Tensor, by_offset: Tensor) -> Tensor:
    """Returns [B, N, T, T]: at (i, j), the product of token i and the vector for the offset j - i.

    `tokens` is [B, T, N, D], and `by_offset` [1, 2T, H] runs from the offset -T. Of the products with every offset,
    each token needs T in a run, which starts one column earlier than the last token's. Cutting the same numbers into
    rows that are one shorter lines the runs up (Huang et al. 2018), at far less cost than a gather and its gradient.
    """
    rows, length, heads, _ = ops.shape(tokens)
    by_offset = ops.transpose(split_heads(by_offset, heads), (0, 2, 3, 1))  # [1, N, D, 2T]
    products = ops.matmul(ops.transpose(tokens, (0, 2, 1, 3)), by_offset)  # [B, N, T, 2T]
    in_line = ops.reshape(products, (rows, heads, 2 * length * length))[:, :, length:]
    return ops.reshape(in_line, (rows, heads, length, 2 * length - 1))[:, :, :, :length]


def _of_queries(scores: Tensor, positions: Tensor) -> Tensor:
    """[B, N, T, T] at positions [B, Q] -> [B, N, Q, T]."""
    rows, heads, length, _ = ops.shape(scores)
    starts = ops.reshape(ops.arange(heads, dtype="int32") * length, (1, heads, 1))
    places = ops.reshape(starts + ops.expand_dims(ops.cast(positions, "int32"), 1), (rows, -1))
    chosen = gather_positions(ops.reshape(scores, (rows, heads * length, length)), places)
    return ops.reshape(chosen, (rows, heads, ops.shape(positions)[1], length))


class DisentangledBlock(Block):
    config: DebertaConfig

    def new_attention(self, dtype: str | None) -> Part:
        return DisentangledAttention(self.config, dtype)

    def call(self, x: Tensor, bias: Tensor, positions: Tensor | None = None, seed: Seed = None) -> Tensor:
        """BERT's block, but its attention is told where the queries are."""
        rate, seeds, context = self.config.hidden_dropout_prob, fork(seed, 3), x
        if positions is not None:
            x = gather_positions(x, positions)
            bias = bias if bias.shape[1] == 1 else gather_positions(bias, positions)

        x = self.attention_norm(x + dropout(self.attention(x, context, bias, positions, seeds[0]), rate, seeds[1]))
        transformed = self.contract(activation(self.config.hidden_act)(self.expand(x)))
        return self.output_norm(x + dropout(transformed, rate, seeds[2]))


class ConvolvingBlock(DisentangledBlock):
    """v2's first block, which adds a convolution of its input to its output."""

    def __init__(self, config: DebertaConfig, dtype: str | None, width: int) -> None:
        super().__init__(config, dtype)
        self._width = width
        self.convolution = Dense(config, width * config.hidden_size, config.hidden_size, dtype)
        self.convolution_norm = LayerNorm(config, dtype)

    def call(self, x: Tensor, bias: Tensor, positions: Tensor | None = None, seed: Seed = None) -> Tensor:
        seeds, windows = fork(seed, 2), _windows(x, bias, self._width)
        windows = windows if positions is None else gather_positions(windows, positions)
        convolved = dropout(self.convolution(windows), self.config.hidden_dropout_prob, seeds[0])
        x = super().call(x, bias, positions, seeds[1])
        return self.convolution_norm(x + activation(self.config.conv_act)(convolved))


def _windows(x: Tensor, bias: Tensor, width: int) -> Tensor:
    """Returns [B, T, K × H]: the states around each token, with zeros for any that it may not attend to."""
    rows, length, size = ops.shape(x)
    here = ops.expand_dims(ops.arange(length, dtype="int32"), 1)
    around = here + ops.arange(width, dtype="int32") - width // 2  # [T, K]
    there = ops.maximum(ops.minimum(around, length - 1), 0)
    pairs = there if bias.shape[1] == 1 else here * length + there
    is_seen = (ops.take(ops.reshape(bias, (rows, -1)), pairs, axis=1) > -1) & ops.equal(around, there)  # [B, T, K]
    states = ops.reshape(gather_positions(x, ops.reshape(there, (1, -1))), (rows, length, width, size))
    return ops.reshape(states * ops.expand_dims(ops.cast(is_seen, x.dtype), 3), (rows, length, width * size))


class Pooler(encoder.Pooler):
    config: DebertaConfig

    def call(self, cls_state: Tensor) -> Tensor:
        return activation(self.config.pooler_hidden_act)(self.dense(cls_state))


def new_blocks(config: DebertaConfig, dtype: str | None) -> list[Part]:
    width = config.conv_kernel_size
    blocks: list[Part] = [ConvolvingBlock(config, dtype, width)] if width else []
    blocks += [DisentangledBlock(config, dtype) for _ in range(len(blocks), config.num_hidden_layers)]
    if config.relative_attention:
        distances = Distances(config)
        for block in blocks:
            block.attention.distances = distances
    return blocks


ARCHITECTURE = Architecture(embeddings=Embeddings, blocks=new_blocks, pooler=Pooler)
