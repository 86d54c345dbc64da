"""One update of the weights, as each replica computes it. tensorflow_update.py and jax_update.py compile and run it.

Each loss is divided by its count over the whole update, and gradients are summed before they are clipped. So the
update is the same however its examples were split among replicas, micro-batches and rows.
"""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from bert_tf import InputError
from bert_tf.distribute.devices import Devices
from bert_tf.modeling.layers import Tensor, Tensors, named_weights
from bert_tf.tasks.network import Network
from bert_tf.training import gradient_cache, utilization
from bert_tf.training.optimizer import Optimizer, global_norm, read, update_layer
from bert_tf.training.options import TrainingOptions
from bert_tf.training.used_words import UsedWords


def trained_weights(network: Network, freeze_layers: int) -> dict[str, keras.Variable]:
    """The backward pass stops at the lowest of these weights, so frozen layers cost only their forward pass."""
    blocks = list(dict.fromkeys(network.encoder.blocks))  # ALBERT's layers are all one block
    if freeze_layers and freeze_layers >= len(blocks):
        raise InputError(
            f"--freeze_layers={freeze_layers} would leave none of the model's {len(blocks)} distinct layers to train. "
            "Lower it, or give --freeze_encoder."
        )
    frozen = ("encoder.embeddings.", *(f"encoder.blocks.{n}." for n in range(freeze_layers))) if freeze_layers else ()
    weights = named_weights(network)
    return {name: weight for name, weight in weights.items() if weight.trainable and not name.startswith(frozen)}


class Update(abc.ABC):
    def __init__(
        self, network: Network, devices: Devices, options: TrainingOptions, used_words: UsedWords | None = None
    ) -> None:
        self.network, self.devices, self.options = network, devices, options
        # A backend may replace these with faster forms.
        self.forward, self.update_layer, self.global_norm = network.forward, update_layer, global_norm
        self.report_names = (*network.loss_names, "tokens", "flops", "diverged")
        with devices.scope():
            self.optimizer = Optimizer(
                trained_weights(network, options.freeze_layers),
                options.optimizer,
                options.weight_decay,
                scale_loss=devices.dtype == "float16",
                layer_rate_decay=options.layer_rate_decay,
                unfreeze_steps=options.unfreeze_steps,
                weight_scales=network.weight_scales,
                used_words=used_words,
            )

    def on_replica(self, share: Tensors, step: Tensor, rate: Tensor) -> Tensors:
        """Runs one update on this replica's share [micro-batch, row, ...], and returns its part of the report."""
        own_counts = self.network.loss_counts(share)
        counts, loss_scale = self.sum_over_replicas(own_counts), read(self.optimizer.loss_scale)
        seed = functools.partial(self.dropout_seed, step)
        share = gradient_cache.fill(share, self, seed)

        def micro_batch(index: Tensor) -> tuple[list[Tensor], Tensors]:
            batch = {name: values[index] for name, values in share.items()}
            return self.backward(batch, counts, loss_scale, seed(index))

        if share["input_ids"].shape[0] == 1:
            gradients, losses = micro_batch(0)
        else:
            zeros = [ops.zeros(shape) for shape in self.optimizer.gradient_shapes.values()]
            gradients, losses = self.accumulate(share, micro_batch, (zeros, {name: ops.zeros(()) for name in counts}))

        applied = self.optimizer.apply(
            self.sum_over_replicas(gradients), step, rate, self.update_layer, self.global_norm
        )
        return losses | {
            "tokens": ops.cast(ops.sum(share["input_mask"]), "float32"),
            "flops": utilization.model_flops(self.network.config, share, own_counts),
            "diverged": ops.cast(~(applied & ops.isfinite(sum(losses.values()))), "float32"),
        }

    def backward(self, batch: Tensors, counts: Tensors, loss_scale: Tensor, seed: Tensor) -> tuple[list, Tensors]:
        """Returns a micro-batch's gradients, and its part of each loss."""

        def objective() -> tuple[Tensor, Tensors]:
            sums = self.network.loss_sums(batch, self.network.forward(batch, seed))
            losses = {name: sums[name] / ops.where(counts[name] > 0, counts[name], 1.0) for name in sums}
            factors = self.options.loss_factors
            return sum(loss * factors.get(name, 1.0) for name, loss in losses.items()) * loss_scale, losses

        return self.weight_gradients(objective)

    @staticmethod
    def count_micro_batches(share: Tensors) -> Tensor:
        """Returns how many of a replica's micro-batches hold an example. The empty ones come last."""
        return ops.sum(ops.cast(ops.max(share["example_ids"], axis=(1, 2)) > 0, "int32"))

    # What each backend supplies.

    @abc.abstractmethod
    def run(self, batches: Iterator[Tensors], first_step: int, rates: np.ndarray) -> tuple[int, dict[str, float]]:
        """Makes an update at each rate, up to one that diverges. Returns the step reached, and the summed reports."""

    @abc.abstractmethod
    def replica_index(self) -> Tensor: ...

    @abc.abstractmethod
    def sum_over_replicas(self, tensors: Any) -> Any: ...

    @abc.abstractmethod
    def dropout_seed(self, step: Tensor, micro_batch: Tensor) -> Tensor:
        """Returns a seed that differs by the run's seed, the step, the replica and the micro-batch."""

    @abc.abstractmethod
    def accumulate(self, share: Tensors, function: Callable[[Tensor], Any], total: Any, first: int = 0) -> Any:
        """Adds `function(index)` to `total` for each micro-batch that is not empty, from `first`."""

    @abc.abstractmethod
    def weight_gradients(self, objective: Callable[[], tuple[Tensor, Tensors]]) -> tuple[list[Tensor], Tensors]:
        """Returns the gradients of `objective`'s first result for the optimizer's variables, and its second result."""

    @abc.abstractmethod
    def input_gradient(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Sequence[Tensor]:
        """Returns `function(x)`, and the gradient of its sum for `x`."""
