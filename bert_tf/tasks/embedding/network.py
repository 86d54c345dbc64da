"""Pools the hidden states of a text's tokens into one vector."""

import numpy as np
from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import states_by_depth
from bert_tf.modeling.layers import Part, Seed, Tensor, Tensors, gather_positions
from bert_tf.tasks import layout
from bert_tf.tasks.embedding import dense
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.network import Network, TextSignature


class EmbeddingNetwork(Network):
    task: Embedding

    @staticmethod
    def uses_pooler(task: Embedding) -> bool:
        return task.has_pooler

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        self.dense = dense_layers(self.task, config)

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        if self.task.pooling == "cls":  # the last block then runs only at [CLS]
            return {"embedding": self._project(self.states(batch, seed, layout.first_tokens(batch)))}
        return {"embedding": self.pool(batch, self.states(batch, seed))}

    def states(self, batch: Tensors, seed: Seed, positions: Tensor | None = None) -> Tensor:
        if not self.task.layers:
            outputs = self.encoder(layout.encoder_inputs(batch, positions), seed=seed)
            return ops.cast(outputs["sequence_output"], "float32")
        # A traced graph does not run the later blocks, since no output depends on them.
        states = states_by_depth(self.encoder(layout.encoder_inputs(batch), all_layers=True))
        chosen = ops.cast(ops.concatenate([states[self.config.depth_of(n)] for n in self.task.layers], -1), "float32")
        return chosen if positions is None else gather_positions(chosen, positions)

    def pool(self, batch: Tensors, states: Tensor) -> Tensor:
        """Turns `states` [R, T, D] into embeddings [R, S, size]."""
        return self._project(pooled_by(self.task.pooling, batch, states))

    def _project(self, vectors: Tensor) -> Tensor:
        vectors = dense.run(self.dense, self.task.dense_activations, vectors)
        if self.task.dimensions:
            vectors = (normalized(vectors) if self.task.normalize_uncut else vectors)[..., : self.task.dimensions]
        return normalized(vectors) if self.task.normalize else vectors

    def serve(self, inputs: Tensors) -> Tensors:
        """Adds the embedding if there are Dense layers or a cut. Otherwise a client can pool the states itself."""
        outputs = super().serve(inputs)
        if self.task.has_projection:
            outputs["embedding"] = self.pool(layout.as_batch(inputs), outputs["sequence_output"])[:, 0]
        return outputs

    def text_signature(self) -> TextSignature:
        return TextSignature(
            {"serving_text": ("text",)},
            lambda served, inputs: {"embedding": self.pool(layout.as_batch(inputs), served["sequence_output"])[:, 0]},
            lambda outputs, predictions: float(np.abs(outputs["embedding"] - predictions["embedding"]).max()),
        )


class TokenStatesNetwork(EmbeddingNetwork):
    allows_packing = False  # `forward` returns whole rows

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        return {"states": ops.expand_dims(self.states(batch, seed), 1)}


class HeadInputsNetwork(EmbeddingNetwork):
    @staticmethod
    def uses_pooler(task: Embedding) -> bool:
        return True

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        self.mean_pooler = self.encoder.architecture.pooler(config, dtype)

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        states = self.states(batch, seed)
        pooled = self.encoder.pooler(_pool(self.config.pooling, batch, states))
        mean_pooled = self.mean_pooler(layout.mean_pooled_states(batch, states, self.config))
        return {
            "mean": layout.mean_states(batch, states),
            "pooler": ops.cast(pooled, "float32"),
            "mean_pooler": ops.cast(mean_pooled, "float32"),
        }


def dense_layers(task: Embedding, config: BertConfig) -> list[Part]:
    return dense.new_layers(config, task.pooled_size(config), task.dense_sizes, task.dense_activations)


def pooled_by(pooling: str, batch: Tensors, states: Tensor) -> Tensor:
    """Turns `states` [R, T, D] into [R, S, D × modes], for a pooling such as "mean" or "cls+mean"."""
    return ops.concatenate([_pool(mode, batch, states) for mode in pooling.split("+")], -1)


def normalized(vectors: Tensor) -> Tensor:
    squares = ops.sum(ops.square(vectors), -1, keepdims=True)
    return vectors / ops.sqrt(ops.maximum(squares, 1e-24))  # an empty slot is 0, where sqrt has no gradient


def _pool(mode: str, batch: Tensors, states: Tensor) -> Tensor:
    match mode:
        case "cls":
            return gather_positions(states, layout.first_tokens(batch))
        case "lasttoken":
            return gather_positions(states, layout.last_tokens(batch))
        case "max":
            return layout.max_states(batch, states)
        case "mean_sqrt_len_tokens":
            return layout.mean_states(batch, states) * ops.sqrt(layout.token_counts(batch))
        case "weightedmean":  # the weights are 1, 2, 3..., whose mean is (length + 1) / 2
            weights = ops.expand_dims(ops.cast(layout.token_numbers(batch), "float32"), 2)
            return layout.mean_states(batch, states * weights) * 2 / (layout.token_counts(batch) + 1)
    return layout.mean_states(batch, states)
