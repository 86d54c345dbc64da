"""Detects the format of a corpus file, and finds where its paragraphs and documents end.

A reader takes a file's lines, a very long one in pieces, and yields (document number, text).
Text that ends in LF ends a paragraph.
"""

import html
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from bert_tf import InputError, files, log
from bert_tf.data.tables import tables
from bert_tf.data.tables.cells import text_cell
from bert_tf.data.tables.columns import TEXT_NAMES, Columns, key
from bert_tf.files import limits
from bert_tf.text.normalizer import without_surrogates
from bert_tf.text.sentences import WINDOW, segment

Passages = Iterator[tuple[int, str]]

# A book has no documents, so each chapter is one. The minimum keeps a table of contents in one piece.
MIN_CHAPTER, MAX_CHAPTER = 2_000, 50_000  # characters
_HEADING = re.compile(
    r"(?:(?i:chapter|book|part|letter) +(?:\d+|[IVXLC]+|[A-Z][\w-]+)|[IVXLC]+)\s*(?:[.:—]|$)"
    r"|第[\d零〇一二两三四五六七八九十百千]+[章回节節卷](?:\s|$)"
)
_SENTENCE_END = re.compile(r"""[.!?。！？…]["'”’」』)）]*\s*$""")
CHINESE = re.compile("[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")  # with its punctuation
_DOC_TAG = re.compile(r'\s*(?:</doc>|<doc(?: .*?(?:title="(?P<title>.*)")?)?>)\s*$')
_ENTITY = re.compile("&(?:amp|lt|gt|quot);")
# What wikiextractor leaves, with --links or --html or by mistake. `x < 3` and `vector<int>` are text.
_MARKUP = re.compile(
    r"</?(?:a|abbr|b|big|blockquote|br|center|cite|code|d[dlt]|div|em|font|h[1-6]|hr|i|includeonly|li|noinclude|nowiki|ol"
    r"|onlyinclude|p|poem|ref|references|s|section|small|span|strong|su[bp]|templatestyles|tt|u|ul)"
    r"""(?:\s+[\w-]+=(?:"[^"<>]*"|[^\s"<>]+))*\s*/?>"""
)
_WIKIEXTRACTOR_FIELDS = {"id", "url", "title", "text"}
_WIKITEXT_HEADING = re.compile(r" ?(?:= )+[^=\s].*?(?: =)+ ?$")
_WIKITEXT_SECTION = re.compile(r" = = .* = = $")

MAX_JSON_LINE = 50_000_000  # characters, some ten times the Bible. Only JSON lines are held in memory whole.
_SPLIT_JSON = "Write one object a line. Split this one, or save its text as a plain file, which has no such limit."
_PARAGRAPH = re.compile("[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")  # between the breaks that `splitlines` knows


def detect(lines: list[str], path: str, text_field: str = "text") -> str:
    filled = [line.strip() for line in lines if not line.isspace()]
    start = "\n".join(filled[:3])  # not the first line alone, or a stray comment would turn markup into prose
    if re.match(r'\[\s*\{\s*"', start):
        return "table"
    if re.match(r'\[\s*"', start):
        raise InputError(f"{path} looks like a JSON array. Write it as JSON Lines, or give --input_format.")
    if re.search(r"(?m)^<doc[ >]", start):
        return "wikiextractor"
    if re.search(r'(?m)^\{\s*"', start):
        return "jsonl"
    header = re.split("[\t,;]", filled[0]) if filled else []
    is_header = len(header) > 1 and key(text_field) in map(key, header) and ", " not in filled[0]
    if is_header or (filled and tables.suffix(path) in (".csv", ".tsv")):
        return "table"
    if filled and (re.fullmatch(r"= [^=].* =", filled[0]) or any(map(_WIKITEXT_SECTION.match, lines))):
        return "wikitext"
    if re.match(r"(?i)<(mediawiki|\?xml|!doctype|html)", start):
        raise InputError(
            f"{path} looks like XML or HTML. Extract its text first (from a Wikipedia dump, with wikiextractor), "
            "or give --input_format to read it as it is."
        )
    several = [line for line in filled if len(segment(line[:WINDOW])) > 1]  # lines in which a new sentence starts
    if len(several) > 0.05 * len(filled) and _is_wrapped(lines):
        return "wrapped"
    # Splitters disagree on a few lines in a hundred, so even a file of sentences seems to hold some paragraphs.
    if len(several) > 0.3 * len(filled) or sum(map(len, several)) > sum(map(len, filled)) / 2:
        return "paragraphs"
    return "sentences"


