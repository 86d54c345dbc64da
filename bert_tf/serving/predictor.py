"""A trained model that answers in the user's terms: text in, labels and spans out."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bert_tf import files
from bert_tf.batching.packing import Packer
from bert_tf.errors import InputError
from bert_tf.model import Model
from bert_tf.tasks.examples import Row

_ROWS_AT_ONCE = 4096  # enough to pack well, and few enough to stream a file of any size


class Predictor:
    """What `bert_tf.load` returns."""

    def __init__(self, model: Model, batch_size: int = 32, pack: bool | None = None) -> None:
        self._model, self._batch_size = model, batch_size
        self._pack = model.devices.kind != "TPU" if pack is None else pack

    def predict(self, rows: Iterable[str | Mapping[str, Any]]) -> list[Row]:
        """An answer for each row, in order. A row is a string, or a dictionary with the fields that the task reads."""
        return list(self._stream(rows))

    def save(self, folder: files.PathLike) -> None:
        """Writes a model folder, which `bert_tf.load` and transformers open."""
        self._model.save(folder)

    def _stream(self, rows: Iterable[str | Mapping[str, Any]]) -> Iterator[Row]:
        model, remaining = self._model, as_rows(rows)
        while chunk := list(itertools.islice(remaining, _ROWS_AT_ONCE)):
            examples = model.task.featurize(chunk, model.tokenizer)
            results = model.inference.run(Packer(examples, self._pack), self._batch_size)
            for row, answer in zip(chunk, model.task.decode(examples, results.readout, model.tokenizer), strict=True):
                yield ({"id": row["id"]} if "id" in row else {}) | answer


def as_rows(rows: Iterable[str | Mapping[str, Any]]) -> Iterator[Row]:
    for number, row in enumerate([rows] if isinstance(rows, str | Mapping) else rows, 1):
        if not isinstance(row, str | Mapping):
            raise InputError(f"Row {number} is {row!r}. A row must be a string or a dictionary.")
        yield {"text": row} if isinstance(row, str) else dict(row)
