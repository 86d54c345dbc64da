"""Pretrains BERT on masked words and next sentences, from the records that `prepare` writes.

bert-tf pretrain --input_file='train/*' --model_size=tiny --output_dir=run
bert-tf pretrain --input_file='notes/*' --init_checkpoint=google-bert/bert-base-uncased --output_dir=run
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

import functools

from absl import flags

from bert_tf.training.options import TrainingOptions
from bert_tf.training.pretraining_options import PretrainingOptions
from data_prep import command
from run_scripts import shared_flags


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("input_file", None, "Records to train on: files or patterns, separated by commas.", values)
    flags.DEFINE_string("eval_file", None, "Held-out records, evaluated during training.", values)
    flags.DEFINE_bool("do_eval", False, "Evaluate on --eval_file or, without one, on --input_file.", values)
    command.define_options(values, PretrainingOptions.options(), *TrainingOptions.options())
    defaults = {name: option.default for name, option in PretrainingOptions.options().items()}
    shared_flags.define_training(values, "num_train_epochs", "warmup_proportion", **defaults)


def main(values: flags.FlagValues) -> None:
    command.require(values, "output_dir")
    do_train, do_eval = shared_flags.actions(values, do_train=values.input_file, do_eval=values.eval_file)
    if do_train or not values.eval_file:
        command.require(values, "input_file")
    given = command.given_options(values, PretrainingOptions.options())
    is_originals = shared_flags.is_originals_line(values) and not values.auto
    options = PretrainingOptions(**given, given=frozenset(given), is_originals_line=is_originals)
    devices = shared_flags.devices(values, long_rows=True)
    for flag in ("input_file", "eval_file"):
        devices.check_reachable(f"--{flag}", values[flag].value)
    with shared_flags.run_folder(values, devices) as run:
        from bert_tf.training.pretraining import pretrain

        init = functools.partial(shared_flags.starting_checkpoint, values, run, do_train)
        pretrain(values.input_file, values.eval_file, init, options, devices, run, do_train=do_train, do_eval=do_eval)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
