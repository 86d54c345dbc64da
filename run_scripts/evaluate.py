"""Scores a trained model on a labelled file, and writes its answers and a report.

bert-tf evaluate --model=run --input_file=test.csv --output_dir=scores
bert-tf evaluate --model=new_run --baseline=run --input_file=test.csv --output_dir=update
"""

import os
import sys
from collections.abc import Mapping, Sequence

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

from absl import flags

from bert_tf import files, log
from bert_tf.checkpoints import resolving
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.standard_heads import names_labels
from bert_tf.evaluation.comparing import Contestant, baseline_prompts, check_comparable, compare
from bert_tf.evaluation.scoring import TokenizedSet, dev_set, json_lines
from bert_tf.runtime import loading
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.embedding.task import shortened
from bert_tf.tasks.examples import Row
from bert_tf.tasks.registry import scorable, task_of
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.training.result_files import CHANGED_ROWS
from bert_tf.training.run_folder import RunFolder
from data_prep import command
from run_scripts import shared_flags
from run_scripts.runtime import start_tensorflow

WORSE = 3  # the exit status if the model is worse than --baseline


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_trained_model(values)
    flags.DEFINE_string(
        "baseline",
        None,
        f"An older model to compare with, row by row. The exit status is {WORSE} if --model is worse beyond noise.",
        values,
    )
    flags.DEFINE_string("input_file", None, "Labelled rows, in any format that the task trains on.", values)
    flags.DEFINE_string("output_dir", None, "The folder to write the scores, answers and report to.", values)
    flags.DEFINE_bool("overwrite", False, "Replace an earlier evaluation in --output_dir, and nothing else.", values)
    flags.DEFINE_integer("eval_batch_size", 32, "The batch size.", 1, None, values)
    flags.DEFINE_integer(
        "max_seq_length", None, "By default, the length that the model was trained at.", 4, None, values
    )
    dimensions_help = "Score the first N numbers of an embedding model's vectors. --baseline keeps all of its own."
    flags.DEFINE_integer("dimensions", None, dimensions_help, 1, None, values)
    shared_flags.define_labelled_file(values)


def main(values: flags.FlagValues) -> int:
    command.require(values, "model", "input_file", "output_dir")
    if command.given(values, "baseline"):  # a pipeline's unset variable must not turn the comparison off
        command.require(values, "baseline")
    if files.is_remote(values.output_dir):
        start_tensorflow()  # which a look into a bucket would otherwise load, without our settings
    with (run := RunFolder(values.output_dir)).held():
        run.check_free_to_evaluate(values.overwrite)
        checkpoint = shared_flags.trained_checkpoint(values)
        if values.baseline:
            return _compare(values, checkpoint, run)
        task, rows = _task_and_rows(values, checkpoint)
        dev = dev_set(task, rows, checkpoint.require_tokenizer(), values.eval_batch_size, "dev")
        _write(run, loading.trained(checkpoint, task, values.dtype), dev)
    return 0


def _task_and_rows(values: flags.FlagValues, checkpoint: Checkpoint) -> tuple[SupervisedTask, list[Row]]:
    task, rows = shared_flags.labelled_file(values, values.input_file, checkpoint, values.max_seq_length)
    return shortened(task, values.dimensions, checkpoint.require_config()), rows


def _compare(values: flags.FlagValues, checkpoint: Checkpoint, run: RunFolder) -> int:
    """Scores the model beside --baseline, which runs as it was stored: at its own length, and in float32."""
    baseline = _open_baseline(values.baseline)
    old_task = check_comparable(scorable(task_of(checkpoint)), scorable(task_of(baseline)))
    task, rows = _task_and_rows(values, checkpoint)
    needs_names = values.labels and not names_labels(baseline.settings)
    given = {"labels": tuple(values.labels)} if needs_names else baseline_prompts(values.flag_values_dict(), old_task)
    old_task = old_task.with_options(given, rows, baseline.settings)

    new = Contestant("model", task, old_task, rows, checkpoint.require_tokenizer(), values.eval_batch_size)
    old = Contestant("baseline", old_task, task, rows, baseline.require_tokenizer(), values.eval_batch_size)
    model = new.run(loading.trained(checkpoint, task, values.dtype))
    comparison = compare(old.dev, old.run(loading.trained(baseline, old_task)), new.dev, model)

    _write(run, model, new.dev, comparison.results, [comparison.sentence])
    run.write_result(CHANGED_ROWS, json_lines(comparison.changed_rows))
    (log.warning if comparison.is_worse else log.info)(f"{comparison.sentence} See {run.file(CHANGED_ROWS)}.")
    return WORSE if comparison.is_worse else 0


def _open_baseline(name: str) -> Checkpoint:
    shared_flags.start_tensorflow_for(name)
    return resolving.complete(resolving.resolve(os.path.expanduser(name)))


def _write(
    run: RunFolder, model: Runner, dev: TokenizedSet, others: Mapping[str, float] = {}, caveats: Sequence[str] = ()
) -> None:
    from bert_tf.training.evaluation_sets import write_results  # here, since Matplotlib is slow to load

    dev.metrics(model)  # first, so that a failure leaves an earlier evaluation as it is; `dev` keeps the outputs
    run.begin_evaluation()
    write_results(run, model, {"": dev}, others=others, caveats=caveats)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
