"""Bytes to text, for `files`: compression, byte-order marks, encodings and line ends."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import Any

from bert_tf.errors import InputError
from bert_tf.files import limits
from bert_tf.progress import log

ZIP, PARQUET = b"PK\x03\x04", b"PAR1\x15"  # with the first byte of a page's header, since PAR1 is also a gene
_NOT_TEXT = {
    ZIP: "an xlsx workbook or a zip archive",
    PARQUET: "a Parquet file",
    b"\xd0\xcf\x11\xe0": "an xls workbook, or an xlsx one with a password",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"ARROW1\0": "an Arrow file",
}
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
    "\ufeff".encode("gb18030"): "gb18030",
}
_UNDECODED = re.compile("[\ud800-\udfff]")
_NAME_IT = (
    "Save the file as UTF-8, or name its encoding, as in --encoding=cp1252, --encoding=gb18030 or --encoding=utf-16-le."
)


def lines(raw: io.BufferedReader, name: str, encoding: str | None, piece: int, bounded: bool) -> Iterator[str]:
    """Lines, in pieces of at most `piece` characters. If `bounded`, the stream may not unpack without limit."""
    with _text(raw, name, encoding, bounded) as text:
        number, line = 1, text.readline(piece).removeprefix("\ufeff")
        _check_start(name, line)
        while line:
            if number == 2:  # the second byte of UTF-16's first line end
                _check_start(name, line[0])
            if not line.isascii():
                _check_decoded(name, line, number, text.encoding)
            yield line
            number += line.endswith("\n")
            line = text.readline(piece)


def whole(raw: io.BufferedReader, name: str, encoding: str | None, limit: int, fix: str) -> str:
    with _text(raw, name, encoding, bounded=True) as text:
        pieces, size = [], 0
        while piece := text.read(1 << 20):
            pieces.append(piece)
            limits.check(size := size + len(piece), limit, name, fix)
        content = "".join(pieces).removeprefix("\ufeff")
        _check_start(name, content[:1000].lstrip("\n").partition("\n")[0])
        if not content.isascii():
            _check_decoded(name, content, 1, text.encoding)
        return content


@contextlib.contextmanager
def _text(raw: io.BufferedReader, name: str, encoding: str | None, bounded: bool) -> Iterator[io.TextIOWrapper]:
    try:
        stream: Any = raw
        for magic, decompress in _DECOMPRESSORS.items():
            if raw.peek(8).startswith(magic):
                stream = io.BufferedReader(_Unpacked(raw, decompress, name), 1 << 16) if bounded else decompress(raw)
                break
        start = stream.peek(8)
        if kind := next((kind for magic, kind in _NOT_TEXT.items() if start.startswith(magic)), None):
            raise InputError(
                f"{name} is {kind}, which cannot be read here. Give text, plain or in gzip, bz2 or xz. "
                "A table may also be xlsx or Parquet, as a file of its own: not in a pipe or an archive."
            )
        marked = next((codec for mark, codec in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)
        if encoding and not marked and not codecs.lookup(encoding).name.startswith("utf") and _is_utf8(start):
            log.warning(
                f"{name} looks like UTF-8, and --encoding={encoding} would garble that. "
                "Save all the files as UTF-8, and leave the flag out."
            )
        # Bad bytes decode to lone surrogates, so that the error can name their line.
        yield io.TextIOWrapper(stream, marked or encoding or "utf-8", "surrogateescape")
    except UnicodeError as error:
        raise InputError(f"{name} is cut short, or not in that encoding ({error}). {_NAME_IT}") from error
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        raise InputError(f"{name} is damaged or cut short ({error}). Copy or download it again.") from error
    except LookupError as error:
        raise InputError(f"--encoding={encoding} is unknown. Try utf-8, cp1252 or gb18030.") from error


class _Counted:
    """A stream that knows how much was read from it, as a pipe does not."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream, self.count = stream, 0

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self.count += len(data)
        return data


class _Unpacked(io.RawIOBase):
    def __init__(self, raw: io.BufferedReader, decompress: Any, name: str) -> None:
        self._packed, self._name, self._count = _Counted(raw), name, 0
        self._stream = decompress(self._packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = int(self._stream.readinto(buffer))
        self._count += size
        limits.check_expansion(self._name, self._count, self._packed.count)
        return size


def _is_utf8(start: bytes) -> bool:
    """Other encodings' letters beyond ASCII are valid UTF-8 only by rare chance."""
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(start).isascii()
    except UnicodeDecodeError:
        return False


def _check_start(name: str, line: str) -> None:
    if "\0" in line:
        raise InputError(f"{name}, line 1: this holds a NUL, as binary files and unmarked UTF-16 do. {_NAME_IT}")


def _check_decoded(name: str, text: str, first_line: int, encoding: str) -> None:
    if bad := _UNDECODED.search(text):
        number = first_line + text.count("\n", 0, bad.start())
        raise InputError(f"{name}, line {number}: this is not {encoding} text. {_NAME_IT}")
