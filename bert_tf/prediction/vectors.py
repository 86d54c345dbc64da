"""Streams a model's vectors, for texts or for their tokens."""

import dataclasses
from collections.abc import Iterator
from typing import Self

import numpy as np

from bert_tf.batching.inference import Inference
from bert_tf.batching.packing import Packer
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.devices import Devices
from bert_tf.model import Model
from bert_tf.modeling.features import depth_of
from bert_tf.prediction.rows import ROWS_AT_ONCE, Rows, chunks, numbered_after
from bert_tf.tasks.batch import Arrays
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.examples import Examples
from bert_tf.tasks.layer_states import LayerEmbedding

_VALUES_AT_ONCE = 1 << 26  # 256 MB of token states, if every text were of the greatest length


@dataclasses.dataclass(frozen=True)
class Tokens:
    """One text or pair, with [CLS] and [SEP]."""

    ids: np.ndarray  # [T]
    states: np.ndarray  # [T, layers × H]
    truncated: bool


class Vectors:
    """Runs a model's encoder for a task that need not be the model's own."""

    def __init__(self, model: Model, task: Embedding, batch_size: int) -> None:
        self.model, self.task, self._batch_size = model, task, batch_size
        self.size = task.size(model.config)
        self._inference = Inference(task, model.network, model.devices.strategy, model.devices.xla)

    @classmethod
    def load(cls, checkpoint: Checkpoint, task: Embedding, devices: Devices, batch_size: int) -> Self:
        """Builds only the blocks that the task reads."""
        assert checkpoint.config is not None
        if isinstance(task, LayerEmbedding):
            depths = [depth_of(layer, checkpoint.config) for layer in task.layers]
            task = dataclasses.replace(task, layers=tuple(depth - 1 if depth else "embeddings" for depth in depths))
            checkpoint = checkpoint.with_first_blocks(max(1, *depths))
        return cls(Model.trained(checkpoint, devices, task), task, batch_size)

    def texts(self, rows: Rows) -> Iterator[tuple[np.ndarray, int]]:
        """For each chunk of rows, their vectors [N, size] and how many were cut to length."""
        for examples, readout in self._run(rows, ROWS_AT_ONCE, self.model.devices.pack):
            yield readout["embedding"], examples.num_truncated

    def tokens(self, rows: Rows) -> Iterator[Tokens]:
        """For a `TokenStates` task."""
        batches = _VALUES_AT_ONCE // (self.task.max_seq_length * self.size * self._batch_size)
        for examples, readout in self._run(rows, min(max(1, batches) * self._batch_size, ROWS_AT_ONCE), pack=False):
            for ids, states, cut in zip(examples.split("input_ids"), readout["states"], examples.notes, strict=True):
                yield Tokens(ids, states[: len(ids)], cut)

    def _run(self, rows: Rows, rows_at_once: int, pack: bool) -> Iterator[tuple[Examples, Arrays]]:
        for before, chunk in chunks(rows, rows_at_once):
            with numbered_after(before):
                examples = self.task.featurize(chunk, self.model.tokenizer)
            examples.check_segments(self.model.config.type_vocab_size)
            label = f"encoding texts {before + 1:,} to {before + len(chunk):,}"
            yield examples, self._inference.run(Packer(examples, pack), self._batch_size, label).readout
