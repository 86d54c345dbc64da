"""Trains embeddings for search and similarity, on pairs, graded pairs, labelled texts or plain documents.

bert-tf train_embeddings --train_file=pairs.csv --output_dir=run
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

from absl import flags

from bert_tf.data.datasets import beir
from bert_tf.tasks.retrieval.task import Retrieval, scoring_of
from data_prep import command
from run_scripts import fine_tuning


def define_flags(values: flags.FlagValues) -> None:
    fine_tuning.define_files(values, "a table of pairs or of labelled texts, a BEIR folder, or plain documents")
    columns = ("text_column", "text_pair_column", "negative_column", "label_column")
    command.define_table_options(values, *columns, "ignore_labels")
    fine_tuning.define_flags(values, Retrieval.options(), "probe", "calibrate")
    values["test_file"].help = "The data to score the final model on, in the same format."
    values["do_predict"].help = "Score the model on --test_file."


def main(values: flags.FlagValues) -> None:
    if values.dev_file and (qrels := beir.qrels_of(values.dev_file, "dev")):  # with no training file before it
        values["dev_file"].value = qrels
    splits = fine_tuning.read_files(values, Retrieval)
    only_tests = splits.train is None and not splits.dev
    settings = {"scored_by": scoring_of(splits.test[""])} if only_tests else {}
    with fine_tuning.fine_tuner(values, training=splits.train is not None) as tuner:
        tuner.fine_tune(Retrieval, splits, **settings)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
