"""Reads several numbers a row: a regression's outputs, or hard or soft multi-label targets."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from bert_tf import InputError, log
from bert_tf.data.datasets import labels
from bert_tf.data.datasets.labels import Convert, LabelCell
from bert_tf.data.tables.cells import Row, structured
from bert_tf.data.tables.columns import key
from bert_tf.data.tables.tables import Table

Parsed = tuple[int, Row, Row]  # number, row, label cells
_TOTAL = re.compile(r"(grand|sub)?totals?|sum|summe|gesamt|average|mean|[合总小]计|平均值?")  # as `key` spells them


def spread_out(cells: Sequence[LabelCell], problem: str | None, names: Sequence[str]) -> list[LabelCell]:
    """Expands a column of numeric lists or objects to several columns. Returns [] for any other column."""
    if problem not in (None, "regression", "multi_label"):
        return []
    values = [structured(labels.listed_in(value)) for _, value in cells]
    if problem and 2 * sum(isinstance(value, dict) for value in values) > len(values):
        fields = dict.fromkeys(name for value in values if isinstance(value, dict) for name in value)
        lacking = 0 if problem == "multi_label" else None  # a label that an object leaves out does not apply
        rows = [dict.fromkeys(fields, lacking) | value if isinstance(value, dict) else fields for value in values]
        return [(where, row) for (where, _), row in zip(cells, rows, strict=True)]
    size, count = Counter(len(value) if isinstance(value, list) else 0 for value in values).most_common(1)[0]
    items = [item for value in values if isinstance(value, list) for item in value]
    has_fractions = any(isinstance(item, float) and not item.is_integer() for item in items)  # so not class ids
    are_shares = has_fractions and all(isinstance(item, int | float) and 0 <= item <= 1 for item in items)
    are_targets = problem == "regression" or are_shares or (not problem and has_fractions and count == len(values))
    if size < 2 or not are_targets:
        return []
    places = names if len(names) == size else [str(place) for place in range(size)]
    lists = (value if isinstance(value, list) and len(value) == size else [None] * size for value in values)
    return [(where, dict(zip(places, row, strict=True))) for (where, _), row in zip(cells, lists, strict=True)]


def decide_problem(cells: Sequence[LabelCell]) -> str:
    """Infers the problem from several label columns. A stray 2 or word among 0s and 1s is reported later."""
    found = [(where, _number(value)) for where, row in cells for value in row.values()]
    others = [(where, number) for where, number in found if number is not None and number not in (0, 1)]
    if all(number.is_integer() for _, number in others) and 2 * len(others) <= len(cells):
        return "multi_label"
    shares = [(where, number) for where, number in others if 0 < number < 1]
    if len(shares) >= 0.9 * len(others):
        where, number = shares[0]
        raise InputError(
            f"{where}: {number:g} could be the share of a label that applies, or an amount. Give "
            "--problem=multi_label for shares, or --problem=regression for amounts."
        )
    return "regression"


def converter(problem: str, cells: Sequence[LabelCell]) -> Convert:
    if problem not in ("regression", "multi_label"):
        raise InputError(f"--label_column names several columns, but --problem={problem} takes one.")
    are_soft = any(0 < (_number(value) or 0) < 1 for _, row in cells for value in row.values())
    if problem == "multi_label" and not are_soft:
        return labels.from_indicators
    by_column = {
        name: labels.converter("regression", [(f"{where}, {name!r}", row[name]) for where, row in cells])
        for name in cells[0][1]
    }

    def convert(where: str, row: Row) -> dict[str, float]:
        numbers = {name: by_column[name](f"{where}, {name!r}", value) for name, value in row.items()}
        for name, number in numbers.items():
            if problem == "multi_label" and not 0 <= number <= 1:
                raise InputError(f"{where}: {name!r} is {number:g}, but a share lies between 0 and 1. Mend it.")
        return numbers

    return convert


def without_totals(table: Table, parsed: list[Parsed]) -> list[Parsed]:
    """Drops a row such as `Total` whose label is the sum or mean of those above."""
    kept: list[Parsed] = []
    section = 0  # where the rows since the last subtotal start
    for number, row, cells in parsed:
        text, *_ = row.values()
        is_named_so = len(text) < 20 and _TOTAL.fullmatch(key(text))
        if is_named_so and any(_sums_up(cells, [above for *_, above in rows]) for rows in (kept, kept[section:])):
            log.info(f"{table.where(number)}: skipped {text!r}, which sums up the rows above it.")
            section = len(kept)
        else:
            kept.append((number, row, cells))
    return kept


def _sums_up(cells: Row, above: list[Row]) -> bool:
    for name, value in cells.items():
        numbers = [number for row in above if (number := _number(row[name])) is not None]
        if (total := _number(value)) is None or len(numbers) < 2 or total in numbers:  # which may be a class
            continue
        if any(math.isclose(total, found, rel_tol=0.005) for found in (sum(numbers), sum(numbers) / len(numbers))):
            return True
    return False


def _number(value: Any) -> float | None:
    return labels.number_in(labels.cell_text(value))
