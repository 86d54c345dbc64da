"""Runs updates on JAX. An update is one program, compiled once, and the host never waits between two of them.

This imports no TensorFlow, so that `benchmarks.step` can time it where there is none.
"""

import collections
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from bert_tf.distribute.jax_devices import AXIS, REPLICATED, SPLIT, JaxDevices
from bert_tf.modeling.layers import Tensors, named_weights
from bert_tf.tasks.network import Network
from bert_tf.training.options import TrainingOptions
from bert_tf.training.update import Update

_BATCHES_AHEAD = 2


class JaxUpdate(Update):
    devices: JaxDevices

    def __init__(self, network: Network, devices: JaxDevices, options: TrainingOptions) -> None:
        super().__init__(network, devices, options)
        self._weights = list(named_weights(network).values())
        self.variables = [*self._weights, *self.optimizer.moments.values(), self.optimizer.loss_scale]
        # For each variable: the array that it was last given, and the same array as all the devices hold it.
        self._placed: list[tuple[Any, Any]] = [(None, None)] * len(self.variables)
        # Donating the state lets XLA update it in place, which halves its memory.
        inputs = (REPLICATED, REPLICATED, SPLIT, REPLICATED, REPLICATED)
        self.program = devices.compile(self._update, inputs, REPLICATED, donate_argnums=(0, 1))

    def run(self, batches: Iterator[Tensors], first_step: int, rates: np.ndarray) -> tuple[int, dict[str, float]]:
        state, totals = self.state(), self.zero_totals()
        for step, rate in enumerate(rates, first_step):
            state, totals = self.program(state, totals, next(batches), np.int32(step), rate)
        # Between calls each variable holds one device's copy, so that a worker can evaluate and save by itself.
        for variable, value in zip(self.variables, state, strict=True):
            variable.assign(value.addressable_data(0))
        self._placed = [(variable.value, value) for variable, value in zip(self.variables, state, strict=True)]
        report = {name: float(total) for name, total in jax.device_get(totals).items()}  # this alone waits
        return first_step + int(report.pop("steps")), report

    def state(self) -> list[jax.Array]:
        """Returns the variables' values on all devices. Only those that were assigned since `run` are copied there."""
        return [
            placed if variable.value is given else self.devices.replicate(variable.value)
            for variable, (given, placed) in zip(self.variables, self._placed, strict=True)
        ]

    def zero_totals(self) -> Tensors:
        return {name: self.devices.replicate(np.float32(0)) for name in (*self.report_names, "steps")}

    def _update(
        self, state: list[jax.Array], totals: Tensors, shares: Tensors, step: jax.Array, rate: jax.Array
    ) -> tuple[list[jax.Array], Tensors]:
        with keras.StatelessScope(list(zip(self.variables, state, strict=True))) as scope:
            report = self.on_replica({name: values[0] for name, values in shares.items()}, step, rate)
        report = self.sum_over_replicas(report) | {"steps": 1.0}
        # The host hears of a divergence only after later steps, so the totals stop at the step where it happened.
        totals = {
            name: jnp.where(totals["diverged"] > 0, total, total + report[name]) for name, total in totals.items()
        }
        return [scope.get_current_value(variable) for variable in self.variables], totals

    def replica_index(self) -> jax.Array:
        return jax.lax.axis_index(AXIS)

    def sum_over_replicas(self, tensors: Any) -> Any:
        return jax.lax.psum(tensors, AXIS)

    def dropout_seed(self, step: jax.Array, micro_batch: jax.Array) -> jax.Array:
        seed = jax.random.PRNGKey(self.options.seed)
        for number in (step, self.replica_index(), micro_batch):
            seed = jax.random.fold_in(seed, number)
        return seed

    def accumulate(self, share: Tensors, function: Callable[[jax.Array], Any], total: Any, first: int = 0) -> Any:
        def add(index: jax.Array, total: Any) -> Any:
            return jax.tree.map(jnp.add, total, function(index))

        return jax.lax.fori_loop(first, self.count_micro_batches(share), add, total)

    def weight_gradients(self, objective: Callable[[], tuple[jax.Array, Tensors]]) -> tuple[list[jax.Array], Tensors]:
        trainable = list(self.optimizer.variables.values())
        frozen = [(variable, variable.value) for variable in self._weights if id(variable) not in map(id, trainable)]

        def of_weights(values: list[jax.Array]) -> tuple[jax.Array, Tensors]:
            with keras.StatelessScope([*zip(trainable, values, strict=True), *frozen]):  # it inherits no outer scope
                return objective()

        return jax.grad(of_weights, has_aux=True)([variable.value for variable in trainable])

    def input_gradient(self, function: Callable[[jax.Array], jax.Array], x: jax.Array) -> list[jax.Array]:
        y, backward = jax.vjp(function, x)
        return [y, *backward(jnp.ones_like(y))]


def ahead_on_devices(batches: Iterator[Tensors], devices: JaxDevices) -> Iterator[Tensors]:
    """Yields each of a worker's endless batches [replica, ...] once the next ones are on their way to the devices."""
    queue: collections.deque[Tensors] = collections.deque()
    for batch in batches:
        queue.append(devices.split(batch))
        if len(queue) > _BATCHES_AHEAD:
            yield queue.popleft()
