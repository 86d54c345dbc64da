"""A trained model that answers in the user's terms: text in, labels and spans out."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bert_tf import files
from bert_tf.batching.inference import Inference
from bert_tf.batching.packing import Packer
from bert_tf.errors import InputError
from bert_tf.model import Model
from bert_tf.progress import log
from bert_tf.tasks.embedding import Embedding
from bert_tf.tasks.examples import Row

_ROWS_AT_ONCE = 4096  # enough to pack well, and few enough to stream a file of any size


class Predictor:
    """What `bert_tf.load` returns."""

    def __init__(self, model: Model, batch_size: int = 32) -> None:
        self._model, self._batch_size = model, batch_size
        self._embedders: dict[str, Inference] = {}

    def predict(self, rows: Iterable[str | Mapping[str, Any]]) -> list[Row]:
        """An answer for each row, in order. A row is a string, or a dictionary with the fields that the task reads."""
        return list(predictions(self._model, rows, self._batch_size))

    def embed(self, texts: Iterable[str | Mapping[str, Any]], pooling: str = "mean") -> np.ndarray:
        """A vector for each text, [N, hidden size]: the mean of the last block's states, or with "cls" the first."""
        model, vectors, cut = self._model, [np.zeros((0, self._model.config.hidden_size), np.float32)], 0
        task = Embedding(max_seq_length=model.task.max_seq_length, pooling=pooling)
        if pooling not in self._embedders:
            self._embedders[pooling] = Inference(task, model.network)
        for chunk in _chunks(texts):
            examples = task.featurize(chunk, model.tokenizer)
            vectors.append(self._embedders[pooling].run(Packer(examples, True), self._batch_size).readout["embedding"])
            cut += examples.num_truncated
        if cut:
            log.warning(f"{cut:,} texts were cut to {task.max_seq_length} tokens. `load` takes a max_seq_length.")
        return np.concatenate(vectors)

    def save(self, folder: files.PathLike) -> None:
        """Writes a model folder, which `bert_tf.load` and transformers open."""
        self._model.save(folder)


def predictions(
    model: Model, rows: Iterable[str | Mapping[str, Any]], batch_size: int, rows_at_once: int = _ROWS_AT_ONCE
) -> Iterator[Row]:
    """Streams an answer for each row."""
    for chunk in _chunks(rows, rows_at_once):
        examples = model.task.featurize(chunk, model.tokenizer)
        answers = model.task.decode(examples, model.run(examples, batch_size).readout, model.tokenizer)
        for row, answer in zip(chunk, answers, strict=True):
            yield ({"id": row["id"]} if "id" in row else {}) | answer


def _chunks(rows: Iterable[str | Mapping[str, Any]], size: int = _ROWS_AT_ONCE) -> Iterator[list[Row]]:
    remaining = as_rows(rows)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


def as_rows(rows: Iterable[str | Mapping[str, Any]]) -> Iterator[Row]:
    if hasattr(rows, "columns") and hasattr(rows, "to_dict"):  # a DataFrame, which iterates over its column names
        rows = rows.to_dict("records")
    for number, row in enumerate([rows] if isinstance(rows, str | Mapping) else rows, 1):
        if not isinstance(row, str | Mapping):
            raise InputError(f"Row {number} is {row!r}. A row must be a string or a dictionary.")
        yield {"text": row} if isinstance(row, str) else dict(row)
