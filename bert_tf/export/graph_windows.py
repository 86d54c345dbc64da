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


def pooled(rule: Windows, serve: Callable[[Tensors], Tensors], windows: Tensors, rows: tf.Tensor) -> Tensors:
    """Returns each row's outputs. It runs a few windows at a time, so that memory does not grow with the text."""

    def section(first: tf.Tensor | int) -> Tensors:
        return serve({name: values[first : first + rule.per_section] for name, values in windows.items()})

    def append(first: tf.Tensor, done: Tensors) -> tuple[tf.Tensor, Tensors]:
        joined = {name: tf.concat([done[name], values], 0) for name, values in section(first).items()}
        return first + rule.per_section, joined

    start = section(0)
    shapes = {name: tf.TensorShape([None, *values.shape[1:]]) for name, values in start.items()}
    _, outputs = tf.while_loop(
        lambda first, _: first < tf.size(rows),
        append,
        (tf.constant(rule.per_section), start),
        shape_invariants=(tf.TensorShape([]), shapes),
        parallel_iterations=1,
    )
    logits, largest = outputs["logits"], {name: tf.math.segment_max(values, rows) for name, values in outputs.items()}
    if not rule.sharpness:
        return largest | {"logits": tf.math.segment_mean(logits, rows)}
    shifted = logits - tf.gather(largest["logits"], rows)  # so that exp cannot overflow
    mean = tf.math.segment_mean(tf.exp(rule.sharpness * shifted), rows)
    return largest | {"logits": largest["logits"] + tf.math.log(mean) / rule.sharpness}
