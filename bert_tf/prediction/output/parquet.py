"""Writes Parquet a row group at a time."""

import datetime
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bert_tf import files
from bert_tf.data.tables.cells import Row
from bert_tf.data.tables.originals import SheetCell, parquet_batches
from bert_tf.prediction.output.destination import Destination
from bert_tf.prediction.output.writer import TableWriter, as_text

_BATCH_ROWS = 256
_GROUP_BYTES = 1 << 24
_TYPES = {
    bool: pa.bool_(),
    float: pa.float64(),
    datetime.datetime: pa.timestamp("us"),
    datetime.date: pa.date32(),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
}
_SHORT_INTEGER = pa.int32()  # stands for an integer that a float holds exactly; it is stored as int64


class ParquetWriter(TableWriter):
    """A column has the type that all of its values share. If they share none, it is text."""

    def __init__(self, destination: Destination) -> None:
        super().__init__(destination)
        self._types: dict[str, set[pa.DataType]] = defaultdict(set)

    def preview(self, where: str, row: Row) -> None:
        for name, cell in row.items():
            self._types[name].add(_type_of(cell))

    def write(self, names: Sequence[str], header: Sequence[str], rows: Iterator[list[Any]]) -> None:
        """The last two columns are the prediction and the confidence."""
        types = [_shared_type(self._types[name]) for name in names[:-2]]

        def batches() -> Iterator[tuple[list[pa.Array], list[list[Any]]]]:
            while batch := list(itertools.islice(rows, _BATCH_ROWS)):
                columns = zip(*batch, strict=True)
                yield list(map(_array, columns, types)), [row[-2:] for row in batch]

        self._write(pa.schema(zip(map(_encodable, names), types, strict=False)), names[-2:], batches())

    def write_beside(self, source: str, names: Sequence[str], answers: Iterator[list[Any]]) -> None:
        """Copies a Parquet input's columns with their types and metadata, and appends the answers."""
        with files.local_copy(source) as local:
            batches = ((part.columns, list(itertools.islice(answers, len(part)))) for part in parquet_batches(local))
            self._write(pq.read_schema(local), names, batches)

    def _write(
        self, schema: pa.Schema, names: Sequence[str], batches: Iterator[tuple[list[pa.Array], list[list[Any]]]]
    ) -> None:
        """Each batch has the input's columns, which `schema` describes, and the two cells to add to each row."""
        head = list(itertools.islice(batches, 1))
        added = [_shared_type({_type_of(answer[0]) for _, answers in head for answer in answers}), pa.float64()]
        for name, column_type in zip(names, added, strict=True):
            schema = schema.append(pa.field(name, column_type))
        with self.destination.open() as stream, pq.ParquetWriter(stream, schema) as writer:
            group, size = [], 0
            for columns, answers in itertools.chain(head, batches):
                arrays = map(_array, zip(*answers, strict=True), added)
                group.append(pa.record_batch([*columns, *arrays], schema=schema))
                if (size := size + group[-1].nbytes) > _GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            if group:
                writer.write_table(pa.Table.from_batches(group))


def _type_of(cell: Any) -> pa.DataType:
    if isinstance(cell, SheetCell):
        return pa.string() if cell.has_leading_zeros else _type_of(cell.value)
    if cell is None or cell != cell:
        return pa.null()
    if type(cell) is int and -(2**63) <= cell < 2**63:
        return _SHORT_INTEGER if abs(cell) <= 2**53 else pa.int64()
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return pa.list_(pa.string())
    return _TYPES.get(type(cell), pa.string())


def _shared_type(types: set[pa.DataType]) -> pa.DataType:
    types = types - {pa.null()}
    if _SHORT_INTEGER in types:
        types = types - {_SHORT_INTEGER} | {pa.float64() if pa.float64() in types else pa.int64()}
    return types.pop() if len(types) == 1 else pa.string()


def _array(cells: Iterable[Any], column_type: pa.DataType) -> pa.Array:
    def value(cell: Any) -> Any:
        if cell is None or cell != cell:
            return None
        if column_type == pa.string():
            return _encodable(as_text(cell))
        if isinstance(cell, list):
            return list(map(_encodable, cell))
        return cell.value if isinstance(cell, SheetCell) else cell

    return pa.array(list(map(value, cells)), column_type)


def _encodable(text: str) -> str:
    return files.encode(text).decode()
