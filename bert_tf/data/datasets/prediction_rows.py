"""The rows that `predict` runs on, by the reader for their kind."""

from collections.abc import Iterator

from bert_tf.data.datasets import choices, inputs, relations, tagged
from bert_tf.data.tables.options import TableOptions
from bert_tf.data.tables.tables import Source
from bert_tf.tasks.base import RowFormat
from bert_tf.tasks.examples import Row

_READERS = {"words": tagged, "choices": choices, "entities": relations}  # whose rows hold lists


def read(
    source: Source | list[str], wanted: RowFormat, options: TableOptions, layout: str | None = None
) -> Iterator[Row]:
    """From a file, or from the command's arguments, which count as its lines."""
    reader, name = _READERS.get(wanted.kind), "The arguments"
    if isinstance(source, list):
        return reader.line_rows(name, iter(source)) if reader else inputs.line_rows(name, iter(source), wanted)
    if reader:
        return reader.read_inputs(options.open(source), options.columns, None, layout)
    return inputs.read_inputs(options.open(source), wanted, options.columns, None, layout)
