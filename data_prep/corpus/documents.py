"""Reads a corpus file as documents, each a list of sentences, in bounded memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from bert_tf import files
from bert_tf.data.tables import tables
from bert_tf.data.tables.columns import Columns
from bert_tf.files import limits
from bert_tf.text.sentences import split_sentences
from data_prep.corpus import formats

INPUT_FORMATS = {
    "sentences": "a sentence a line, a blank line between documents",
    "paragraphs": "a paragraph a line, a blank line between documents",
    "documents": "a document a line",
    "wrapped": "hard-wrapped prose, a document a chapter",
    "wikiextractor": "articles between <doc> tags",
    "jsonl": "JSON Lines, a document a line",
    "table": "CSV, TSV, a JSON array, xlsx or Parquet, a document a row",
    "wikitext": "WikiText's articles, under ` = Title = `",
}
CHUNK_SIZE = 100_000  # characters
_LINE_LIMIT = _SAMPLE_SIZE = 1 << 16  # characters

T = TypeVar("T")


class Chunk(NamedTuple):
    """A document, or a stretch of a very long one."""

    document: int  # the chunks of one document share this number
    sentences: list[str]

    @property
    def num_bytes(self) -> int:
        return len("".join(self.sentences).encode())


def read_chunks(
    path: str,
    input_format: str | None = None,
    encoding: str | None = None,
    text_field: str = "text",
    delimiter: str | None = None,
) -> tuple[str, Iterator[Chunk]]:
    """Returns the file's format, which is detected if not given, and its chunks."""
    columns = Columns(text_field, "")
    if input_format == "table" or (input_format is None and (delimiter or tables.is_binary(path))):
        table = tables.InputFile(path, encoding, delimiter).table(columns)
        return "table", into_chunks(formats.read_table(table, text_field))
    lines = _read_lines(path, encoding)
    if input_format is None:
        sample = next(batches(lines, _SAMPLE_SIZE, len), [])
        input_format, lines = formats.detect(sample, path, text_field), itertools.chain(sample, lines)
    if input_format == "table":
        table = tables.parse_table(path, _whole_lines(lines, path), columns=columns)
        return "table", into_chunks(formats.read_table(table, text_field))
    readers: dict[str, Callable[[Iterable[str]], formats.Passages]] = {
        "sentences": formats.read_blocks,
        "paragraphs": formats.read_blocks,
        "documents": formats.read_document_lines,
        "wrapped": formats.read_wrapped,
        "wikiextractor": formats.read_wikiextractor,
        "jsonl": lambda lines: formats.read_jsonl(lines, path, text_field),
        "wikitext": lambda lines: formats.read_wikitext(lines, path),
    }
    return input_format, into_chunks(readers[input_format](lines), already_split=input_format == "sentences")


def into_chunks(passages: formats.Passages, already_split: bool = False) -> Iterator[Chunk]:
    for document, group in itertools.groupby(passages, key=lambda passage: passage[0]):
        sentences = split_sentences((text for _, text in group), already_split)
        for batch in batches(sentences, CHUNK_SIZE, len):
            yield Chunk(document, batch)


def batches(items: Iterable[T], enough: int, size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Yields lists whose sizes add up to `enough`, and then the rest. It never reads ahead."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= enough:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _whole_lines(pieces: Iterable[str], path: str) -> Iterator[str]:
    for number, group in itertools.groupby(formats.read_document_lines(pieces), key=lambda passage: passage[0]):
        yield limits.joined((piece for _, piece in group), limits.DOCUMENT, f"{path}, line {number + 1}", "Split it.")


def _read_lines(path: str, encoding: str | None) -> Iterator[str]:
    """Yields lines, and a very long one in pieces. Each line ends in LF, and only a blank line gives a blank piece."""
    held = ""
    for piece in files.read_lines(path, encoding, _LINE_LIMIT):
        if held and (piece.isspace() or held.isspace()):
            held = held.rstrip() + piece
        else:
            if held:
                yield held
            held = piece
        if held.endswith("\n"):
            yield held
            held = ""
    if held:
        yield held + "\n"
