"""Makes pairs from plain documents, by the inverse cloze task (Lee et al. 2019).

A document is cut into passages of a few sentences. Each sentence is a query, and the rest of its passage is the match.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from bert_tf import InputError, log
from bert_tf.data.tables.cells import Row, text_cell
from bert_tf.data.tables.columns import TEXT_NAMES, Columns, is_id, key
from bert_tf.data.tables.tables import InputFile, Table
from bert_tf.text.sentences import split_sentences

# Sizes are in bytes of UTF-8, which follow the number of tokens in any script more closely than characters do.
_PASSAGE_SIZE = 600  # about 100 English words, as in DPR
_SHORTEST_QUERY, _LONGEST_SENTENCE = 15, 2 * _PASSAGE_SIZE
_METADATA = ("title", "url", "source", "date", "author", "path", "file", "filename", "标题", "来源", "日期", "作者")
_WRAPPED = re.compile(r"(?<=[^\s.!?:。！？：\"”」])[ \t]*\n[ \t]*(?=\S)")  # a line break inside a sentence
_UNSPACED = re.compile(r"[\u2e80-\u9fff\uff00-\uffef]")  # Chinese, Japanese and their punctuation


def from_lines(source: InputFile) -> list[Row]:
    """Blank lines separate the documents. In a file without any, each line is a document."""
    lines = "".join(source.lines()).strip()
    documents = re.split(r"\n\s*\n", lines)
    return _pairs(source.path, documents if len(documents) > 1 else _one_block(lines), "")


def from_table(table: Table, columns: Columns) -> list[Row]:
    """Reads a document a row. An unknown column might hold matches or labels, so it needs the user's word."""
    chooser = table.chooser(columns)
    text = chooser.named(columns.text, "--text_column") if columns.text else None
    text = text or chooser.known((*TEXT_NAMES, "passage", "context", "paragraph", "contents", "段落"))
    unknown = [name for name in chooser.free if not is_id(name) and key(name) not in _METADATA]
    if unknown and columns.label is None and (text or len(table.columns) > 1):
        raise InputError(
            f"{table.path} has neither an obvious match for each text nor a label. Its columns are "
            f"{table.columns!r:.200}. Name them, or give their numbers if there is no header, with --text_column, and "
            "--text_pair_column or --label_column. For plain documents, give an empty --label_column=."
        )
    text = text or chooser.only("text", "--text_column")
    documents = [document for _, document in table.parsed(lambda where, cells: text_cell(cells, text, where))]
    table.bad_rows.report(table.path, len(documents))
    return _pairs(table.path, documents, f"; {chooser.describe({'text': text})}")


def _one_block(text: str) -> list[str]:
    """Splits a text with no blank line. It is one document if its lines were wrapped at a fixed width."""
    lines = text.split("\n")
    widest = max(map(len, lines))
    are_full = 2 * sum(len(line) > 0.8 * widest for line in lines) > len(lines)
    return [text] if are_full and widest <= 120 and 2 * len(_WRAPPED.findall(text)) > len(lines) else lines


def _pairs(path: str, documents: Iterable[str], details: str) -> list[Row]:
    rows: list[Row] = []
    distinct = list(dict.fromkeys(filter(None, map(str.strip, documents))))
    for number, document in enumerate(distinct, 1):
        for sentences in itertools.chain.from_iterable(map(_passages, _paragraphs(document))):
            shared = {"passage": _joined(sentences), "document": number}
            for query in dict.fromkeys(sentences):
                rest = _joined([sentence for sentence in sentences if sentence != query])
                if rest and _size(query) >= _SHORTEST_QUERY:
                    rows.append({"text": query, "text_pair": rest} | shared)
    if not rows:
        raise InputError(
            f"{path} has no pairs and no labels, and its texts are too short to make pairs from. Give longer "
            "documents, or a table with a match or a label for each text."
        )
    passages, used = (len({row[name] for row in rows}) for name in ("passage", "document"))
    short = f"; {len(distinct) - used:,} documents are too short to use" if used < len(distinct) else ""
    log.info(
        f"{path} has no pairs, so each sentence is paired with the rest of its passage: {len(rows):,} pairs, from "
        f"{passages:,} passages of {used:,} documents{short}{details}."
    )
    return rows


def _paragraphs(document: str) -> Iterator[list[str]]:
    """Yields each paragraph's sentences. Neighbouring lines of one sentence each count as one paragraph."""
    unwrapped = _WRAPPED.sub(lambda gap: "" if _UNSPACED.match(document[gap.start() - 1]) else " ", document)
    overlong = (size for size in map(_size, split_sentences(unwrapped.splitlines())) if size > _LONGEST_SENTENCE)
    text = document if 2 * sum(overlong) > _size(unwrapped) else unwrapped  # then the lines only lack full stops
    lines = filter(None, ([*_within_size(split_sentences([line]))] for line in text.splitlines()))
    for are_single, group in itertools.groupby(lines, lambda sentences: len(sentences) == 1):
        run = list(group)
        yield from [[sentence for (sentence,) in run]] if are_single else run


def _within_size(sentences: Iterable[str]) -> Iterator[str]:
    for sentence in sentences:
        parts = _halves(sentence) if _size(sentence) > _LONGEST_SENTENCE else [sentence]
        yield from _within_size(parts) if len(parts) > 1 else parts


def _passages(sentences: list[str]) -> Iterator[list[str]]:
    """Groups a paragraph's sentences. A lone sentence at the end joins the passage before it, or else is halved."""
    start = size = 0
    for stop, sentence in enumerate(sentences[:-2], 1):
        size += _size(sentence)
        if size >= _PASSAGE_SIZE and stop - start > 1:
            yield sentences[start:stop]
            start, size = stop, 0
    yield sentences[start:] if len(sentences) != 1 else _halves(sentences[0])


def _halves(sentence: str) -> list[str]:
    """Cuts at the space or comma that is nearest to the middle, or at the middle itself in a script without either."""
    middle = len(sentence) // 2
    gaps = [gap.end() for gap in re.finditer(r"[\s，、；]", sentence) if abs(gap.end() - middle) <= middle / 2]
    if _size(sentence) < 2 * _SHORTEST_QUERY or (not gaps and sentence.isascii()):
        return [sentence]
    cut = min(gaps, key=lambda gap: abs(gap - middle), default=middle)
    return [sentence[:cut].strip(), sentence[cut:].strip()]


def _joined(sentences: list[str]) -> str:
    pairs = itertools.zip_longest(sentences, sentences[1:])
    return "".join(one + " " * bool(following and not _UNSPACED.match(one[-1])) for one, following in pairs)


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
