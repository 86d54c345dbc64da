"""Computes BERTScore: how close each line of a file is in meaning to the same line of one or more others.

bert-tf score --model=google-bert/bert-base-uncased --candidates=ours.txt --references=a.txt,b.txt --output_file=f.jsonl
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

import os
import re
from collections.abc import Iterator

from absl import flags

from bert_tf import InputError, files, log
from bert_tf.data.datasets.scored import read_cases
from bert_tf.distribute.options import SERVING_DTYPE
from bert_tf.prediction import bert_score
from bert_tf.prediction.output.destination import Destination
from bert_tf.prediction.vectors import Vectors
from bert_tf.progress import Progress
from bert_tf.tasks.examples import Row
from bert_tf.tasks.registry import task_of
from data_prep import command
from run_scripts import shared_flags
from run_scripts.runtime import start_tensorflow


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_model(values)
    command.define_options(values, {"dtype": SERVING_DTYPE})
    flags.DEFINE_string("candidates", None, "The file to score: a text a line, or a table.", values)
    flags.DEFINE_multi_string("references", None, "Comma-separated files, with a line per candidate.", values)
    flags.DEFINE_string("output_file", None, "A .jsonl or .json file. By default, standard output.", values)
    layer_help = (
        "The layer to compare: 0 is the first layer, -1 the last, and embeddings their input. The bert-score "
        "package's num_layers=9 is --layer=8. By default, the layer at 3/4 of the depth: 8 for BERT-Base."
    )
    flags.DEFINE_string("layer", None, layer_help, values)
    flags.DEFINE_bool("idf", False, "Weight tokens by inverse document frequency in the references.", values)
    flags.DEFINE_integer("max_seq_length", None, "The most tokens in a text. By default, the model's.", 4, None, values)
    flags.DEFINE_integer("batch_size", 32, "The batch size.", 1, None, values)
    command.define_table_options(values, "encoding")


def main(values: flags.FlagValues) -> None:
    command.require(values, "model", "candidates", "references")
    paths = [os.path.expanduser(values.candidates)]
    paths += [path for patterns in values.references for path in files.expand(patterns, "--references")]
    command.check_output(values.output_file, *paths)
    destination = Destination(values.output_file)
    pipes = [path for path in paths if files.is_special(path)]
    if pipes and values.idf:
        raise InputError(f"--idf reads its input twice, but {pipes[0]} is a pipe. Save it as a file.")
    total = None if pipes else sum(1 for _ in read_cases(paths, values.encoding))  # finds bad input early
    start_tensorflow()
    checkpoint = shared_flags.checkpoint(values, values.model)
    layer = int(values.layer) if re.fullmatch(r"-?\d+", values.layer or "") else values.layer
    length = values.max_seq_length or task_of(checkpoint).max_seq_length
    task = bert_score.scoring_task(checkpoint.require_config(), layer, length)
    vectors = Vectors.load(checkpoint, task, values.batch_size, values.dtype)
    idf = bert_score.idf_weights(vectors, read_cases(paths, values.encoding)) if values.idf else None

    progress, count, sums = Progress("scored", total), 0, dict.fromkeys(bert_score.MEASURES, 0.0)

    def rounded_rows() -> Iterator[Row]:
        nonlocal count, sums
        for count, row in enumerate(bert_score.scores(vectors, read_cases(paths, values.encoding), idf), 1):
            sums = {name: value + row[name] for name, value in sums.items()}
            progress.update(count)
            yield row | {name: round(row[name], 6) for name in sums}

    destination.write_json(rounded_rows())
    log.info(
        f"Scored {count:,} rows at layer {task.layers[0]} (bert-score's num_layers="
        f"{checkpoint.require_config().depth_of(task.layers[0])}), {'with' if values.idf else 'without'} idf. "
        f"Mean {', '.join(f'{name} {value / count:.4f}' for name, value in sums.items())}."
    )


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
