"""The rows that `predict` runs on, by the reader for their kind."""

from collections.abc import Iterator, Sequence

from bert_tf.tasks.base import RowFormat
from bert_tf.tasks.examples import Row
from data_prep.datasets import choices, inputs, relations, tagged
from data_prep.tables.columns import Columns

_READERS = {"words": tagged, "choices": choices, "entities": relations}  # whose rows hold lists


def from_file(
    path: str, wanted: RowFormat, columns: Columns, encoding: str | None, layout: str | None
) -> Iterator[Row]:
    if reader := _READERS.get(wanted.kind):
        return reader.read_inputs(path, columns, encoding, layout)
    return inputs.read_inputs(path, wanted.fields, columns, encoding, layout, wanted.may_pair, wanted.columns)


def from_arguments(texts: Sequence[str], wanted: RowFormat) -> Iterator[Row]:
    if reader := _READERS.get(wanted.kind):
        return reader.line_rows("The arguments", iter(texts))
    return inputs.line_rows("The arguments", iter(texts), wanted.fields, wanted.may_pair)
