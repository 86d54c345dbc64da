"""BERT as a source of features: the states of chosen layers, made into one vector for each token."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras import ops

from bert_tf.modeling.config import BertConfig, Layer
from bert_tf.modeling.layers import Part, Tensor


def states_by_depth(outputs: Mapping[str, Any]) -> list[Tensor]:
    """From what the encoder gives with `all_layers`."""
    return [outputs["embedding_output"], *outputs["layer_outputs"]]


class LayerReader(Part):
    """Concatenates the layers or, with `mix`, takes ELMo's learned weighted sum of them (Peters et al. 2018).

    With no layers named, it reads them all.
    """

    def __init__(self, config: BertConfig, layers: Sequence[Layer], mix: bool) -> None:
        super().__init__(config, "float32")
        self._depths = [config.depth_of(layer) for layer in layers] or range(config.num_hidden_layers + 1)
        self._mix = mix
        if mix:
            self.shares = self.add_weight(shape=(len(self._depths),), initializer="zeros", name="shares")
            self.scale = self.add_weight(shape=(1,), initializer="ones", name="scale")

    def call(self, states: list[Tensor]) -> Tensor:
        chosen = [states[depth] for depth in self._depths]  # each [B, T, H]
        if not self._mix:
            return ops.concatenate(chosen, axis=-1)
        shares = ops.softmax(self.shares) * self.scale
        return sum(shares[index] * layer for index, layer in enumerate(chosen))
