"""Adam with decoupled weight decay in three variants, Muon, and the learning-rate schedule.

Keras's optimizers clip each replica's gradient before the sum, and cannot leave out the bias correction.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

import tensorflow as tf

BETA_1, BETA_2, EPSILON, MAX_NORM = 0.9, 0.999, 1e-6, 1.0
MUON_MOMENTUM, BETA_2_BESIDE_MUON = 0.95, 0.98
_FIRST_LOSS_SCALE, _LOSS_SCALE_GROWTH_STEPS = 2.0**15, 1000
Scale = float | tuple[float, ...]  # one for a layer, or one for each of its outputs


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Linear warm-up from 0, then linear decay to 0."""

    peak: float
    warmup_steps: int
    total_steps: int
    # The original BERT's decay starts at step 0, so its rate drops when warm-up ends. Its recorded runs read the
    # step counter after the increment: the first update has the rate of step 1.
    original: bool
    decay_proportion: float = 1.0  # the decay takes at most this fraction of the steps; the peak is held before it

    def __call__(self, step: tf.Tensor | int) -> tf.Tensor:
        t = tf.cast(step + self.original, tf.float32)
        decay = self.total_steps if self.original else max(1, self.total_steps - self.warmup_steps)
        decay = min(decay, max(1, round(self.decay_proportion * self.total_steps)))
        rising, falling = t / max(1, self.warmup_steps), tf.minimum((self.total_steps - t) / decay, 1.0)
        return self.peak * tf.where(t < self.warmup_steps, rising, falling)


class Optimizer:
    """Must be created in the strategy's scope. The caller counts the steps, so `state` is all that is saved."""

    def __init__(
        self,
        variables: Mapping[str, tf.Variable],
        name: str,
        schedule: Schedule,
        weight_decay: float = 0.01,
        scale_loss: bool = False,
        fuse: bool = False,
        layer_rate_decay: float = 1.0,
        unfreeze_steps: int = 0,
        weight_scales: Mapping[str, Scale] | None = None,
    ) -> None:
        """A weight with a scale s is trained as if the variable were the weight / s. A layer has a single scale."""
        self._weight_scales = weight_scales or {}
        self._layer_rate_decay, self._unfreeze_steps = layer_rate_decay, unfreeze_steps
        self.variables, self.schedule = dict(variables), schedule
        self._depths = _depths(variables)
        self._name, self._weight_decay, self._scale_loss, self._fuse = name, weight_decay, scale_loss, fuse
        # float16 cannot hold small gradients, so its backward pass runs on a multiple of the loss.
        self.loss_scale = tf.Variable(_FIRST_LOSS_SCALE if scale_loss else 1.0, trainable=False)
        self.moments = {
            f"{name}.{moment}": tf.Variable(tf.zeros(variable.shape), trainable=False)
            for name, variable in variables.items()
            for moment in self._moments_of(name)
        }

    def _moments_of(self, name: str) -> str:
        """Muon trains the blocks' matrices, with one moment. Adam trains all other weights, with two."""
        return "m" if self._name == "muon" and ".blocks." in name and name.endswith(".kernel") else "mv"

    @property
    def state(self) -> dict[str, tf.Variable]:
        return self.moments | ({"loss_scale": self.loss_scale} if self._scale_loss else {})

    def apply(self, gradients: Sequence[tf.Tensor], step: tf.Tensor) -> tf.Tensor:
        """Sums all replicas' gradients, clips once, and updates this replica's weights. Returns False on divergence."""
        context = tf.distribute.get_replica_context()
        named = dict(zip(self.variables, context.all_reduce(tf.distribute.ReduceOp.SUM, list(gradients)), strict=True))
        named |= {name: named[name] * scale for name, scale in self._weight_scales.items()}
        if self._unfreeze_steps:  # a frozen layer counts neither in the norm nor in its moments
            for name, depth in self._depths.items():
                named[name] *= tf.cast(step >= depth * self._unfreeze_steps, tf.float32)
        loss_scale = self.loss_scale.read_value()
        norm = tf.linalg.global_norm(list(named.values())) / loss_scale
        finite = tf.math.is_finite(norm)
        factor, rate = MAX_NORM / tf.maximum(norm, MAX_NORM) / loss_scale, self.schedule(step)
        beta_2 = BETA_2_BESIDE_MUON if self._name == "muon" else BETA_2

        @functools.cache
        def scalars(first_step: int, rate_factor: float, weight_scale: Scale) -> dict[str, tf.Tensor]:
            t = tf.cast(step + 1 - first_step, tf.float32)  # counts updates since the layer was unfrozen
            # Adam's bias correction, which the original BERT leaves out.
            m_bias, v_bias = (
                tf.constant(1.0) if self._name == "bert_adam" else 1 - beta ** tf.maximum(t, 1)
                for beta in (BETA_1, beta_2)
            )
            return {
                "finite": finite,
                "gradient_factor": factor,
                "rate": tf.where(t > 0, rate * rate_factor, 0.0),
                "weight_decay": tf.constant(self._weight_decay, tf.float32),
                "m_bias": m_bias / weight_scale,  # which scales Adam's change, and not the decay
                "v_bias": v_bias,
            }

        update, local = (_fused_update, _local_copy) if self._fuse else (_update, lambda variable: variable)
        for (depth, _), layer in itertools.groupby(named, lambda name: (self._depths[name], _layer_of(name))):
            names = list(layer)
            tensors = [
                (local(self.variables[n]), named[n], [local(self.moments[f"{n}.{m}"]) for m in self._moments_of(n)])
                for n in names
            ]
            weight_scale = self._weight_scales.get(names[0], 1.0)
            layer_scalars = scalars(depth * self._unfreeze_steps, self._layer_rate_decay**depth, weight_scale)
            update(tensors, layer_scalars, beta_2, lamb=self._name == "lamb", guard=self._scale_loss)
        if self._scale_loss:
            grown = tf.where((step + 1) % _LOSS_SCALE_GROWTH_STEPS == 0, 2 * loss_scale, loss_scale)
            self.loss_scale.assign(tf.where(finite, grown, loss_scale / 2))
        # An overflow in float16 only skips the update and halves the scale, while there is a scale to halve.
        return finite | (loss_scale > 1)


