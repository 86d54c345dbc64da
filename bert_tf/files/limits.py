"""How large input may be. Each limit is far above real data, and stops a wrong file before it fills the memory."""

import io
from collections.abc import Iterable

from bert_tf import InputError

LINE = 1 << 26  # characters in a line, and in a table's cell
DOCUMENT = 1 << 30  # characters in data that is parsed whole: SQuAD's JSON, a JSON array, a workbook's strings
CONFIG = 1 << 27  # characters in a vocabulary or a JSON file of settings
VOCABULARY = 1 << 22  # entries
SENTENCE = 1 << 22  # words between blank lines, in a file with a word a line
COLUMNS = 1 << 14  # as many as a worksheet has
SHEET_ROWS = 1 << 20  # as many as a worksheet has
SHEET_CELL = (1 << 15) - 1  # characters in a worksheet's cell
EXPANSION = 200  # unpacked bytes for each packed one; text gives about 4
EXPANSION_FLOOR = 1 << 25  # bytes to which any file may unpack


def exceeded(limit: int, what: str, fix: str, unit: str = "characters") -> InputError:
    return InputError(f"{what} has more than {limit:,} {unit}, which is the limit. {fix}")


def check(size: int, limit: int, what: str, fix: str, unit: str = "characters") -> None:
    if size > limit:
        raise exceeded(limit, what, fix, unit)


def joined(pieces: Iterable[str], limit: int, what: str, fix: str) -> str:
    with io.StringIO() as text:
        for piece in pieces:
            check(text.tell() + len(piece), limit, what, fix)
            text.write(piece)
        return text.getvalue()


def check_expansion(name: str, unpacked: int, packed: int) -> None:
    if unpacked > max(EXPANSION_FLOOR, EXPANSION * packed):
        raise InputError(
            f"{name} unpacks to more than {EXPANSION} times its size, which is the limit. "
            "If it is the right file, save it as uncompressed text."
        )
