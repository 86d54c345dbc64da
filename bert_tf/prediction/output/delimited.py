"""Writes CSV and TSV.

A cell is written exactly as it was read, even one such as `=1+1` that a spreadsheet would calculate. These formats have
no way to mark a cell as text: quotes do not, and the usual apostrophe before it would change it for every other reader.
"""

import codecs
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from bert_tf import log
from bert_tf.prediction.output.writer import TableWriter, as_text

_LIKE_A_FORMULA = re.compile(r"\s*(?:=|[-+@](?![\d.,eE+\s%-]*$)).")  # and not a number with a sign


class DelimitedWriter(TableWriter):
    def write(self, names: Sequence[str], header: Sequence[str], rows: Iterator[list[Any]]) -> None:
        with self.destination.open() as stream:
            text = codecs.getwriter("utf-8-sig")(stream, "backslashreplace")  # Excel needs the BOM to read UTF-8
            writer = csv.writer(text, "excel-tab" if self.destination.format == ".tsv" else "excel")
            formulas = 0
            for row in itertools.chain([header], rows):
                writer.writerow(cells := list(map(as_text, row)))
                formulas += sum(bool(_LIKE_A_FORMULA.match(cell)) for cell in cells)
        if formulas:
            log.warning(
                f"Cells of {self.destination.name} that begin with =, +, - or @: {formulas:,}. They are written "
                "unchanged, and a spreadsheet would take them for formulas. An .xlsx output file marks them as text."
            )
