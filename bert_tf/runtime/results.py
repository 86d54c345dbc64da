"""What a run over some examples gives."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bert_tf.tasks.examples import Arrays, stacked


@dataclasses.dataclass(frozen=True)
class Results:
    losses: dict[str, float]  # none if the examples have no targets, nor from an export
    predictions: Arrays  # [N, ...], in the examples' order


def in_order(parts: Sequence[Arrays], indices: Sequence[np.ndarray]) -> Arrays:
    """One predictions from those of the batches, which held the examples with these indices."""
    order = np.argsort(np.concatenate(indices))
    return {name: values[order] for name, values in stacked(parts).items()}
