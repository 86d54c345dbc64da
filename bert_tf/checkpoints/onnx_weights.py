"""Lets ONNX Runtime memory-map a file's weights. It would otherwise copy each twice.

ONNX lets a tensor point into an external file, so each large tensor is made to point into the model's file. A protobuf
parser would copy the weights and hide their offsets, so this module walks the few fields that lead to them.
"""

import mmap
import os
from collections.abc import Iterator

_GRAPH, _INITIALIZER, _RAW_DATA, _EXTERNAL_DATA = 7, 5, 9, 13  # field numbers in onnx.proto
_IS_EXTERNAL = bytes([14 << 3, 1])  # data_location = EXTERNAL
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types
_LARGE = 1 << 16  # bytes. Shapes must stay in the graph, which is optimized by them.


def without_weights(path: str) -> bytes:
    """Returns the serialized model, for a runtime that looks for external data in the file's folder."""
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as file:

        def rewritten(first: int, stop: int, route: tuple[int, ...]) -> Iterator[bytes]:
            for number, start, body, end in _fields(file, first, stop):
                if number != route[0] or end - body < _LARGE:
                    yield file[start:end]
                elif route[1:]:
                    yield _field(number, b"".join(rewritten(body, end, route[1:])))
                else:
                    place = {"location": os.path.basename(path), "offset": body, "length": end - body}
                    for key, value in place.items():
                        yield _field(_EXTERNAL_DATA, _field(1, key.encode()) + _field(2, str(value).encode()))
                    yield _IS_EXTERNAL

        return b"".join(rewritten(0, len(file), (_GRAPH, _INITIALIZER, _RAW_DATA)))


def _fields(file: mmap.mmap, start: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """Yields each field's number, and the offsets of its start, its value and its end."""
    while start < stop:
        tag, body = _varint(file, start)
        if tag & 7 == _SIZED:
            size, body = _varint(file, body)
        else:
            size = _varint(file, body)[1] - body if tag & 7 == _VARINT else _FIXED_SIZES.get(tag & 7, stop)
        if body + size > stop or not tag:  # a copy that stopped may end in zeros
            raise ValueError("it is cut short, or is not ONNX")
        yield tag >> 3, start, body, body + size
        start = body + size


def _varint(file: mmap.mmap, start: int) -> tuple[int, int]:
    """Returns the protobuf varint at `start`, and its end offset."""
    value = 0
    for index, byte in enumerate(file[start : start + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    raise ValueError("it is cut short, or is not ONNX")


def _field(number: int, value: bytes) -> bytes:
    size, head = len(value), [number << 3 | _SIZED]
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + value
