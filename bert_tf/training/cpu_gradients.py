"""GELU and layer norm with their gradients written out, for TensorFlow without XLA.

Nothing fuses elementwise ops there, so each is a pass over memory, and automatic differentiation makes about twice as
many as these formulas do.
"""

import contextlib
import math
from collections.abc import Callable, Iterator

import tensorflow as tf

from bert_tf.modeling.layers import REPLACEMENTS

_WithGradient = tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    token = REPLACEMENTS.set({"gelu_erf": gelu_erf, "standardize": standardize})
    try:
        yield
    finally:
        REPLACEMENTS.reset(token)


@tf.custom_gradient
def gelu_erf(x: tf.Tensor) -> _WithGradient:
    """x Φ(x), whose derivative is Φ(x) + x φ(x). On a CPU, these ops are faster in float32 than in bfloat16."""
    dtype, x = x.dtype, tf.cast(x, tf.float32)
    scaled = x * math.sqrt(0.5)
    cdf = 0.5 * tf.math.erf(scaled) + 0.5

    def gradient(dy: tf.Tensor) -> tf.Tensor:
        slope = cdf + scaled * tf.exp(-0.5 * math.log(math.pi) - tf.square(scaled))
        return tf.cast(tf.cast(dy, tf.float32) * slope, dtype)

    return tf.cast(x * cdf, dtype), gradient


def standardize(x: tf.Tensor, epsilon: float) -> tf.Tensor:
    @tf.custom_gradient
    def with_gradient(x: tf.Tensor) -> _WithGradient:
        centred = x - _mean(x)
        scale = tf.math.rsqrt(_mean(tf.square(centred)) + epsilon)
        y = centred * scale
        return y, lambda dy: (dy - _mean(dy) - y * _mean(dy * y)) * scale

    return with_gradient(x)


def _mean(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, -1, keepdims=True)
