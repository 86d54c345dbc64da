"""Adam with decoupled weight decay in three variants, and Muon in two, in `keras.ops` for both backends.

Keras's optimizers clip each replica's gradient before the sum, and cannot leave out the bias correction.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import keras
import numpy as np
from keras import ops

from bert_tf.modeling.layers import Tensor, Tensors
from bert_tf.training.used_words import WORD_TABLE, UsedWords, spread

BETA_1, BETA_2, EPSILON, MAX_NORM = 0.9, 0.999, 1e-6, 1.0
MUON_MOMENTUM, BETA_2_BESIDE_MUON = 0.95, 0.98
# `scaled_muon` trains these at a fraction of the rate. At the full rate, a short run loses the next-sentence heads that
# its data-dependent initialization gave it, and stays near chance. The fraction is the first that was tried.
_SLOW_WEIGHTS = ("encoder.embeddings.positions", "encoder.embeddings.segments", "encoder.pooler.", "next_sentence.")
_SLOW_RATE = 0.2
_FIRST_LOSS_SCALE, _LOSS_SCALE_GROWTH_STEPS = 2.0**15, 1000
_WORD_MOMENTS = (f"{WORD_TABLE}.m", f"{WORD_TABLE}.v")
Scale = float | tuple[float, ...]  # one for a layer, or one for each of its outputs
LayerTensors = list[tuple[keras.Variable, Tensor, list[keras.Variable]]]  # each weight, its gradient and its moments


def read(variable: keras.Variable) -> Tensor:
    """Returns the present value. On TensorFlow, `ops.convert_to_tensor` would return the variable itself."""
    return ops.stop_gradient(variable)


def global_norm(tensors: list[Tensor]) -> Tensor:
    return ops.sqrt(sum(ops.sum(tensor * tensor) for tensor in tensors))


def update_layer(tensors: LayerTensors, scalars: Tensors, beta_2: float, lamb: bool, guard: bool, parts: int) -> None:
    """Assigns new values to a layer's weights and moments. With `guard`, only if the gradient was finite.

    Muon treats each matrix as `parts` matrices, side by side. The word table's gradient and moments may have only the
    rows of `UsedWords`, and `scalars` then has its `places`.
    """
    for variable, scaled_gradient, moment_variables in tensors:
        weight, *moments = map(read, (variable, *moment_variables))
        gradient = scaled_gradient * scalars["gradient_factor"]
        change, *new = (
            _muon(gradient, moments[0], parts) if len(moments) == 1 else _adam(gradient, scalars, beta_2, *moments)
        )
        if change.shape != weight.shape:
            change = spread(change, scalars["word_places"])
        if len(weight.shape) > 1:  # biases and norms do not decay
            change += scalars["weight_decay"] * weight
            if lamb:  # You et al. 2020: a layer moves in proportion to its own size
                weight_norm, change_norm = global_norm([weight]), global_norm([change])
                change *= ops.where((weight_norm > 0) & (change_norm > 0), weight_norm / change_norm, 1.0)
        new.append(weight - scalars["rate"] * change)
        for target, before, value in zip((*moment_variables, variable), (*moments, weight), new, strict=True):
            target.assign(ops.where(scalars["finite"], value, before) if guard else value)


class Optimizer:
    """Must be created in the devices' scope. The caller counts the steps, so `state` is all that is saved."""

    def __init__(
        self,
        variables: Mapping[str, keras.Variable],
        name: str,
        weight_decay: float = 0.01,
        scale_loss: bool = False,
        layer_rate_decay: float = 1.0,
        unfreeze_steps: int = 0,
        weight_scales: Mapping[str, Scale] | None = None,
        used_words: UsedWords | None = None,
    ) -> None:
        """A weight with a scale s is trained as if the variable were the weight / s. A layer has a single scale."""
        self._weight_scales = weight_scales or {}
        self._layer_rate_decay, self._unfreeze_steps = layer_rate_decay, unfreeze_steps
        self.variables, self._depths = dict(variables), _depths(variables)
        self._name, self._weight_decay, self._scale_loss = name, weight_decay, scale_loss
        # float16 cannot hold small gradients, so its backward pass runs on a multiple of the loss.
        self.loss_scale = _new_variable((), _FIRST_LOSS_SCALE if scale_loss else 1.0)
        self.used_words = used_words if WORD_TABLE in variables else None
        self.gradient_shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
        if self.used_words:
            self.gradient_shapes[WORD_TABLE] = len(self.used_words.ids), variables[WORD_TABLE].shape[1]
        self.moments = {
            f"{name}.{moment}": _new_variable(shape)
            for name, shape in self.gradient_shapes.items()
            for moment in self._moments_of(name)
        }

    def _moments_of(self, name: str) -> str:
        """Muon trains the blocks' matrices, with one moment. Adam trains all other weights, with two."""
        return "m" if self._name.endswith("muon") and ".blocks." in name and name.endswith(".kernel") else "mv"

    def _group_of(self, name: str) -> tuple[list[str], int, float, int]:
        """Returns what weights share if they are updated together: layer, depth, relative rate and Muon's parts."""
        depth, is_scaled = self._depths[name], self._name == "scaled_muon"
        rate_factor = self._layer_rate_decay**depth * (
            _SLOW_RATE if is_scaled and name.startswith(_SLOW_WEIGHTS) else 1
        )
        # In one matrix, the values' large gradient would leave the queries and keys little of the update.
        return _layer_of(name), depth, rate_factor, 3 if is_scaled and name.endswith("query_key_value.kernel") else 1

    @property
    def _state(self) -> dict[str, keras.Variable]:
        return self.moments | ({"loss_scale": self.loss_scale} if self._scale_loss else {})

    def state(self) -> dict[str, np.ndarray]:
        """Returns what a checkpoint stores. A moment has its weight's whole shape there."""
        arrays = {name: variable.numpy() for name, variable in self._state.items()}
        if words := self.used_words:
            arrays |= {name: words.whole_table(arrays[name]) for name in _WORD_MOMENTS}
        return arrays

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for name, variable in self._state.items():
            if name in state:  # the loss scale comes and goes with --dtype
                rows = self.used_words.ids if self.used_words and name in _WORD_MOMENTS else ...
                variable.assign(state[name][rows].reshape(variable.shape))

    def apply(
        self,
        gradients: Sequence[Tensor],
        step: Tensor,
        rate: Tensor,
        update: Callable[..., None] = update_layer,
        norm_of: Callable[[list[Tensor]], Tensor] = global_norm,
    ) -> Tensor:
        """Clips the whole batch's gradients once, and updates the weights. Returns False on divergence.

        A backend may pass its own faster forms of `update_layer` and `global_norm`.
        """
        named = dict(zip(self.variables, gradients, strict=True))
        named |= {name: named[name] * _floats(scale) for name, scale in self._weight_scales.items()}
        if self._unfreeze_steps:  # a frozen layer counts neither in the norm nor in its moments
            for name, depth in self._depths.items():
                named[name] *= ops.cast(step >= depth * self._unfreeze_steps, "float32")
        loss_scale = read(self.loss_scale)
        norm = norm_of(list(named.values())) / loss_scale
        finite, factor = ops.isfinite(norm), MAX_NORM / ops.maximum(norm, MAX_NORM) / loss_scale
        beta_2 = BETA_2_BESIDE_MUON if self._name.endswith("muon") else BETA_2

        @functools.cache
        def scalars(first_step: int, rate_factor: float, weight_scale: Scale) -> Tensors:
            t = ops.cast(step + 1 - first_step, "float32")  # counts updates since the layer was unfrozen
            # Adam's bias correction, which the original BERT leaves out.
            m_bias, v_bias = (
                _floats(1) if self._name == "bert_adam" else 1 - beta ** ops.maximum(t, 1) for beta in (BETA_1, beta_2)
            )
            return {
                "finite": finite,
                "gradient_factor": factor,
                "rate": ops.where(t > 0, rate * rate_factor, 0.0),
                "weight_decay": _floats(self._weight_decay),
                "m_factor": _floats(weight_scale) / m_bias,  # which scales Adam's change, and not the decay
                "v_factor": 1 / v_bias,
            }

        for (_, depth, rate_factor, parts), layer in itertools.groupby(named, self._group_of):
            names = list(layer)
            tensors = [
                (self.variables[n], named[n], [self.moments[f"{n}.{m}"] for m in self._moments_of(n)]) for n in names
            ]
            weight_scale = self._weight_scales.get(names[0], 1.0)
            layer_scalars = scalars(depth * self._unfreeze_steps, rate_factor, weight_scale)
            if self.used_words and WORD_TABLE in names:
                layer_scalars = layer_scalars | {"word_places": ops.convert_to_tensor(self.used_words.places)}
            update(tensors, layer_scalars, beta_2, lamb=self._name == "lamb", guard=self._scale_loss, parts=parts)
        if self._scale_loss:
            grown = ops.where((step + 1) % _LOSS_SCALE_GROWTH_STEPS == 0, 2 * loss_scale, loss_scale)
            self.loss_scale.assign(ops.where(finite, grown, loss_scale / 2))
        # An overflow in float16 only skips the update and halves the scale, while there is a scale to halve.
        return finite | (loss_scale > 1)

    def reset(self) -> None:
        """Forgets all earlier gradients."""
        for moment in self.moments.values():
            moment.assign(np.zeros(moment.shape, np.float32))
        self.loss_scale.assign(_FIRST_LOSS_SCALE if self._scale_loss else 1.0)


