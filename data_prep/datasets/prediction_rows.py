"""The rows that `predict` runs on, by the reader for their kind."""

from collections.abc import Iterator

from bert_tf.tasks.base import RowFormat
from bert_tf.tasks.examples import Row
from data_prep.datasets import choices, inputs, relations, tagged
from data_prep.tables.columns import Columns

_READERS = {"words": tagged, "choices": choices, "entities": relations}  # whose rows hold lists


def read(
    source: str | list[str], wanted: RowFormat, columns: Columns, encoding: str | None, layout: str | None
) -> Iterator[Row]:
    """From a file, or from the command's arguments, which count as its lines."""
    reader, name = _READERS.get(wanted.kind), "The arguments"
    if isinstance(source, list):
        return reader.line_rows(name, iter(source)) if reader else inputs.line_rows(name, iter(source), wanted)
    if reader:
        return reader.read_inputs(source, columns, encoding, layout)
    return inputs.read_inputs(source, wanted, columns, encoding, layout)
