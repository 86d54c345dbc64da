"""`tasks.classification.windows` as TensorFlow ops, so that a text signature reads the whole of a long text."""

from collections.abc import Callable

import tensorflow as tf

from bert_tf.export.graph_tokenizer import GraphTokenizer
from bert_tf.modeling.layers import Tensors
from bert_tf.tasks.classification.windows import OVERLAP_DIVISOR, Windows


def encode(tokenizer: GraphTokenizer, texts: list[tf.Tensor], max_length: int) -> tuple[Tensors, tf.Tensor]:
    """One text or a pair, each [B] -> the encoder's inputs for all W windows, and the row of each window, [W]."""
    parts, room = [tokenizer.ids(text, None) for text in texts], max_length - 1 - len(texts)
    lengths = [part.row_lengths() for part in parts]
    longest = tf.reduce_max(lengths, 0)
    kept = tf.minimum(tf.add_n(lengths) - longest, room // 2)  # tokens kept of a pair's shorter text
    size = room - kept

    # This mirrors `even_windows`, which rounds in float64.
    last_start = tf.maximum(longest - size, 0)
    steps = -(-last_start // (size - size // OVERLAP_DIVISOR))
    numbers = tf.ragged.range(steps + 1)  # [B, (windows)]
    rows = numbers.value_rowids()
    stride = tf.cast(last_start, tf.float64) / tf.cast(tf.maximum(steps, 1), tf.float64)
    starts = tf.cast(tf.round(tf.cast(numbers.values, tf.float64) * tf.gather(stride, rows)), tf.int64)

    windows, first_is_longer = [], lengths[0] == longest
    for part, is_longer in zip(parts, (first_is_longer, ~first_is_longer), strict=False):
        first = tf.gather(part.row_starts(), rows) + tf.where(tf.gather(is_longer, rows), starts, 0)
        count = tf.gather(tf.where(is_longer, tf.minimum(size, longest), kept), rows)
        windows.append(tf.gather(part.values, tf.ragged.range(first, first + count)))
    return tokenizer.joined(windows, room), rows


def pooled_logits(rule: Windows, serve: Callable[[Tensors], Tensors], windows: Tensors, rows: tf.Tensor) -> tf.Tensor:
    """Returns [B, outputs]. It runs a few windows at a time, so that memory does not grow with a text's length."""

    def score(first: tf.Tensor, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        stop = first + rule.per_section
        section = {name: values[first:stop] for name, values in windows.items()}
        return stop, tf.concat([logits, serve(section)["logits"]], 0)

    _, logits = tf.while_loop(
        lambda first, _: first < tf.size(rows),
        score,
        (tf.constant(0), tf.zeros([0, rule.num_logits])),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, rule.num_logits])),
        parallel_iterations=1,
    )
    if not rule.sharpness:
        return tf.math.segment_mean(logits, rows)
    largest = tf.math.segment_max(logits, rows)  # subtracted, so that exp cannot overflow
    mean = tf.math.segment_mean(tf.exp(rule.sharpness * (logits - tf.gather(largest, rows))), rows)
    return largest + tf.math.log(mean) / rule.sharpness
