"""Runs a trained model on text, and prints a line of JSON for each input.

bert-tf predict --model=run "The capital of France is [MASK]."
"""

import sys
from pathlib import Path

if not __package__:  # run by path: make the checkout importable
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import json

from absl import flags

from data_prep import command
from run_scripts import shared_flags


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, shared_flags.MODEL_HELP, values)
    flags.DEFINE_multi_string("text", None, "A text to run on. Arguments that are not flags count too.", values)
    shared_flags.define_model_parts(values)


def main(values: flags.FlagValues) -> None:
    command.require(values, "model", "text")
    checkpoint = shared_flags.checkpoint(values, values.model)

    from bert_tf.devices import choose
    from bert_tf.model import Model
    from bert_tf.serving.predictor import Predictor

    for answer in Predictor(Model.trained(checkpoint, choose("off", dtype="float32", xla=False))).predict(values.text):
        print(json.dumps(answer, ensure_ascii=False))


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