def _new_variable(shape: tuple[int, ...], value: float = 0.0) -> keras.Variable:
    return keras.Variable(np.full(shape, value, np.float32), trainable=False, autocast=False)


def _floats(value: Scale) -> Tensor:
    return ops.convert_to_tensor(np.array(value, np.float32))


def _adam(gradient: Tensor, scalars: Tensors, beta_2: float, m: Tensor, v: Tensor) -> list[Tensor]:
    m = BETA_1 * m + (1 - BETA_1) * gradient
    v = beta_2 * v + (1 - beta_2) * (gradient * gradient)
    return [m * scalars["m_factor"] / (ops.sqrt(v * scalars["v_factor"]) + EPSILON), m, v]


def _muon(gradient: Tensor, m: Tensor, parts: int) -> list[Tensor]:
    """Jordan et al. 2024: Nesterov's momentum, with all its singular values brought near 1."""
    m = MUON_MOMENTUM * m + (1 - MUON_MOMENTUM) * gradient
    x = MUON_MOMENTUM * m + (1 - MUON_MOMENTUM) * gradient
    return [ops.concatenate([_orthogonalized(part) for part in ops.split(x, parts, axis=1)], axis=1), m]


def _orthogonalized(x: Tensor) -> Tensor:
    """The result has the size of Adam's usual change, 0.2 an element, so one rate serves both (Liu et al. 2025)."""
    x, is_tall = x / ops.maximum(global_norm([x]), 1e-7), x.shape[0] > x.shape[1]
    for _ in range(5):  # Newton-Schulz: each pass takes a singular value s to 3.4445 s - 4.775 s³ + 2.0315 s⁵
        gram = ops.transpose(x) @ x if is_tall else x @ ops.transpose(x)  # the smaller of the two
        odd = -4.775 * gram + 2.0315 * gram @ gram
        x = 3.4445 * x + (x @ odd if is_tall else odd @ x)
    return 0.2 * max(x.shape) ** 0.5 * x


def _layer_of(name: str) -> list[str]:
    """Returns the path of a weight's layer, such as ["encoder", "blocks", "3"]."""
    return name.split(".")[: 3 if ".blocks." in name else 2 if name.startswith("encoder.") else 1]


def _depths(names: Iterable[str]) -> dict[str, int]:
    """Returns each weight's depth: 0 in the heads and the pooler, 1 in the last block, and most in the embeddings."""
    layers = {name: _layer_of(name) for name in names}
    blocks = max((int(layer[2]) + 1 for layer in layers.values() if len(layer) == 3), default=0)
    return {
        name: blocks - int(layer[2]) if len(layer) == 3 else (blocks + 1) * (layer[-1] == "embeddings")
        for name, layer in layers.items()
    }
