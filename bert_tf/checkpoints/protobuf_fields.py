"""Walks the fields of a serialized protobuf message, with no schema and without copying their values."""

import mmap
from collections.abc import Iterator

Buffer = bytes | mmap.mmap
VARINT, SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types
_DAMAGED = "it is cut short, or has another format"


def fields(file: Buffer, start: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """Yields each field's number, and the offsets of its start, its value and its end."""
    while start < stop:
        tag, body = varint(file, start)
        if tag & 7 == SIZED:
            size, body = varint(file, body)
        else:
            size = varint(file, body)[1] - body if tag & 7 == VARINT else _FIXED_SIZES.get(tag & 7, stop)
        if body + size > stop or not tag:  # a copy that stopped may end in zeros
            raise ValueError(_DAMAGED)
        yield tag >> 3, start, body, body + size
        start = body + size


def varint(file: Buffer, start: int) -> tuple[int, int]:
    """Returns the varint at `start`, and its end offset."""
    value = 0
    for index, byte in enumerate(file[start : start + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    raise ValueError(_DAMAGED)
