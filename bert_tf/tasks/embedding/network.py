"""Pooling: from the states of a text's tokens to one vector."""

import numpy as np
from keras import ops

from bert_tf.modeling.features import states_by_depth
from bert_tf.modeling.layers import Seed, Tensor, gather_positions
from bert_tf.tasks.batch import (
    Tensors,
    as_batch,
    encoder_inputs,
    first_tokens,
    last_tokens,
    max_states,
    mean_states,
    token_counts,
    token_numbers,
)
from bert_tf.tasks.embedding.task import Embedding, LayerEmbedding
from bert_tf.tasks.network import Network, TextSignature


class EmbeddingNetwork(Network):
    task: Embedding

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        cls_alone = self.task.pooling == "cls"  # for which the last block need run nowhere else
        inputs = encoder_inputs(batch, first_tokens(batch) if cls_alone else None)
        states = ops.cast(self.encoder(inputs, seed=seed)["sequence_output"], "float32")
        return {"embedding": self._scaled(states) if cls_alone else self.pool(batch, states)}

    def pool(self, batch: Tensors, states: Tensor) -> Tensor:
        """[R, T, D] -> [R, S, size]."""
        return self._scaled(ops.concatenate([_pool(mode, batch, states) for mode in self.task.pooling.split("+")], -1))

    def _scaled(self, vectors: Tensor) -> Tensor:
        if not self.task.normalize:
            return vectors
        return vectors / ops.maximum(ops.sqrt(ops.sum(ops.square(vectors), -1, keepdims=True)), 1e-12)

    def text_signature(self) -> TextSignature:
        return TextSignature(
            {"serving_text": ("text",)},
            lambda served, inputs: {"embedding": self.pool(as_batch(inputs), served["sequence_output"])[:, 0]},
            lambda outputs, readout: float(np.abs(outputs["embedding"] - readout["embedding"]).max()),
        )


class LayerEmbeddingNetwork(EmbeddingNetwork):
    task: LayerEmbedding

    def states(self, batch: Tensors) -> Tensor:
        """[R, T, layers × H]. A traced graph does not run the later blocks, since no output depends on them."""
        states = states_by_depth(self.encoder(encoder_inputs(batch), all_layers=True))
        chosen = [states[self.config.depth_of(layer)] for layer in self.task.layers]
        return ops.cast(ops.concatenate(chosen, -1), "float32")

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        return {"embedding": self.pool(batch, self.states(batch))}


class TokenStatesNetwork(LayerEmbeddingNetwork):
    allows_packing = False  # so that a row's states are its one example's

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        return {"states": ops.expand_dims(self.states(batch), 1)}


def _pool(mode: str, batch: Tensors, states: Tensor) -> Tensor:
    match mode:
        case "cls":
            return gather_positions(states, first_tokens(batch))
        case "lasttoken":
            return gather_positions(states, last_tokens(batch))
        case "max":
            return max_states(batch, states)
        case "mean_sqrt_len_tokens":
            return mean_states(batch, states) * ops.sqrt(token_counts(batch))
        case "weightedmean":  # by 1, 2, 3..., whose mean is (length + 1) / 2
            weights = ops.expand_dims(ops.cast(token_numbers(batch), "float32"), 2)
            return mean_states(batch, states * weights) * 2 / (token_counts(batch) + 1)
    return mean_states(batch, states)
