"""Files as bytes, as lines of text however it was saved, or as JSON."""

import contextlib
import io
import json
import os
import posixpath
import tempfile
from collections.abc import Iterator
from typing import Any

from bert_tf.errors import InputError
from bert_tf.files import decoding, limits
from bert_tf.files.paths import (
    PathLike,
    call_gfile,
    exists,
    is_folder,
    is_remote,
    join,
    os_errors,
)


class _RemoteReader(io.RawIOBase):
    """A GFile as a standard stream, which is what gzip and the text decoders need."""

    def __init__(self, path: PathLike) -> None:
        self._file = call_gfile("GFile", path, "rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with os_errors():
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def open_bytes(path: PathLike) -> io.BufferedReader:
    if is_folder(path):
        raise InputError(f"{path} is a folder. Name a file in it.")
    if not exists(path):
        raise InputError(f"{path} does not exist. Check the path.")
    return io.BufferedReader(_RemoteReader(path), 1 << 20) if is_remote(path) else open(path, "rb")


def read_bytes(path: PathLike) -> bytes:
    with open_bytes(path) as stream:
        return stream.read()


def read_range(path: PathLike, start: int, stop: int) -> bytes:
    """Part of a file, without reading what comes before it."""
    if is_remote(path):
        with os_errors() as gfile, gfile.GFile(path, "rb") as remote:
            remote.seek(start)
            return bytes(remote.read(stop - start))
    with open(path, "rb", buffering=0) as stream:
        stream.seek(start)
        return stream.read(stop - start)


@contextlib.contextmanager
def local_copy(path: PathLike) -> Iterator[str]:
    """A local name for a file, for libraries that take nothing else."""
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

    Undoes gzip, bz2 and xz. A byte-order mark decides the encoding, then `encoding`, then UTF-8.
    Only LF, CR and CRLF end a line: U+2028 is an entry of the Chinese vocabulary.
    With a `limit`, a line of more characters comes in pieces, of which only the last ends in LF, and no size is
    refused. Without one, a line may have `longest` characters, by default `limits.LINE`.
    """
    with open_bytes(path) as raw:
        if limit > 0:
            yield from decoding.lines(raw, str(path), encoding, limit, bounded=False)
            return
        longest = longest or limits.LINE
        for number, line in enumerate(decoding.lines(raw, str(path), encoding, longest + 2, bounded=True), 1):
            if len(line) > longest:
                fix = "Check that it is the right file, with a row or a text on each line."
                limits.check(len(line) - line.endswith("\n"), longest, f"{path}, line {number}: the line", fix)
            yield line


def read_text(path: PathLike, encoding: str | None = None, limit: int | None = None, fix: str | None = None) -> str:
    """A whole file, decoded as by `read_lines`. It may have `limit` characters, by default `limits.CONFIG`."""
    with open_bytes(path) as raw:
        fix = fix or "Check that it is the right file."
        return decoding.whole(raw, str(path), encoding, limit or limits.CONFIG, fix)


@contextlib.contextmanager
def json_errors(path: PathLike, fix: str, first_line: int = 1) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:  # also for a number with too many digits, and too deep a nest
        number, cause = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise InputError(f"{path}, line {number}: not valid JSON ({cause}). {fix}") from error


def read_json(path: PathLike) -> dict[str, Any]:
    text = read_text(path)
    with json_errors(path, "Mend or replace it."):
        content = json.loads(text)
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold one JSON object, {{...}}, but holds a {type(content).__name__}.")
    return content


def check_version(content: dict[str, Any], newest: int, path: PathLike) -> None:
    """Refuses a stored format that this release cannot know."""
    version = content.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version, so bert-tf did not write it. Move it away.")
    if version > newest:
        raise InputError(f"{path} has format version {version}; this release reads up to {newest}. Upgrade bert-tf.")
