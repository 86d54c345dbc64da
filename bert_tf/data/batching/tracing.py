"""Saves tracing time, with one trace for all batch sizes, and one for all of BERT's blocks."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from bert_tf.modeling.encoder import Block

_PATCHING = threading.Lock()


def for_any_size(function: Callable[..., Any], free_axes: int) -> Callable[..., Any]:
    """Leaves each tensor's first `free_axes` dimensions open. `reduce_retracing` gets there only by tracing again."""
    traced = tf.function(function, autograph=False)

    def spec(value: Any) -> Any:
        if not tf.is_tensor(value):
            return value
        return tf.TensorSpec([None if axis < free_axes else n for axis, n in enumerate(value.shape)], value.dtype)

    return lambda *arguments: traced.get_concrete_function(*tf.nest.map_structure(spec, arguments))(*arguments)


@contextlib.contextmanager
def traced_as_one(blocks: Sequence[keras.layers.Layer]) -> Iterator[None]:
    """Makes BERT's blocks share one traced function, which takes a block's weights as arguments.

    TensorFlow inlines it, and so runs the same graph. With gradients it would save no time.
    """
    alike: list[Any] = [block for block in dict.fromkeys(blocks) if type(block) is Block and "call" not in vars(block)]

    @tf.function(autograph=False)
    def shared(weights: list[tf.Variable], *inputs: Any, **more: Any) -> tf.Tensor:
        with keras.StatelessScope(list(zip(alike[0].weights, weights, strict=True))):
            return Block.call(alike[0], *inputs, **more)

    with _PATCHING if alike else contextlib.nullcontext():  # a program's threads may trace one model at once
        for block in alike:
            block.__dict__["call"] = functools.partial(shared, [weight.value for weight in block.weights])
        try:
            yield
        finally:
            for block in alike:
                del block.__dict__["call"]
