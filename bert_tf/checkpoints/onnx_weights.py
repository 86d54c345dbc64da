"""Lets ONNX Runtime memory-map a file's weights. It would otherwise copy each twice.

ONNX lets a tensor point into an external file, so each large tensor is made to point into the model's file. A protobuf
parser would copy the weights and hide their offsets, so this module walks the few fields that lead to them.
"""

import mmap
import os
from collections.abc import Iterator

from bert_tf.checkpoints import protobuf_fields

_GRAPH, _INITIALIZER, _RAW_DATA, _EXTERNAL_DATA = 7, 5, 9, 13  # field numbers in onnx.proto
_IS_EXTERNAL = bytes([14 << 3, 1])  # data_location = EXTERNAL
_LARGE = 1 << 16  # bytes. Shapes must stay in the graph, which is optimized by them.


def without_weights(path: str) -> bytes:
    """Returns the serialized model, for a runtime that looks for external data in the file's folder."""
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as file:

        def rewritten(first: int, stop: int, route: tuple[int, ...]) -> Iterator[bytes]:
            for number, start, body, end in protobuf_fields.fields(file, first, stop):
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


def _field(number: int, value: bytes) -> bytes:
    size, head = len(value), [number << 3 | protobuf_fields.SIZED]
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + value
