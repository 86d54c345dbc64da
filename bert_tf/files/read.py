"""Reads files as bytes, text or JSON."""

import contextlib
import io
import json
import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from bert_tf import InputError
from bert_tf.files import limits
from bert_tf.files.paths import PathLike, call_gfile, exists, is_folder, is_remote, join, os_errors

ZIP, PARQUET = b"PK\x03\x04", b"PAR1\x15"  # PAR1 alone could start a text: it is a gene's name
_NOT_TEXT = {
    ZIP: "an xlsx workbook or a zip archive",
    PARQUET: "a Parquet file",
    b"\xd0\xcf\x11\xe0": "an xls workbook, or an xlsx one with a password",
    b"ARROW1\0": "an Arrow file",
}
_CODEC_OF_MARK = {"utf_8": "utf-8-sig", "utf_7": None}  # UTF-7's mark is ASCII, which any text may start with
_UNDECODED = re.compile("[\ud800-\udfff]")  # what "surrogateescape" makes of bad bytes
_FIX = (
    "Save the file as UTF-8 or, if the command's other files are saved the same way, name their encoding, "
    "as in --encoding=cp1252, --encoding=gb18030 or --encoding=utf-16-le."
)


class _Stream(io.RawIOBase):
    """Wraps a `read` function as a stream, and passes `check` the number of bytes read so far."""

    def __init__(self, read: Callable[[int], bytes], check: Callable[[int], None] | None = None) -> None:
        self._read, self._check, self.count = read, check, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        if self._check:
            self._check(self.count)
        return len(data)


def open_bytes(path: PathLike) -> io.BufferedReader:
    if is_folder(path):
        raise InputError(f"{path} is a folder. Name a file in it.")
    if not exists(path):
        raise InputError(f"{path} does not exist. Check the path.")
    if is_remote(path):
        return io.BufferedReader(_Stream(os_errors()(call_gfile("GFile", path, "rb").read)), 1 << 20)
    return open(path, "rb")


def read_bytes(path: PathLike) -> bytes:
    with open_bytes(path) as stream:
        return stream.read()


def read_range(path: PathLike, start: int, stop: int) -> bytes:
    if is_remote(path):
        with os_errors() as gfile, gfile.GFile(path, "rb") as remote:
            remote.seek(start)
            return bytes(remote.read(stop - start))
    with open(path, "rb", buffering=0) as stream:
        stream.seek(start)
        return stream.read(stop - start)


@contextlib.contextmanager
def local_copy(path: PathLike) -> Iterator[str]:
    if not is_remote(path):
        yield os.fspath(path)
        return
    with tempfile.TemporaryDirectory() as scratch:
        local = join(scratch, posixpath.basename(path))
        call_gfile("copy", path, local)
        yield local


def read_lines(
    path: PathLike, encoding: str | None = None, limit: int = -1, longest: int | None = None
) -> Iterator[str]:
    """Streams a text file's lines, each ending in LF (but perhaps the last) however it was saved.

    Undoes gzip, bz2, xz and zstd. A byte-order mark decides the encoding, then `encoding`, then UTF-8.
    Only LF, CR and CRLF end a line: U+2028 is an entry of the Chinese vocabulary.
    With a `limit`, a line of more characters comes in pieces, of which only the last ends in LF, and no size is
    refused. Without one, a line may have `longest` characters, by default `limits.LINE`.
    """
    if limit > 0:
        yield from _pieces(path, encoding, limit, bounded=False)
        return
    longest = longest or limits.LINE
    for number, line in enumerate(_pieces(path, encoding, longest + 2), 1):
        if len(line) > longest:
            fix = "Check that it is the right file, with a row or a text on each line."
            limits.check(len(line) - line.endswith("\n"), longest, f"{path}, line {number}: the line", fix)
        yield line


def read_text(path: PathLike, encoding: str | None = None, limit: int | None = None) -> str:
    """Reads a whole file as `read_lines` does. It may have `limit` characters, by default `limits.CONFIG`."""
    pieces = _pieces(path, encoding, 1 << 20, by_line=False)
    return limits.joined(pieces, limit or limits.CONFIG, str(path), "Check that it is the right file.")


def _pieces(
    path: PathLike, encoding: str | None, size: int, by_line: bool = True, bounded: bool = True
) -> Iterator[str]:
    """Yields at most `size` characters at a time. If `bounded`, a decompression bomb is refused."""
    from charset_normalizer.utils import identify_sig_or_bom  # here, so that `--help` and workers start sooner
    from xopen import xopen

    with open_bytes(path) as file, _decoding_errors(path, encoding):
        packed = _Stream(file.read1)  # it has no file name, so xopen goes by the content
        unpacked: Any = xopen(io.BufferedReader(packed, 1 << 16), "rb", threads=0)
        check = (lambda count: limits.check_expansion(str(path), count, packed.count)) if bounded else None
        stream = io.BufferedReader(_Stream(unpacked.read1, check), 1 << 16)
        start = stream.peek(8)
        if kind := next((kind for magic, kind in _NOT_TEXT.items() if start.startswith(magic)), None):
            raise InputError(
                f"{path} is {kind}, which cannot be read here. Give text, plain or in gzip, bz2, xz or zstd. "
                "A table may also be xlsx or Parquet, as a file of its own: not in a pipe or an archive."
            )
        marked = identify_sig_or_bom(start)[0] or ""
        text = io.TextIOWrapper(stream, _CODEC_OF_MARK.get(marked, marked) or encoding or "utf-8", "surrogateescape")
        read = text.readline if by_line else text.read
        number, piece = 1, text.readline(size).removeprefix("\ufeff")
        while piece:
            if number <= 2 and "\0" in (piece if number == 1 else piece[0]):  # up to the second byte of a UTF-16 LF
                raise InputError(f"{path}, line 1: this holds a NUL, as binary files and unmarked UTF-16 do. {_FIX}")
            if not piece.isascii() and (bad := _UNDECODED.search(piece)):
                number += piece.count("\n", 0, bad.start())
                raise InputError(f"{path}, line {number}: this is not {text.encoding} text. {_FIX}")
            yield piece
            number += piece.count("\n")
            piece = read(size)


@contextlib.contextmanager
def _decoding_errors(path: PathLike, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeError as error:
        raise InputError(f"{path} is cut short, or not in that encoding ({error}). {_FIX}") from error
    except LookupError as error:
        raise InputError(f"--encoding={encoding} is unknown. Try utf-8, cp1252 or gb18030.") from error
    except Exception as error:  # each decompressor has a class of its own
        raise InputError(f"{path} is damaged or cut short ({error}). Copy or download it again.") from error


@contextlib.contextmanager
def json_errors(path: PathLike, fix: str, first_line: int = 1) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:  # also for a number with too many digits, and too deep a nest
        number, cause = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise InputError(f"{path}, line {number}: not valid JSON ({cause}). {fix}") from error


def read_json(path: PathLike) -> dict[str, Any]:
    text = read_text(path)
    with json_errors(path, "Fix or replace it."):
        content = json.loads(text)
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold one JSON object, {{...}}, but holds a {type(content).__name__}.")
    return content


def check_version(content: dict[str, Any], newest: int, path: PathLike) -> None:
    version = content.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version, so bert-tf did not write it. Move it away.")
    if version > newest:
        raise InputError(f"{path} has format version {version}; this release reads up to {newest}. Upgrade bert-tf.")
