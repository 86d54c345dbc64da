"""The Dense and LayerNorm layers that sentence-transformers puts after the pooling. They run in float32."""

import dataclasses
from collections.abc import Sequence

from bert_tf.checkpoints.dense_modules import LAYER_NORM
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead
from bert_tf.modeling.layers import LayerNorm, Part, Tensor, activation

_EPSILON = 1e-5  # PyTorch's default, whatever the encoder's is


def new_layers(config: BertConfig, inputs: int, sizes: Sequence[int], activations: Sequence[str]) -> list[Part]:
    layers: list[Part] = []
    for outputs, name in zip(sizes, activations, strict=True):
        if name == LAYER_NORM:
            layers.append(LayerNorm(dataclasses.replace(config, layer_norm_eps=_EPSILON), "float32", inputs))
        else:
            layers.append(LinearHead(config, outputs, inputs))
            inputs = outputs
    return layers


def run(layers: Sequence[Part], activations: Sequence[str], vectors: Tensor) -> Tensor:
    for layer, name in zip(layers, activations, strict=True):
        vectors = layer(vectors) if name == LAYER_NORM else activation(name)(layer(vectors))
    return vectors
