"""Stores a mean-pooled head so that any BERT code runs it, although that code reads only [CLS].

The stored model has one more block, whose weights are constants. Its queries and keys are zero, so [CLS] attends to
all tokens equally, and its values pass the tokens on. Its feed-forward network is zero. So it turns [CLS] into

    layer_norm([CLS] + MEAN_WEIGHT × the mean of the tokens)

`modeling.heads.mean_pooling` computes the same directly, so bert-tf drops the block when it reads the model.
"""

import dataclasses

import numpy as np

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.modeling.config import MEAN_WEIGHT, BertConfig

SETTING = "mean_pooling"


def added(model: Checkpoint) -> Checkpoint:
    if not model.settings.get(SETTING):
        return model
    config = model.require_config()
    return dataclasses.replace(
        model,
        config=dataclasses.replace(config, num_hidden_layers=config.num_hidden_layers + 1),
        read_weights=lambda: model.weights | _block(config),
    )


def removed(stored: Checkpoint) -> Checkpoint:
    """Undoes `added`."""
    if not stored.settings.get(SETTING):
        return stored
    model = stored.with_first_layers(stored.require_config().num_hidden_layers - 1)

    def checked_weights() -> Weights:
        block = _block(model.require_config())
        if not all(np.array_equal(stored.weights.get(name, ()), value) for name, value in block.items()):
            raise InputError(
                f"The last block of {stored.name} should only average the tokens, but another program has changed it. "
                "Delete the folder's bert_tf.json, so that the model is read as transformers reads it."
            )
        return model.weights

    return dataclasses.replace(model, read_weights=checked_weights)


def _block(config: BertConfig) -> Weights:
    """Returns the pooling block's weights, numbered after the config's last block."""
    width, inner = config.hidden_size, config.intermediate_size
    kernels = {
        "attention.query": np.zeros((width, width)),
        "attention.key": np.zeros((width, width)),
        "attention.value": np.eye(width),
        "attention.merge": MEAN_WEIGHT * np.eye(width),
        "expand": np.zeros((width, inner)),
        "contract": np.zeros((inner, width)),
    }
    weights: Weights = {}
    for layer, kernel in kernels.items():
        weights |= {f"{layer}.kernel": kernel, f"{layer}.bias": np.zeros(kernel.shape[1])}
    for norm in ("attention_norm", "output_norm"):
        weights |= {f"{norm}.gamma": np.ones(width), f"{norm}.beta": np.zeros(width)}
    prefix = f"encoder.blocks.{config.num_hidden_layers}."
    return {prefix + name: value.astype(np.float32) for name, value in weights.items()}
