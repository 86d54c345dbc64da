"""Files with a word a line and a blank line after each sentence: CoNLL's columns, and CoNLL-U."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

from bert_tf import InputError, log
from bert_tf.data.tables import tables
from bert_tf.data.tables.bad_rows import BadRows
from bert_tf.data.tables.columns import Columns, key
from bert_tf.files import limits
from bert_tf.tasks.examples import Row
from bert_tf.tasks.tagging import tag_schemes

_SUFFIXES = (".conll", ".conllu", ".bio", ".iob", ".iob2", ".bioes", ".bmes")
_CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLLU_WORD = re.compile(r" *\d+([-.]\d+)? *(\t[^\t]+){9}\s*")
_COMMENT = re.compile(r"# \w[\w. -]*=|#\w+ = |# (id|newdoc|newpar)\b")  # "# O" and "#tbt O" are words
_WORD_HEADS, _TAG_HEADS = ("word", "words", "token", "tokens"), ("tag", "tags", "label", "labels", "ner", "pos")
_WEIBO_WORD = re.compile("(\ufffd+|.)(0|[1-9][0-9]?)")  # its emoji are garbled into two replacement characters
_QUOTED = re.compile(r'"((?:[^"]|"")+)"')
_SAMPLE_SENTENCES = 100
_MAX_TITLE_LINES = 10


@dataclasses.dataclass
class _Sentence:
    lines: list[tuple[int, list[str]]] = dataclasses.field(default_factory=list)  # each word's line number and cells
    marks: Row = dataclasses.field(default_factory=dict)  # its id and document, if the file tells


def looks_like_conll(path: str, head: Sequence[str]) -> bool:
    """Judges by the name or the first lines. It needs good evidence, since the file may be plain text."""
    if tables.suffix(path) in _SUFFIXES or _is_conllu(head):
        return True
    rows = [_cells(line) for line in head if line.strip() and not _COMMENT.match(line) and not line.startswith("# ")]
    tags = [cells[-1] for cells in rows]
    if len(rows) < 2 or min(map(len, rows)) < 2:
        return False
    is_marked = tag_schemes.OUTSIDE in tags or tag_schemes.marks_entities(tags)
    return is_marked and all(map(tag_schemes.is_entity_tag, tags))


def read(path: str, lines: Iterator[str], columns: Columns, need_tags: bool, bad_rows: BadRows) -> Iterator[Row]:
    """Streams rows with `words`, and with `tags`, `id` and `document` where the file has them."""
    lines = _unquoted(path, lines)
    head = list(itertools.islice(lines, _SAMPLE_SENTENCES))
    names = _take_header(path, head)
    if conllu := _is_conllu(head):
        names = _CONLLU_COLUMNS
    sentences = _without_comments(path, _sentences(path, itertools.chain(head, lines), conllu))
    sentences = _of_one_width(path, sentences, bad_rows)
    if not (sample := list(itertools.islice(sentences, _SAMPLE_SENTENCES))):
        return
    word, tag = _choose(path, sample, columns, names, need_tags)
    if need_tags and tag is not None:
        others = ", ".join(str(index + 1) for index in range(len(sample[0].lines[0][1])) if index not in (word, tag))
        unused = f"; unused: {others}" if others else ""
        log.info(f"{path}: words from column {word + 1}, tags from column {tag + 1}{unused}.")
    weibo = _has_position_digits([cells[word] for sentence in sample for _, cells in sentence.lines])
    if weibo:
        log.info(f"{path}: each token is a character and its place in a word, as in Weibo NER. Dropped the digits.")

    for sentence in itertools.chain(sample, sentences):
        words = [_character(path, number, cells[word]) if weibo else cells[word] for number, cells in sentence.lines]
        yield sentence.marks | {"words": words} | ({} if tag is None else {"tags": [c[tag] for _, c in sentence.lines]})


def _unquoted(path: str, lines: Iterator[str]) -> Iterator[str]:
    """Undoes a spreadsheet's quoting, until a bare quote shows that no spreadsheet wrote the file."""
    may_be_quoted, told = True, False
    for number, line in enumerate(lines, 1):
        if may_be_quoted and '"' in line and "\t" in line and not line.startswith("#"):
            cells = line.rstrip("\n").split("\t")
            inner = [found[1] if (found := _QUOTED.fullmatch(cell)) else None for cell in cells]
            # A spreadsheet quotes all of a row's cells, or those that need it. A word can be "hi", quotes and all.
            needed = (re.search('[",;]', text or "") for cell, text in zip(cells, inner, strict=True) if '"' in cell)
            if all(text or cell in ("", '""') for cell, text in zip(cells, inner, strict=True)) or all(needed):
                if not told:
                    log.info(f"{path}, line {number}: read the quotes here and below as a spreadsheet's quoting.")
                words = ((text or cell.strip('"')).replace('""', '"') for cell, text in zip(cells, inner, strict=True))
                line, told = "\t".join(words) + "\n", True
            else:
                may_be_quoted = False
        yield line


