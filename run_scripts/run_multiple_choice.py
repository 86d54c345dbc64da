"""Fine-tunes a model to choose the text that best follows a context: SWAG, or a table of your own.

bert-tf choose --train_file=train.csv --output_dir=run
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

from absl import flags

from bert_tf.tasks.multiple_choice.task import MultipleChoice
from data_prep import command
from run_scripts import fine_tuning


def define_flags(values: flags.FlagValues) -> None:
    fine_tuning.define_files(values, "SWAG's CSV, or another table or JSON Lines with a context and choices")
    for name, text in {
        "text_column": "The context: a name, or a number from 1. A second, after a comma, goes before each choice.",
        "text_pair_column": "The choices: one column of lists, or several with commas between.",
        "label_column": "The right choice. By default, each of these columns is the obvious one.",
    }.items():
        flags.DEFINE_string(name, None, text, values)
    command.define_table_options(values, "label_format", "ignore_labels")
    fine_tuning.define_flags(values, MultipleChoice.options(), "probe")


def main(values: flags.FlagValues) -> None:
    splits = fine_tuning.read_files(values, MultipleChoice)
    with fine_tuning.fine_tuner(values, training=splits.train is not None) as tuner:
        outcome = tuner.fine_tune(MultipleChoice, splits)
        if splits.test:
            tuner.write_answers(outcome)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
