"""Scores a trained model on a labelled file, and writes its answers and a report.

bert-tf evaluate --model=run --input_file=test.csv --output_dir=scores
"""

import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

from absl import flags

from bert_tf import files
from bert_tf.evaluation.scoring import dev_set
from bert_tf.runtime import loading
from bert_tf.training.run_folder import RunFolder
from data_prep import command
from run_scripts import shared_flags
from run_scripts.runtime import start_tensorflow


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_trained_model(values)
    flags.DEFINE_string("input_file", None, "Labelled rows, in any format that the task trains on.", values)
    flags.DEFINE_string("output_dir", None, "The folder to write the scores, answers and report to.", values)
    flags.DEFINE_bool("overwrite", False, "Replace an earlier evaluation in --output_dir, and nothing else.", values)
    flags.DEFINE_integer("eval_batch_size", 32, "The batch size.", 1, None, values)
    flags.DEFINE_integer(
        "max_seq_length", None, "By default, the length that the model was trained at.", 4, None, values
    )
    shared_flags.define_labelled_file(values)


def main(values: flags.FlagValues) -> None:
    command.require(values, "model", "input_file", "output_dir")
    if files.is_remote(values.output_dir):
        start_tensorflow()  # which a look into a bucket would otherwise load, without our settings
    with (run := RunFolder(values.output_dir)).held():
        run.check_free_to_evaluate(values.overwrite)
        checkpoint = shared_flags.trained_checkpoint(values)
        task, rows = shared_flags.labelled_file(values, values.input_file, checkpoint, values.max_seq_length)

        from bert_tf.training.evaluation_sets import write_results  # here, since Matplotlib is slow to load

        dev = dev_set(task, rows, checkpoint.require_tokenizer(), values.eval_batch_size, "dev")
        model = loading.trained(checkpoint, task, values.dtype)
        dev.metrics(model)  # first, so that a failure leaves an earlier evaluation as it is; `dev` keeps the outputs
        run.begin_evaluation()
        write_results(run, model, {"": dev})


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
