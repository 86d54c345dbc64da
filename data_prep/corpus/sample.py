"""Reads text that only shows what a model will read, such as the sample for --trim_vocabulary."""

import itertools
import re
from collections.abc import Iterator

from bert_tf import InputError, files
from bert_tf.data.tables import tables
from data_prep.corpus.sources import FileCorpus, ReadPosition

_ABOUT_INPUT_FORMAT = re.compile(r", or give --input_format[^.]*| For plain text, give --input_format\.")


def sentences(patterns: str, flag: str, encoding: str | None = None, text_column: str | None = None) -> Iterator[str]:
    """Streams the text of files in any format that `prepare` detects. A missing file is reported at once.

    Of a table it reads every column unless one is named, since each may be in another language.
    """
    paths = files.expand(patterns, flag)
    whole = [path for path in paths if tables.suffix(path) in tables.SUFFIXES and not text_column]
    cells = (text for path in whole for _, row in tables.InputFile(path, encoding).table() for text in _texts_in(row))
    others = [path for path in paths if path not in whole]
    return itertools.chain(
        cells, _read(FileCorpus(others, None, encoding, text_column or "text", flag=flag)) if others else ()
    )


def _texts_in(cell: object) -> Iterator[str]:
    if isinstance(cell, str):
        yield cell
    elif isinstance(cell, dict | list):
        for item in cell.values() if isinstance(cell, dict) else cell:
            yield from _texts_in(item)


def _read(corpus: FileCorpus) -> Iterator[str]:
    try:
        for chunk in corpus.read(ReadPosition()):
            yield from chunk.sentences
    except InputError as error:  # its advice names flags of `prepare`, which the calling command lacks
        raise InputError(_ABOUT_INPUT_FORMAT.sub("", str(error)).replace("--text_field", "--text_column")) from error
