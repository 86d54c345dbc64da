"""Streams a model's vectors, for texts or for their tokens."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.prediction.rows import ROWS_AT_ONCE, Rows, run_in_chunks
from bert_tf.runtime import loading
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.embedding.task import Embedding

if TYPE_CHECKING:
    from bert_tf.distribute.devices import Devices

_VALUES_AT_ONCE = 1 << 26  # 256 MB of token states, if every text were of max_seq_length


class Tokens(NamedTuple):
    """One text or pair, with [CLS] and [SEP]."""

    ids: np.ndarray  # [T]
    states: np.ndarray  # [T, layers × H]
    truncated: bool


class Vectors:
    """Runs a model's encoder for an embedding task, whatever the model was trained for."""

    def __init__(self, model: Runner, task: Embedding, batch_size: int) -> None:
        self.task, self.size, self._batch_size = task, task.size(model.config), batch_size
        self.model = model.with_task(task)

    @classmethod
    def load(
        cls, checkpoint: Checkpoint, task: Embedding, batch_size: int, dtype: str, devices: "Devices | None" = None
    ) -> Self:
        """Builds only the blocks that the task reads."""
        if task.layers:
            config = checkpoint.require_config()
            depths = list(map(config.depth_of, task.layers))
            task = task.replace(layers=tuple(depth - 1 if depth else "embeddings" for depth in depths))
            needed = max(depths) + config.has_final_norm  # a spare block keeps the final norm off an inner layer
            checkpoint = checkpoint.with_first_layers(min(max(1, needed), config.num_hidden_layers))
        return cls(loading.trained(checkpoint, task, dtype, devices), task, batch_size)

    def texts(self, rows: Rows) -> Iterator[tuple[np.ndarray, int]]:
        """Yields each chunk's vectors [N, size], and how many of its texts were truncated."""
        for _, examples, predictions in run_in_chunks(self.model, rows, self._batch_size):
            yield predictions["embedding"], examples.num_truncated

    def tokens(self, rows: Rows) -> Iterator[Tokens]:
        """Yields each text's token states. The task must be a `TokenStates`."""
        batches = _VALUES_AT_ONCE // (self.task.max_seq_length * self.size * self._batch_size)
        at_once = min(max(1, batches) * self._batch_size, ROWS_AT_ONCE)
        for _, examples, predictions in run_in_chunks(self.model, rows, self._batch_size, at_once):
            all_ids = examples.split("input_ids")
            for ids, states, cut in zip(all_ids, predictions["states"], examples.metadata, strict=True):
                yield Tokens(ids, states[: len(ids)], cut)
