"""Runs a trained model on each row of the input. It writes the table with two more columns, or a line of JSON a row.

bert-tf predict --model=run --input_file=reviews.csv --output_file=labelled.xlsx
bert-tf predict --model=google-bert/bert-base-uncased "The capital of France is [MASK]."
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

import itertools
from collections.abc import Iterable, Iterator

from absl import flags

from bert_tf import InputError, files, log
from bert_tf.data.datasets.readers import reader_for
from bert_tf.data.tables.originals import RecordingFile
from bert_tf.prediction.output.destination import Destination
from bert_tf.prediction.output.prediction_table import WRITERS, PredictionTable, summarize
from bert_tf.prediction.rows import predict_rows
from bert_tf.progress import Progress
from bert_tf.runtime import loading
from bert_tf.tasks.examples import Row
from data_prep import command
from run_scripts import shared_flags


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_trained_model(values)
    flags.DEFINE_multi_string("text", None, "A text, like a positional argument. ' ||| ' splits a pair.", values)
    flags.DEFINE_string("input_file", None, "Lines of text, a table or JSON Lines.", values)
    flags.DEFINE_enum("input_format", None, ["lines", "table"], "By default, detected from the file.", values)
    output_help = "A .csv, .tsv, .xlsx, .parquet, .jsonl or .json file. By default, JSON Lines on standard output."
    flags.DEFINE_string("output_file", None, output_help, values)
    flags.DEFINE_integer("predict_batch_size", 32, "The batch size.", 1, None, values)
    shared_flags.define_prediction(values)
    command.define_table_options(values, "text_column", "text_pair_column", "encoding", "delimiter")


def main(values: flags.FlagValues) -> None:
    command.require(values, "model")
    if bool(values.input_file) == bool(values.text):
        raise InputError("Give either --input_file or texts as arguments.")
    if values.input_file and not files.exists(values.input_file):
        raise InputError(f"--input_file: {values.input_file} does not exist. Check the path.")
    command.check_output(values.output_file, *filter(None, [values.input_file]))
    destination, options = Destination(values.output_file, list(WRITERS)), command.table_options(values)
    checkpoint = shared_flags.trained_checkpoint(values)
    task = shared_flags.prediction_task(values, checkpoint)
    count = truncated = 0

    def answers(rows: Iterable[Row], total: int | None = None) -> Iterator[Row]:
        nonlocal count, truncated
        model, progress = loading.trained(checkpoint, task, values.dtype), Progress("predicted", total)
        for count, answer in enumerate(predict_rows(model, rows, values.predict_batch_size), 1):
            truncated += "truncated" in answer
            progress.update(count, "" if total else "rows")
            yield answer

    if destination.format in WRITERS:
        source = RecordingFile(values.input_file, options.encoding, options.delimiter) if values.input_file else None
        with PredictionTable(destination, source) as table:
            table.read(reader_for(task, options).read_inputs(source or values.text, values.input_format))
            rows, ahead = itertools.tee(table.rows)
            pairs = zip(rows, answers(ahead, table.rows.count), strict=True)
            table.write(summarize(task, row, answer) for row, answer in pairs)
    else:
        given = values.input_file or values.text
        destination.write_json(answers(reader_for(task, options).read_inputs(given, values.input_format)))
    if values.output_file or truncated:
        log.info(f"Wrote {count:,} rows to {destination.name}; {truncated:,} were cut to length.")


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
