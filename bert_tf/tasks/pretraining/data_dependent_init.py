"""Initializes a new model from its text, with word frequencies, word vectors, and heads that attend to neighbours.

From random weights, BERT learns word frequencies in a few hundred steps. It then stays on that plateau for thousands,
until its attention finds the neighbouring tokens. Only initial values change here, and training updates them all.

Dimensions: V words in the vocabulary, H the width, D a head's width.
"""

import numpy as np
import scipy.sparse

from bert_tf.checkpoints.weight_names import Weights
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.modernbert_config import ModernBertConfig

_WORDS, _POSITIONS, _SEGMENTS = (f"encoder.embeddings.{name}" for name in ("words", "positions", "segments"))
_HEAD = "masked_lm.dense.kernel"

# The scales are standard deviations, tuned at `tiny`.
_WORD_SCALE, _WAVE_SCALE, _MODERN_WORD_SCALE = 0.05, 0.26, 0.08
_RANDOM_SHARE = 0.3  # of a word's vector is random, to tell unseen words apart
_GAIN = 0.8  # scales the queries and keys that compare sinusoids
_COMMON_SHARE = 0.5  # the size of the direction that all of a ModernBERT's words share
_FAST_PAIRS = 8  # this many RoPE pairs of a head rotate fast enough to tell neighbours apart


def data_dependent_init(config: BertConfig, init: Weights, log_frequencies: np.ndarray, texts: np.ndarray) -> Weights:
    """Returns all weights, given random ones and the token ids [N, L] of some records, with -1 for padding."""
    words = _word_vectors(texts, init[_WORDS] / init[_WORDS].std())
    weights = init | {"masked_lm.bias": log_frequencies - log_frequencies.mean(), _WORDS: _WORD_SCALE * words}
    if isinstance(config, ModernBertConfig):
        weights |= {name: 2 * value for name, value in init.items() if name.endswith(".kernel")}
        weights[_WORDS] = _MODERN_WORD_SCALE * words
        weights |= _rotary_nearby(config, weights)
    elif config.is_plain:
        weights[_HEAD] = init[_HEAD] + 0.1 * np.eye(config.hidden_size)  # a state first predicts its input token
        heads = [(0, head) for head in range(config.num_attention_heads)]  # (block, head)
        if "next_sentence.kernel" in init and min(len(heads), config.num_hidden_layers, config.type_vocab_size) > 1:
            weights |= _matching_words(config, weights)
            heads[-1] = (1, 0)
        weights |= _looking_nearby(config, weights, heads)
    return {name: value.astype(np.float32) for name, value in weights.items()}


def _word_vectors(texts: np.ndarray, init: np.ndarray) -> np.ndarray:
    """Returns word2vec-like vectors [V, H], by an SVD of neighbours' PPMI (Levy and Goldberg 2014)."""
    (size, width), real = init.shape, texts[:, 1:] >= 0
    follows = scipy.sparse.csr_array((np.ones(real.sum()), (texts[:, :-1][real], texts[:, 1:][real])), (size, size))
    pairs = scipy.sparse.hstack([follows, follows.T]).tocoo()  # [V, 2V]: the words after each, and those before
    words, neighbours = pairs.sum(1), pairs.sum(0) ** 0.75
    by_chance = words[pairs.row] * neighbours[pairs.col] / neighbours.sum()
    pairs.data = np.maximum(0, np.log(pairs.data / by_chance))  # pointwise mutual information

    basis = init  # subspace iteration, since ARPACK is slow at finding hundreds of singular vectors
    for _ in range(4):
        basis = np.linalg.qr(pairs @ (pairs.T @ basis))[0]
    _, values, axes = np.linalg.svd(pairs.T @ basis, full_matrices=False)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(width, len(values))))[0].T  # evens out the columns
    vectors = basis @ (axes.T * np.sqrt(values)) @ axes @ turn
    vectors /= np.sqrt(np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)  # halfway to equal lengths
    vectors -= vectors.mean(0)
    return (1 - _RANDOM_SHARE**2) ** 0.5 * vectors / max(vectors.std(), 1e-6) + _RANDOM_SHARE * init