def _is_wrapped(lines: list[str]) -> bool:
    inner = [line.rstrip() for line, following in itertools.pairwise(lines) if line.strip() and following.strip()]
    if len(inner) < 3:
        return False
    widths = [len(line) + len(CHINESE.findall(line)) for line in inner]  # a Chinese character is two columns wide
    margin = sorted(widths)[len(widths) * 9 // 10]
    broken = sum(w >= 0.75 * margin and not _SENTENCE_END.search(line) for line, w in zip(inner, widths, strict=True))
    return 30 <= margin <= 200 and broken > len(inner) / 2


def read_blocks(lines: Iterable[str]) -> Passages:
    """A blank line ends a document."""
    document = 0
    for line in lines:
        document += line.isspace()
        yield document, line


def read_document_lines(lines: Iterable[str]) -> Passages:
    """Each line is a document."""
    document = 0
    for line in lines:
        yield document, line
        document += line.endswith("\n")


def read_wikiextractor(lines: Iterable[str]) -> Passages:
    """Articles between <doc> tags. The title is left out: a redirect has nothing else, and is no document."""
    document, title = 0, ""
    for line in lines:
        if tag := _DOC_TAG.match(line):
            document, title = document + 1, _unescape(tag["title"] or "").strip()
        elif not line.isspace():
            if (text := _without_markup(line)).strip() != title:
                yield document, text
            title = ""


def _unescape(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _without_markup(text: str) -> str:
    return _MARKUP.sub(lambda tag: " " * tag[0].startswith("<br"), _unescape(text))


def read_wikitext(lines: Iterable[str], path: str) -> Passages:
    """` = Title = ` starts an article. Headings are left out, and so is `<unk>`, which stands for a rare word."""
    document = unknown = 0
    for line in lines:
        if _WIKITEXT_HEADING.match(line):
            document += not line.lstrip().startswith("= =")
        elif not line.isspace():
            unknown += line.count("<unk>")
            yield document, re.sub(r" @([-,.])@ ", r"\1", re.sub(" ?<unk>", "", line))
    if unknown:
        log.info(f"{path}: left out <unk> {unknown:,} times. WikiText's raw edition has the words themselves.")


def read_table(table: tables.Table, text_field: str) -> Passages:
    """A row is a document."""
    chooser = table.chooser(Columns(text_field, ""))
    if not (name := chooser.find(text_field) or (text_field == "text" and chooser.known(TEXT_NAMES))):
        raise InputError(
            f"{table.path} is read as a table, but has no column {text_field!r} among {table.columns!r:.200}. Name one "
            "with --text_field, or give its number if there is no header. For plain text, give --input_format."
        )
    for index, (number, row) in enumerate(table):
        if row.get(name) is not None:
            where = table.where(number)
            for paragraph in paragraphs_of({**row, name: text_cell(row, name, where)}, name, where):
                yield index, paragraph


def read_jsonl(lines: Iterable[str], path: str, text_field: str) -> Passages:
    """A JSON object a line, each a document."""
    for index, pieces in itertools.groupby(read_document_lines(lines), key=lambda passage: passage[0]):
        where = f"{path}, line {index + 1}"
        line = limits.joined((piece.removesuffix("\n") for _, piece in pieces), MAX_JSON_LINE, where, _SPLIT_JSON)
        if not line.strip():
            continue
        with files.json_errors(path, "Each line must be one whole object.", index + 1):
            row = json.loads(line.lstrip("\ufeff"), strict=False)  # concatenated files keep BOMs
        if not isinstance(row, dict):
            raise InputError(f'{where}: not a JSON object. Write each line as {{"{text_field}": "..."}}.')
        yield from ((index, paragraph) for paragraph in paragraphs_of(row, text_field, where))


def paragraphs_of(row: dict[str, Any], text_field: str, where: str) -> Iterator[str]:
    """Yields the lines of a row's text, each ending in LF."""
    if text_field not in row:
        raise InputError(f'{where}: no "{text_field}" among {list(row)}. Name the right field with --text_field.')
    if not isinstance(row[text_field], str):
        raise InputError(f'{where}: "{text_field}" is {json.dumps(row[text_field]):.40}. It must be a string.')
    # JSON can hold half of a surrogate pair, which no library takes. The tokenizer drops U+FFFD.
    paragraphs = (without_surrogates(found[0]) + "\n" for found in _PARAGRAPH.finditer(row[text_field]))
    if not row.keys() >= _WIKIEXTRACTOR_FIELDS:
        return paragraphs
    title = _unescape(str(row["title"])).strip()  # as in `read_wikiextractor`, for its --json
    return (text for n, text in enumerate(map(_without_markup, paragraphs)) if n or text.strip() != title)


def read_wrapped(lines: Iterable[str]) -> Passages:
    """Hard-wrapped prose: a blank line ends a paragraph; a heading, a wider gap or great length ends a document."""
    document = size = blanks = 0
    previous = ""
    for line in lines:
        text = line.strip()
        if not text:
            blanks += 1
            continue
        at_pause = blanks > 0 or bool(_SENTENCE_END.search(previous[-20:]))
        at_chapter = at_pause and (blanks > 1 or bool(_HEADING.match(text)))
        if size >= (MIN_CHAPTER if at_chapter else MAX_CHAPTER if at_pause else 2 * MAX_CHAPTER):
            document, size = document + 1, 0
        elif blanks:
            yield document, "\n"
        elif previous.endswith("\n") and not CHINESE.search(previous.rstrip()[-1] + text[0]):
            yield document, " "
        yield document, text if line.endswith("\n") else line
        size, blanks, previous = size + len(text), 0, line
