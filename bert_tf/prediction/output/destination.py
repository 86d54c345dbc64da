"""Picks the format and compression from the name of an `--output_file`, and opens it."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, cast

from bert_tf import InputError, files

JSON_LINES, JSON = ".jsonl", ".json"
_COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
_BINARY = (".xlsx", ".parquet", ".npy")  # whose readers need the file as it is, uncompressed
_FIT_JSON_LINES = (JSON_LINES, ".ndjson", ".jl", ".txt", ".out", ".log", ".tmp")
_NAMES_A_FORMAT = re.compile(r"\.(?!v\d)([a-z][a-z\d]{0,7}|7z|safetensors)")  # unlike .v2, .001 or mktemp's ten letters


class Destination:
    """A file, or standard output if there is no path.

    `format` is JSON_LINES, JSON or one of the command's `other_formats`. Any other file extension is refused.
    """

    def __init__(self, path: str | None, other_formats: Sequence[str] = ()) -> None:
        self.path, self.name = path, path or "standard output"
        stem, ending = os.path.splitext((path or "").lower())
        self._compression = ending if ending in _COMPRESSIONS else ""
        ending = os.path.splitext(stem)[1] if self._compression else ending
        self.format = ending if _NAMES_A_FORMAT.fullmatch(ending) and ending not in _FIT_JSON_LINES else JSON_LINES
        if self.format not in (formats := (*other_formats, JSON_LINES, JSON)):
            raise InputError(
                f"--output_file={path}: this command cannot write {ending} files. End the name in "
                f"{', '.join(formats[:-1])} or {formats[-1]}."
            )
        if self._compression and self.format in _BINARY:
            raise InputError(
                f"--output_file={path}: programs cannot open a compressed {ending} file. End the name in {ending}."
            )

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Opens the output. A file is written atomically, so an error leaves none."""
        with files.writing(self.path) if self.path else contextlib.nullcontext(sys.stdout.buffer) as stream:
            if self._compression:
                from xopen import xopen  # here, so that `--help` starts sooner

                with xopen(stream, "wb", threads=0, format=self._compression[1:]) as compressed:
                    yield cast(IO[bytes], compressed)
            else:
                yield stream
            stream.flush()

    def write_json(self, rows: Iterable[dict[str, Any]], ensure_ascii: bool = False) -> None:
        lines = (files.encode(json.dumps(row, ensure_ascii=ensure_ascii)) for row in rows)
        with self.open() as stream:
            if self.format == JSON:
                stream.write(b"[")
                for index, line in enumerate(lines):
                    stream.write((b",\n" if index else b"\n") + line)
                stream.write(b"\n]\n")
            else:
                for line in lines:
                    stream.write(line + b"\n")
