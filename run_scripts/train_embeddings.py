"""Trains embeddings for search and similarity, with a contrastive loss, on matching pairs or on labelled texts.

bert-tf train_embeddings --train_file=pairs.csv --output_dir=run
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

from absl import flags

from bert_tf.tasks.retrieval.task import Retrieval
from data_prep import command
from run_scripts import fine_tuning


def define_flags(values: flags.FlagValues) -> None:
    fine_tuning.define_files(values, "a table of text, text_pair and optionally negative, or one of text and label")
    command.define_table_options(values, "text_column", "text_pair_column", "label_column", "ignore_labels")
    fine_tuning.define_flags(values, Retrieval.options(), "probe", "calibrate")
    values["test_file"].help = "The data to score the final model on, in the same format."
    values["do_predict"].help = "Score the model on --test_file."


def main(values: flags.FlagValues) -> None:
    splits = fine_tuning.read_files(values, Retrieval)
    with fine_tuning.fine_tuner(values, training=splits.train is not None) as tuner:
        tuner.fine_tune(Retrieval, splits)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