def _take_header(path: str, head: list[str]) -> tuple[str, ...]:
    """Returns the header's names, if any. Blanks that line and any title above it in `head`."""
    for index, line in enumerate(head[:_MAX_TITLE_LINES]):
        names = tuple(map(key, _cells(line))) if line.strip() and not line.startswith("#") else ()
        is_first = not "".join(head[:index]).strip()
        may_be_one = is_first or ("\t" in line and not _is_conllu([line]))
        if may_be_one and set(names) & set(_WORD_HEADS) and set(names) & set(_TAG_HEADS):
            log.info(f"{path}: skipped line {index + 1}, which is a header{'' if is_first else ', and its title'}.")
            head[: index + 1] = ["\n"] * (index + 1)
            return names
    return ()


def _is_conllu(head: Sequence[str]) -> bool:
    first = next((line for line in head if line.strip() and not line.lstrip().startswith("#")), "")
    return bool(_CONLLU_WORD.fullmatch(first))


def _cells(line: str) -> list[str]:
    """Splits at tabs if there are any, or else at plain spaces: other white space, such as U+3000, can be a word."""
    line = line.rstrip(" \t\n")
    cells = [cell.strip(" ") for cell in line.split("\t" if "\t" in line else " ") if cell.strip(" ")]
    # Sets with a character a line tag the spaces too.
    return [" ", *cells] if len(cells) == 1 and line[0] in " \t" and tag_schemes.is_entity_tag(cells[0]) else cells


def _sentences(path: str, lines: Iterator[str], conllu: bool) -> Iterator[_Sentence]:
    sentence, document = _Sentence(), 0
    for number, line in enumerate(itertools.chain(lines, [""]), 1):
        line = line.removeprefix("\ufeff") if not sentence.lines else line  # where two files were joined
        text = line.strip()
        if not text or text.startswith("-DOCSTART-"):
            if sentence.lines:
                sentence.marks |= {"document": document} if document else {}
                yield sentence
                sentence = _Sentence()
            document += bool(text)
        elif text.startswith("#") and (conllu or (not sentence.lines and _COMMENT.match(text))):
            document += bool(re.match(r"#\s*newdoc\b", text))
            if named := re.match(r"#\s*sent_id\s*=\s*(.+)", text):
                sentence.marks["id"] = named[1]
        else:
            cells = _cells(line)
            if not (conllu and re.fullmatch(r"\d+[-.]\d+", cells[0])):  # a contraction's whole, or an elided word
                sentence.lines.append((number, cells))
            if len(sentence.lines) > limits.SENTENCE:
                where, fix = f"{path}, line {sentence.lines[0][0]}: the sentence", "Put a blank line after each."
                raise limits.exceeded(limits.SENTENCE, where, fix, "words")


