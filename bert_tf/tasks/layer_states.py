"""The states of chosen layers, side by side: for each token, or pooled for each text. Neither task is ever stored."""

import dataclasses

from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.features import Layer, depth_of, states_by_depth
from bert_tf.modeling.heads import Network
from bert_tf.modeling.layers import Seed, Tensor
from bert_tf.tasks.batch import Tensors, encoder_inputs
from bert_tf.tasks.embedding.task import Embedding


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerEmbedding(Embedding):
    layers: tuple[Layer, ...]

    def size(self, config: BertConfig) -> int:
        return super().size(config) * len(self.layers)

    def states(self, network: Network, batch: Tensors) -> Tensor:
        """[R, T, layers × H]. A traced graph does not run the later blocks, since no output depends on them."""
        states = states_by_depth(network.encoder(encoder_inputs(batch), all_layers=True))
        chosen = [states[depth_of(layer, network.encoder.config)] for layer in self.layers]
        return ops.cast(ops.concatenate(chosen, -1), "float32")

    def forward(self, network: Network, batch: Tensors, seed: Seed = None) -> Tensors:
        return {"embedding": self.pool(batch, self.states(network, batch))}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenStates(LayerEmbedding):
    """For batches that are not packed, where a row's states are its one example's."""

    def forward(self, network: Network, batch: Tensors, seed: Seed = None) -> Tensors:
        return {"states": ops.expand_dims(self.states(network, batch), 1)}
