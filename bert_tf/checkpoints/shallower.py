"""Makes a model of some of another's blocks, as DistilBERT was initialized (Sanh et al. 2019)."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.modeling.modernbert_config import ModernBertConfig

_BLOCK = re.compile(r"encoder\.blocks\.(\d+)\.(.+)")


def evenly_spaced(checkpoint: Checkpoint, count: int) -> list[int]:
    """Returns `count` blocks, from the first to the last.

    The first is always among them, since in some families it differs, or stores what all the blocks share. Where
    global and local blocks alternate, each place gets the nearest block of its own kind.
    """
    checkpoint.with_first_layers(count)  # which refuses a wrong count
    config = checkpoint.require_config()
    period = config.global_attn_every_n_layers if isinstance(config, ModernBertConfig) else 1
    layers = config.num_hidden_layers
    best = {0: (0.0, [0])}  # by their last block: the blocks so far that are nearest to even, after their distance
    for place, ideal in enumerate(np.linspace(0, layers - 1, count)[1:], 1):
        paths, best = best, {}
        for block in range(min(paths) + 1, layers):
            if (block % period == 0) == (place % period == 0):
                distance, blocks = min(path for last, path in paths.items() if last < block)
                best[block] = distance + (block - ideal) ** 2, [*blocks, block]
    return min(best.values())[1]


def with_blocks(checkpoint: Checkpoint, blocks: Sequence[int]) -> Checkpoint:
    """Keeps these blocks. If they share their weights, as ALBERT's do, the one block runs fewer times."""
    places = {block: place for place, block in enumerate(blocks)}

    def read_weights() -> Weights:
        weights = {}
        for name, value in checkpoint.weights.items():
            if not (match := _BLOCK.fullmatch(name)):
                weights[name] = value
            elif int(match[1]) in places:
                weights[f"encoder.blocks.{places[int(match[1])]}.{match[2]}"] = value
        return weights

    config = dataclasses.replace(checkpoint.require_config(), num_hidden_layers=len(blocks))
    return dataclasses.replace(checkpoint, config=config, read_weights=read_weights)