def _offset(head: int) -> int:
    """Returns the relative position that a head first attends to: -1, 1, -2, 2..."""
    return (head // 2 + 1) * (1 if head % 2 else -1)


def _looking_nearby(config: BertConfig, init: Weights, heads: list[tuple[int, int]]) -> Weights:
    """Puts sinusoids in the first D dimensions of the position embeddings, for queries and keys to compare."""
    size = config.hidden_size // config.num_attention_heads
    speeds = np.geomspace(1.5, 0.02, size // 2)  # radians a position
    waves, angles = 2 * len(speeds), np.arange(config.max_position_embeddings)[:, None] * speeds
    weights = {name: init[name].copy() for name in init if name.endswith((_POSITIONS, "query.kernel", "key.kernel"))}
    weights[_POSITIONS][:, :waves] = _WAVE_SCALE * np.hstack([np.cos(angles), np.sin(angles)])

    for number, (block, head) in enumerate(heads):
        query, key = (weights[f"encoder.blocks.{block}.attention.{name}.kernel"] for name in ("query", "key"))
        part = np.s_[:waves, head * size : head * size + waves]
        cos, sin = np.diag(np.cos(_offset(number) * speeds)), np.diag(np.sin(_offset(number) * speeds))
        query[part] += _GAIN * np.block([[cos, sin], [-sin, cos]])  # rotates a position into its neighbour
        key[part] += _GAIN * np.eye(waves)
    return weights


def _matching_words(config: BertConfig, init: Weights) -> Weights:
    """Makes the last head of blocks 0 and 1 count the words that a pair shares, in the last D dimensions.

    In block 0, a token attends to the same word, preferably in the other text, and notes which text had it. In block 1,
    [CLS] averages the second text's notes. Without this, next-sentence accuracy stays near chance for long.
    """
    size = config.hidden_size // config.num_attention_heads
    text, note = (np.resize(signs, size) / size**0.5 for signs in ([1, -1], [1, 1, -1, -1]))  # two directions
    of_text, of_note = np.outer(text, text), np.outer(note, note)
    of_word, weights = np.eye(size) - of_text, {name: value.copy() for name, value in init.items()}
    weights[_WORDS][:, -size:] = 1.6 * init[_WORDS][:, -size:] @ of_word
    weights[_POSITIONS][:, -size:] *= 0.3
    weights[_SEGMENTS][:2] = np.outer([-0.4, 0.4], np.pad(text, (config.hidden_size - size, 0)))

    finding = {"query": 1.8 * of_word - of_text, "key": 1.8 * of_word + of_text}
    finding |= {"value": of_text, "merge": np.outer(text, note)}
    for block, kernels in enumerate((finding, {"key": 1.5 * of_text, "value": of_note, "merge": of_note})):
        for name, kernel in kernels.items():
            weights[f"encoder.blocks.{block}.attention.{name}.kernel"][-size:, -size:] += kernel
    weights["encoder.blocks.1.attention.query.bias"][-size:] += 2 * text
    weights["encoder.pooler.dense.kernel"][-size:, :8] += 0.3 * note[:, None]
    weights["next_sentence.kernel"][:8] += [-0.2, 0.2]  # words found only in the second text suggest a random pair
    return weights


def _rotary_nearby(config: ModernBertConfig, init: Weights) -> Weights:
    """Gives all words a common direction, so that every token has the same query and key. After RoPE, their
    product depends on distance alone, and peaks at the head's `_offset`.
    """
    width, size = config.hidden_size, config.hidden_size // config.num_attention_heads
    common = np.resize([1, -1], width) / width**0.5  # its mean is 0, so a norm keeps it
    rest = init[_WORDS] - np.outer(init[_WORDS] @ common, common)
    words = rest + _COMMON_SHARE * rest.std() * width**0.5 * common
    after_norm = _COMMON_SHARE * (width / (1 + _COMMON_SHARE**2)) ** 0.5

    speeds = config.global_rope_theta ** (-np.arange(0, size, 2) / size)
    gain = size**0.25 / after_norm * (np.arange(size // 2) < _FAST_PAIRS)
    kernel = init[name := "encoder.blocks.0.query_key_value.kernel"].copy()  # [H, 3H]
    for head in range(config.num_attention_heads):
        for first, angles in ((head * size, _offset(head) * speeds), (width + head * size, 0 * speeds)):
            kernel[:, first : first + size] += np.outer(common, np.r_[gain * np.cos(angles), gain * np.sin(angles)])
    return {_WORDS: words, name: kernel}
