"""Writes a trained model for serving, then reloads it to check that it gives the same answers.

bert-tf export --model=run --output_dir=served
"""

import sys
from pathlib import Path

if not __package__:  # run by path: make the checkout importable
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from absl import flags

from data_prep import command
from run_scripts import shared_flags


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, shared_flags.MODEL_HELP, values)
    flags.DEFINE_string("output_dir", None, "The folder to write.", values)
    flags.DEFINE_enum("format", "saved_model", ["saved_model"], "What to write.", values)
    flags.DEFINE_bool("overwrite", False, "Replace an export that is in --output_dir already.", values)
    shared_flags.define_model_parts(values)


def main(values: flags.FlagValues) -> None:
    command.require(values, "model", "output_dir")
    checkpoint = shared_flags.checkpoint(values, values.model)

    from bert_tf.devices import for_serving
    from bert_tf.model import Model
    from bert_tf.serving.export import export

    export(Model.trained(checkpoint, for_serving()), values.output_dir, values.overwrite)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
