"""Reads a Parquet file's rows as JSON-like values."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from bert_tf import InputError, files
from bert_tf.data.tables import binary
from bert_tf.data.tables.cells import Numbered, whole
from bert_tf.files import limits

_BATCH_ROWS = 64


def read_rows(path: str) -> Iterator[Numbered]:
    with (
        binary.opened(path, "a Parquet file", "pyarrow.parquet") as (parquet, local),
        parquet.ParquetFile(local, buffer_size=1 << 20, pre_buffer=False) as file,
    ):
        names, size, number = file.schema_arrow.names, files.size(local), 0
        limits.check(len(names), limits.COLUMNS, path, "Save only those that you need.", "columns")
        if len(set(names)) < len(names):
            raise InputError(f"{path} has two columns of one name, among {names!r:.200}. Rename one.")
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        limits.check_expansion(path, sum(group.total_byte_size for group in groups), size)
        classes, unpacked = _class_names(file.schema_arrow.metadata or {}), 0
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            # The sizes that the file states do not count repeated values.
            limits.check_expansion(path, unpacked := unpacked + batch.nbytes + len(batch), size)
            for values in zip(*(python_values(column, times_as_text=True) for column in batch.columns), strict=True):
                number += 1
                row = {name: _plain(value, classes.get(name, [])) for name, value in zip(names, values, strict=True)}
                longest = max((len(value) for value in row.values() if isinstance(value, str)), default=0)
                limits.check(longest, limits.LINE, f"{path}, row {number}: a cell", "Split its text.")
                yield number, row


def python_values(column: Any, times_as_text: bool = False) -> list[Any]:
    import pyarrow as pa

    if times_as_text and pa.types.is_temporal(column.type):  # Python has no nanoseconds
        column = column.cast(pa.string())
    elif pa.types.is_float32(column.type):  # or 0.1 would be 0.10000000149
        column = column.cast(pa.string()).cast(pa.float64())
    return list(column.to_pylist())


def _plain(value: Any, classes: list[str]) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item, classes) for item in value]
    if isinstance(value, dict):
        return {name: _plain(item, []) for name, item in value.items()}
    if isinstance(value, bytes):  # older writers do not mark their strings as text
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
        return {"bytes": len(value)}
    if type(value) is int and 0 <= value < len(classes):
        return classes[value]
    if isinstance(value, float):
        return whole(value) if value == value else None
    return value if value is None or isinstance(value, str | int) else str(value)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Hugging Face's data sets store a class as a number, and the classes' names beside the schema."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features") or {}
    found = {}
    for name, feature in features.items():
        item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(item, dict) and item.get("_type") == "ClassLabel":
            found[name] = item.get("names") or []
    return found