def _without_comments(path: str, sentences: Iterator[_Sentence]) -> Iterator[_Sentence]:
    """Drops # comments before a sentence. The other lines show whether `# O` or `#tbt B-event` is a word."""
    sample = list(itertools.islice(sentences, _SAMPLE_SENTENCES))
    plain = [cells for sentence in sample for _, cells in sentence.lines if not cells[0].startswith("#")]
    widths, tags, skipped = set(map(len, plain)), {cells[-1] for cells in plain} | {"#"}, []

    def is_comment(cells: list[str]) -> bool:
        has_tag = cells[-1] in tags or tag_schemes.is_entity_tag(cells[-1])
        is_word = len(cells) in widths and (has_tag or not re.match(r"#+( |$)", cells[0]))
        return bool(plain) and cells[0].startswith("#") and not is_word

    for sentence in itertools.chain(sample, sentences):
        while sentence.lines and is_comment(sentence.lines[0][1]):
            skipped.append(sentence.lines.pop(0)[0])
        if sentence.lines:
            yield sentence
    if skipped:
        log.info(f"{path}: skipped {len(skipped):,} comments, the first on line {skipped[0]}.")


def _of_one_width(path: str, sentences: Iterator[_Sentence], bad_rows: BadRows) -> Iterator[_Sentence]:
    first_line = width = 0
    for sentence in sentences:
        first_line, width = first_line or sentence.lines[0][0], width or len(sentence.lines[0][1])
        with bad_rows.noted(sentence.lines[0][0]):
            for number, cells in sentence.lines:
                if len(cells) != width:
                    raise InputError(
                        f"{path}, line {number}: {len(cells)} columns in {' '.join(cells)!r:.60}, but line "
                        f"{first_line} has {width}. Write a word and its tags a line, with tabs between them if words "
                        "hold spaces. For plain text, use `bert-tf predict`."
                    )
            yield sentence


def _choose(
    path: str, sample: list[_Sentence], columns: Columns, names: tuple[str, ...], need_tags: bool
) -> tuple[int, int | None]:
    """Returns the indices of the word column and of the tag column, if any."""
    first_line, width = sample[0].lines[0][0], len(sample[0].lines[0][1])
    names = names if len(names) == width else ()
    word_name = next((name for name in (*_WORD_HEADS, "form") if name in names), None)
    tag_name = next((name for name in (*_TAG_HEADS, "upos") if name in names), None)

    def index(wanted: str) -> int | None:
        if wanted.strip().isdecimal():
            return int(wanted) - 1 if 0 < int(wanted) <= width else None
        return names.index(key(wanted)) if key(wanted) in names else None

    def missing(flag: str, wanted: str | None) -> InputError:
        choices = f"a number from 1 to {width}" + (f", or one of {', '.join(names)}" if names else "")
        return InputError(f"{path} has no column {wanted!r}. Give {flag} {choices}.")

    numbered = all(cells[0] == str(n) for sentence in sample for n, (_, cells) in enumerate(sentence.lines, 1))
    if numbered and width > 2 and not (word_name or columns.text):
        raise InputError(f"{path}: its first column numbers the words. Give --text_column=2, and --label_column.")
    if (word := index(columns.text or word_name or "1")) is None:
        raise missing("--text_column", columns.text)
    tag = index(columns.label or tag_name or str(width))
    if tag is None and need_tags:
        raise missing("--label_column", columns.label)
    if tag is not None and tag != word and any(cells[tag] != "_" for s in sample for _, cells in s.lines):
        return word, tag
    if need_tags:
        raise InputError(
            f"{path}, line {first_line}: found no tags. Write a word, a tab or a space, and its tag on each line, "
            "or choose another column with --label_column."
        )
    return word, None


def _has_position_digits(tokens: list[str]) -> bool:
    """Whether each token is a character, mostly Chinese, and a position that is 0 or the last plus 1."""
    matches = [match for token in tokens if (match := _WEIBO_WORD.fullmatch(token))]
    places = [int(match[2]) for match in matches]
    return (
        len(matches) == len(tokens)
        and all(place in (0, before + 1) for before, place in itertools.pairwise([-1, *places]))
        and 2 * sum("\u4e00" <= token[0] <= "\u9fff" for token in tokens) > len(tokens)
    )


def _character(path: str, number: int, token: str) -> str:
    if not (match := _WEIBO_WORD.fullmatch(token)):
        raise InputError(
            f"{path}, line {number}: the tokens so far are a character and a position digit, but {token!r} is not. "
            "Write the whole file in one way."
        )
    return match[1]
