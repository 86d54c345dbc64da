"""LSTMs (Hochreiter and Schmidhuber 1997) over packed rows.

`owners` [R, T] numbers each token's example from 1, and is 0 for padding. For unpacked rows it is `input_mask`.
"""

from typing import Any

import keras
from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import Dense, Part, Seed, Tensor, dropout, fork


class LSTM(Part):
    """One layer in one direction, [R, T, inputs] -> [R, T, size]. Each example starts afresh; padding gives zeros."""

    def __init__(
        self, config: BertConfig, inputs: int, size: int, backward: bool = False, dtype: str | None = None
    ) -> None:
        super().__init__(config, dtype)
        self._backward = backward
        self.gates = Gates(config, inputs, 4 * size, dtype)
        self.cell = Cell(config, size)
        # Not ops.scan, whose loop has no fixed bound on TensorFlow, so that XLA cannot compile its gradient.
        self._loop = keras.layers.RNN(self.cell, return_sequences=True, dtype="float32")
        self._loop.build((None, None, 4 * size + 1))

    def call(self, x: Tensor, owners: Tensor) -> Tensor:
        if self._backward:
            x, owners = ops.flip(x, 1), ops.flip(owners, 1)
        before = ops.pad(owners, [[0, 0], [1, 0]])[:, :-1]
        continues, real = (ops.expand_dims(ops.cast(m, "float32"), 2) for m in (ops.equal(owners, before), owners > 0))
        # The input's share of the gates needs no state, so it is one product, outside the loop.
        y = self._loop(ops.concatenate([ops.cast(self.gates(x), "float32"), continues], axis=2)) * real
        return ops.cast(ops.flip(y, 1) if self._backward else y, self.compute_dtype)


class BiLSTM(Part):
    """[R, T, inputs] -> [R, T, 2 × size]. Each layer reads both directions of the one below."""

    def __init__(self, config: BertConfig, inputs: int, size: int, layers: int, dtype: str | None = None) -> None:
        super().__init__(config, dtype)
        widths = [inputs] + [2 * size] * (layers - 1)
        self.rightward = [LSTM(config, width, size, False, dtype) for width in widths]
        self.leftward = [LSTM(config, width, size, True, dtype) for width in widths]

    def call(self, x: Tensor, owners: Tensor, seed: Seed = None) -> Tensor:
        seeds = fork(seed, len(self.rightward))
        for rightward, leftward, layer_seed in zip(self.rightward, self.leftward, seeds, strict=True):
            x = dropout(x, self.config.hidden_dropout_prob, layer_seed)
            x = ops.concatenate([rightward(x, owners), leftward(x, owners)], axis=2)
        return x


class Gates(Dense):
    def matrix(self, rows: int, columns: int, **options: Any) -> keras.Variable:
        """Uses Glorot's initializer: with BERT's small weights and no norms, the signal would fade with depth."""
        return self.add_weight(shape=(rows, columns), initializer="glorot_uniform", **options)


class Cell(Part):
    """One step. In float32 whatever the policy, since the memory is a sum over the whole example."""

    def __init__(self, config: BertConfig, size: int) -> None:
        super().__init__(config, "float32")
        self.state_size, self.output_size = [size, size], size
        self.kernel = self.add_weight(shape=(size, 4 * size), initializer="glorot_uniform", name="kernel")

    def call(self, step: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        gates, continues = ops.split(step, [4 * self.output_size], axis=1)  # [R, 4 × size] and [R, 1]
        hidden, cell = (state * continues for state in states)
        input_gate, forget_gate, candidate, output_gate = ops.split(gates + ops.matmul(hidden, self.kernel), 4, axis=1)
        # The forget gate's bias of 1 makes a new cell remember.
        cell = ops.sigmoid(forget_gate + 1) * cell + ops.sigmoid(input_gate) * ops.tanh(candidate)
        hidden = ops.sigmoid(output_gate) * ops.tanh(cell)
        return hidden, [hidden, cell]