def _update(tensors: list[tuple], scalars: dict, beta_2: float, lamb: bool, guard: bool) -> None:
    for weight, scaled_gradient, moments in tensors:
        gradient = scaled_gradient * scalars["gradient_factor"]
        change, *new = _muon(gradient, *moments) if len(moments) == 1 else _adam(gradient, scalars, beta_2, *moments)
        if len(weight.shape) > 1:  # biases and norms do not decay
            change += scalars["weight_decay"] * weight
            if lamb:  # You et al. 2020: a layer moves in proportion to its own size
                weight_norm, change_norm = tf.norm(weight), tf.norm(change)
                change *= tf.where((weight_norm > 0) & (change_norm > 0), weight_norm / change_norm, 1.0)
        for variable, value in (*zip(moments, new, strict=True), (weight, weight - scalars["rate"] * change)):
            variable.assign(tf.where(scalars["finite"], value, variable) if guard else value)


def _adam(gradient: tf.Tensor, scalars: dict, beta_2: float, m: tf.Variable, v: tf.Variable) -> tuple[tf.Tensor, ...]:
    m = BETA_1 * m + (1 - BETA_1) * gradient
    v = beta_2 * v + (1 - beta_2) * tf.square(gradient)
    return (m / scalars["m_bias"]) / (tf.sqrt(v / scalars["v_bias"]) + EPSILON), m, v


def _muon(gradient: tf.Tensor, m: tf.Variable) -> tuple[tf.Tensor, ...]:
    """Jordan et al. 2024: Nesterov's momentum, with all its singular values brought near 1.

    It is scaled to the size of Adam's usual change, 0.2 an element, so that one rate serves both (Liu et al. 2025).
    """
    m = MUON_MOMENTUM * m + (1 - MUON_MOMENTUM) * gradient
    x = MUON_MOMENTUM * m + (1 - MUON_MOMENTUM) * gradient
    x, is_tall = x / tf.maximum(tf.norm(x), 1e-7), x.shape[0] > x.shape[1]
    for _ in range(5):  # Newton-Schulz: each pass takes a singular value s to 3.4445 s - 4.775 s³ + 2.0315 s⁵
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)  # the smaller of the two
        odd = -4.775 * gram + 2.0315 * gram @ gram
        x = 3.4445 * x + (x @ odd if is_tall else odd @ x)
    return 0.2 * max(x.shape) ** 0.5 * x, m


def _layer_of(name: str) -> list[str]:
    """Returns the path of a weight's layer, such as ["encoder", "blocks", "3"]."""
    return name.split(".")[: 3 if ".blocks." in name else 2 if name.startswith("encoder.") else 1]


def _depths(names: Iterable[str]) -> dict[str, int]:
    """Returns each weight's depth: 0 in the heads and the pooler, 1 in the last block, and most in the embeddings."""
    layers = {name: _layer_of(name) for name in names}
    blocks = len({layer[2] for layer in layers.values() if len(layer) == 3})
    return {
        name: blocks - int(layer[2]) if len(layer) == 3 else (blocks + 1) * (layer[-1] == "embeddings")
        for name, layer in layers.items()
    }


# Fused, an update is a few passes over memory instead of a dozen. It takes a layer at a time: a call for each weight
# costs more than a small one's work, and one for the whole model would compile every block again.
_fused_update = tf.function(_update, jit_compile=True, autograph=False)


def _local_copy(variable: tf.Variable) -> tf.Variable:
    """Returns this replica's copy, since a traced function keeps the first mirrored variable that it is given."""
    context = tf.distribute.get_replica_context()
    copies = context.strategy.experimental_local_results(variable)
    return copies[int(tf.get_static_value(context.replica_id_in_sync_group)) % len(copies)]
