"""The small parts that the encoder and the heads are made of."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
from keras import ops

from bert_tf.modeling.config import BertConfig

Tensor = Any  # of whichever backend Keras runs on
Tensors = dict[str, Tensor]
Seed = Tensor | None  # two integers; None turns dropout off


# A backend's faster forms of the `replaceable` functions, by name. See `training.cpu_gradients`.
REPLACEMENTS: contextvars.ContextVar[Mapping[str, Callable[..., Tensor]]] = contextvars.ContextVar("replacements")


def replaceable(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return functools.wraps(function)(lambda *args: REPLACEMENTS.get({}).get(function.__name__, function)(*args))


@replaceable
def gelu_erf(x: Tensor) -> Tensor:
    # Not ops.gelu, whose erf form makes an ONNX file that will not load.
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


def _gelu_tanh(x: Tensor) -> Tensor:
    scale = math.sqrt(2 / math.pi)
    return 0.5 * x * (1 + ops.tanh(x * (scale + scale * 0.044715 * ops.square(x))))


def identity(x: Tensor) -> Tensor:
    return x


def activation(name: str) -> Callable[[Tensor], Tensor]:
    return {"gelu": gelu_erf, "gelu_new": _gelu_tanh, "identity": identity}.get(name) or keras.activations.get(name)


class _Fixed(keras.random.SeedGenerator):
    """Hands a tensor to `keras.random`, which takes only Python integers and generators as seeds."""

    def __init__(self, seed: Tensor) -> None:  # without the parent's, which makes a state variable
        self._seed = seed

    def next(self, ordered: bool = True) -> Tensor:
        return self._seed


def fork(seed: Seed, count: int) -> list[Seed]:
    """Splits a seed into `count` independent seeds."""
    if seed is None:
        return [None] * count
    seeds = keras.random.randint((count, 2), 0, 2**31 - 1, seed=_Fixed(seed))
    return list(ops.unstack(ops.cast(seeds, seed.dtype)))


def dropout(x: Tensor, rate: float, seed: Seed) -> Tensor:
    """Stateless dropout. Keras's layer is stateful, and gives every replica the same mask.

    A seed also makes a resumed run exact, and lets gradient checkpointing draw the same mask again.
    """
    if seed is None or rate == 0:
        return x
    # Drawing a number for every element would cost as much as a matrix product. Rows and columns draw one odd number
    # each instead: the product of two, as it overflows 32 bits, is as evenly spread, and independent of its neighbours.
    *leading, width = ops.shape(x)
    count = math.prod(leading)
    odd = 2 * keras.random.randint((count + width,), -(2**30), 2**30, seed=_Fixed(seed)) + 1
    products = ops.expand_dims(odd[:count], 1) * odd[count:]
    kept = ops.reshape(products >= round((rate - 0.5) * 2**32), ops.shape(x))
    return x * (ops.cast(kept, x.dtype) * (1 / (1 - rate)))


def gather_positions(x: Tensor, positions: Tensor) -> Tensor:
    """[B, T, D] at positions [B, P] -> [B, P, D]."""
    batch, length, width = ops.shape(x)
    flat_positions = positions + ops.expand_dims(ops.arange(batch, dtype=positions.dtype) * length, 1)
    return ops.take(ops.reshape(x, (-1, width)), flat_positions, axis=0)


_PLACEHOLDER: contextvars.ContextVar[Callable[..., Tensor] | None] = contextvars.ContextVar("skip", default=None)


@contextlib.contextmanager
def skip_initialization(placeholder: Callable[..., Tensor]) -> Iterator[None]:
    """Fills new matrices, which are about to be loaded, with `placeholder(shape, dtype)`."""
    token = _PLACEHOLDER.set(placeholder)
    try:
        yield
    finally:
        _PLACEHOLDER.reset(token)


def initialize(weight: keras.Variable) -> None:
    """Runs the initializer that `skip_initialization` skipped."""
    if initializer := getattr(weight, "deferred_initializer", None):
        weight.assign(initializer(weight.shape))


class Part(keras.layers.Layer):
    """A layer whose sizes come from the config, so that its weights exist as soon as it does."""

    def __init__(self, config: BertConfig, dtype: str | None = None) -> None:
        super().__init__(dtype=dtype)
        self.config = config
        self.built = True

    __call__: Callable[..., Tensor]  # Keras's, which runs `call`

    def matrix(self, rows: int, columns: int, **options: Any) -> keras.Variable:
        initializer = keras.initializers.TruncatedNormal(stddev=self.config.initializer_range)
        weight = self.add_weight(shape=(rows, columns), initializer=_PLACEHOLDER.get() or initializer, **options)
        weight.deferred_initializer = initializer
        return weight


class Dense(Part):
    def __init__(
        self, config: BertConfig, inputs: int, outputs: int, dtype: str | None = None, bias: bool = True
    ) -> None:
        super().__init__(config, dtype)
        self.kernel = self.matrix(inputs, outputs, name="kernel")
        self.bias = self.add_weight(shape=(outputs,), initializer="zeros", name="bias") if bias else 0

    def call(self, x: Tensor) -> Tensor:
        # One 2-D product. On a 3-D input, TensorFlow builds the kernel's gradient once for each row of the batch.
        inputs, outputs = self.kernel.shape
        y = ops.matmul(ops.reshape(x, (-1, inputs)), self.kernel) + self.bias
        return ops.reshape(y, (*ops.shape(x)[:-1], outputs))


class LayerNorm(Part):
    """Always computes in float32, since epsilon is below the smallest float16."""

    def __init__(
        self, config: BertConfig, dtype: str | None = None, size: int | None = None, bias: bool = True
    ) -> None:
        super().__init__(config, dtype)
        shape = (size or config.hidden_size,)
        self.gamma = self.add_weight(shape=shape, initializer="ones", autocast=False, name="gamma")
        self.beta = self.add_weight(shape=shape, initializer="zeros", autocast=False, name="beta") if bias else 0

    def call(self, x: Tensor) -> Tensor:
        y = standardize(ops.cast(x, "float32"), self.config.layer_norm_eps) * self.gamma + self.beta
        return ops.cast(y, self.compute_dtype)


@replaceable
def standardize(x: Tensor, epsilon: float) -> Tensor:
    centred = x - ops.mean(x, axis=-1, keepdims=True)
    variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
    return centred * ops.rsqrt(variance + epsilon)


def named_weights(layer: keras.layers.Layer, prefix: str = "") -> dict[str, keras.Variable]:
    """Returns each weight under its first attribute path, such as "blocks.0.attention.query.kernel"."""
    weights: dict[str, keras.Variable] = {}
    for name, value in (vars(layer) | vars(layer).get("_modules", {})).items():  # PyTorch keeps sublayers there
        children = {f"{name}.{i}": v for i, v in enumerate(value)} if isinstance(value, list) else {name: value}
        for path, child in {} if name.startswith("_") else children.items():
            if isinstance(child, keras.Variable):
                weights[prefix + path] = child
            elif isinstance(child, keras.layers.Layer):
                weights |= named_weights(child, f"{prefix}{path}.")
    first_names = {id(weight): name for name, weight in reversed(weights.items())}
    return {name: weight for name, weight in weights.items() if first_names[id(weight)] == name}
