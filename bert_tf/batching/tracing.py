"""Traces a function once for batches of every size."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def for_any_size(function: Callable[..., Any], free_axes: int) -> Callable[..., Any]:
    """Leaves each tensor's first `free_axes` dimensions open. `reduce_retracing` gets there only by tracing again."""
    traced = tf.function(function, autograph=False)

    def spec(value: Any) -> Any:
        if not tf.is_tensor(value):
            return value
        return tf.TensorSpec([None if axis < free_axes else n for axis, n in enumerate(value.shape)], value.dtype)

    return lambda *arguments: traced.get_concrete_function(*tf.nest.map_structure(spec, arguments))(*arguments)
