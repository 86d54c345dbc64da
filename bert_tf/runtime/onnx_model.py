"""Runs an ONNX export without TensorFlow. The task's NumPy code tokenizes and decodes."""

import copy
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from bert_tf import InputError, files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.progress import Progress
from bert_tf.runtime.runner import Results, Runner, in_order
from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Arrays, Examples, padded

Graph = Callable[[Arrays], Arrays]  # maps padded inputs to the outputs of `Network.serve`

_BATCH_TOKENS = 1024  # a CPU gains nothing from more, and a masked LM has vocabulary-wide logits for each token
# One more call costs about as much as this many padding tokens. The second is for a graph that skips padding.
_CALL_TOKENS, _CALL_SKIPPED_TOKENS = 12, 120


class OnnxModel(Runner):
    runtime, has_losses = "ONNX Runtime", False
    lanes = 2  # a second batch uses the time in which the first one's threads wait for each other or for Python

    def __init__(self, task: Task, origin: Checkpoint, graph: Graph, skips_padding: bool = False) -> None:
        super().__init__(task, origin)
        self._graph, self.step = graph, origin.settings.get("global_step", 0)
        self._most_padding = _CALL_SKIPPED_TOKENS if skips_padding else _CALL_TOKENS

    def run(self, examples: Examples, batch_size: int, label: str = "predicting") -> Results:
        """Batches examples of similar length, since an export cannot take packed rows."""
        examples.check_segments(self.config.type_vocab_size)
        order = np.argsort(-examples.lengths, kind="stable")
        ordered = examples.reordered(order.tolist())
        parts, progress = [], Progress(label, len(examples))
        for first, stop in like_lengths(ordered.lengths.tolist(), batch_size, self._most_padding):
            batch = ordered.part(first, stop)
            outputs = self._check_finite(self._graph(_as_rows(batch, self.task.max_seq_length)))
            parts.append(self.task.predictions_from_export(batch, outputs))
            progress.update(stop)
        return Results({}, in_order(parts, [order]))

    def with_task(self, task: Task) -> Self:
        other = copy.copy(self)
        other.task = task
        return other

    def as_checkpoint(self) -> Checkpoint:
        return self._origin

    def save(self, folder: files.PathLike) -> None:
        raise InputError(f"{self._origin.name} is an ONNX export, which has no model folder to save. Copy its files.")


def _as_rows(examples: Examples, width: int) -> Arrays:
    """Returns the graph's inputs: a row for each sequence, or for each window of `width` tokens."""
    if "in_window" not in examples.tokens:
        return padded(examples.sequences("input_ids"), examples.sequences("segment_ids"))
    names = {"input_ids": "input_ids", "input_mask": "in_window", "segment_ids": "segment_ids"}
    rows = {name: examples.tokens[source].reshape(-1, width) for name, source in names.items()}
    longest = rows["input_mask"].sum(1).max()
    return {name: np.ascontiguousarray(values[:, :longest]) for name, values in rows.items()}


def like_lengths(lengths: list[int], batch_size: int, most_padding: int) -> Iterator[tuple[int, int]]:
    """Splits descending lengths into (first, stop) batches. A batch ends once its padding costs more than a call."""
    first = padding = 0
    for index, length in enumerate(lengths):
        padding += lengths[first] - length
        rows = index - first + 1
        if rows > 1 and (rows > batch_size or rows * lengths[first] > _BATCH_TOKENS or padding > most_padding):
            yield first, index
            first, padding = index, 0
    yield first, len(lengths)
