"""Options for reading data. The commands' flags and `fine_tune`'s keywords come from here."""

from bert_tf.data.tables.bad_rows import BadRows
from bert_tf.data.tables.columns import Columns
from bert_tf.data.tables.tables import InputFile, Source
from bert_tf.options import Options, option


class TableOptions(Options):
    text_column: str | None = option(None, "The text column's name, or its number from 1, if not obvious.")
    text_pair_column: str | None = option(None, "The second text's column. Empty for none.")
    label_column: str | None = option(None, "The label column, or several numeric columns, comma-separated.")
    negative_column: str | None = option(
        None, "For embeddings: the columns of hard negatives, comma-separated, if not obvious. Empty for none."
    )
    label_format: str | None = option(
        None,
        "How a label names its choice. By default, the one that fits.",
        choices=("from_0", "from_1", "letter", "text"),
    )
    encoding: str | None = option(None, "The input's encoding, as in gb18030, if not UTF-8 or set by a BOM.")
    delimiter: str | None = option(None, "The column separator, if not a comma, semicolon or tab.")
    ignore_labels: tuple[str, ...] = option((), "Leave out the training and dev rows that have these labels.")
    skip_bad_rows: bool = option(False, "Leave out the training and dev rows that cannot be read, and count them.")

    @property
    def columns(self) -> Columns:
        given = (self.text_column, self.text_pair_column, self.label_column)  # Python may pass numbers
        text, pair, label = (None if name is None else str(name) for name in given)
        return Columns(text, pair, label)

    def bad_rows(self, labelled: bool) -> BadRows:
        """Only labelled data may lose a row: answers must line up with their file."""
        return BadRows("skip" if self.skip_bad_rows else "count") if labelled else BadRows()

    def open(self, source: Source, labelled: bool = False) -> InputFile:
        opened = InputFile.of(source, self.encoding, self.delimiter)
        opened.bad_rows = self.bad_rows(labelled)
        return opened
