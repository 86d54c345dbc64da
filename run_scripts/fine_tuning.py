"""The course that every fine-tuning command takes: read, train or load, score, and answer."""

import dataclasses
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from absl import flags

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.errors import InputError
from bert_tf.progress import log
from bert_tf.tasks.examples import Row
from data_prep import command
from run_scripts import shared_flags

if TYPE_CHECKING:
    from bert_tf.model import Model
    from bert_tf.tasks.base import SupervisedTask
    from bert_tf.training.fine_tuning import DevSet
    from bert_tf.training.run_folder import RunFolder

Reader = Callable[[str, bool], list[Row]]  # (a path, whether it must have labels) -> its rows


class Job:
    """One command's settings, devices and run folder. Making it loads TensorFlow."""

    def __init__(self, values: flags.FlagValues, long_rows: bool = False) -> None:
        command.require(values, "output_dir")
        self.settings, self._devices = shared_flags.settings(values), shared_flags.devices(values, long_rows)

        from bert_tf.training.run_folder import RunFolder

        self.run, self._overwrite = RunFolder(values.output_dir), values.overwrite

    def model(self, task: "SupervisedTask", start: Checkpoint, rows: list[Row] | None, dev: "DevSet | None") -> "Model":
        """Fine-tuned on the rows or, with None, as it was stored."""
        from bert_tf.model import Model
        from bert_tf.training.fine_tuning import fine_tune

        if rows is None:
            return Model.trained(start, self._devices, task)
        return fine_tune(task, start, rows, dev, self.settings, self._devices, self.run, self._overwrite)


class Outcome(NamedTuple):
    model: "Model"
    run: "RunFolder"
    test_rows: list[Row]
    answers: list[Row]


def define_flags(values: flags.FlagValues, formats: str, max_seq_length: int = 128) -> None:
    flags.DEFINE_string("train_file", None, f"To train on: {formats}.", values)
    flags.DEFINE_string("dev_file", None, "To evaluate on, in the same form.", values)
    flags.DEFINE_string("test_file", None, "To predict for. It needs no labels.", values)
    shared_flags.define_fine_tuning(values, max_seq_length)


def run(values: flags.FlagValues, task_name: str, read: Reader) -> Outcome:
    """The whole of a command whose data is three files."""
    command.require(values, "output_dir")
    possible = {"do_train": values.train_file, "do_eval": values.dev_file, "do_predict": values.test_file}
    do_train, do_eval, do_predict = shared_flags.actions(values, **possible)

    def rows_of(flag: str, wanted: Any) -> list[Row]:
        if wanted:
            command.require(values, flag)
        return read(getattr(values, flag), flag != "test_file") if wanted else []

    # Every file is read before training starts, so that a fault in the last one does not waste the run.
    train_rows, test_rows = rows_of("train_file", do_train), rows_of("test_file", do_predict)
    dev_rows = rows_of("dev_file", do_eval or (do_train and values.dev_file))
    model, folder = train_and_score(values, task_name, train_rows, dev_rows)

    from bert_tf.prediction.predictor import predictions

    answers = list(predictions(model, test_rows, values.predict_batch_size, rows_at_once=len(test_rows)))
    if do_predict:
        write_answers(answers, folder.result_file("test_predictions.jsonl"))
    return Outcome(model, folder, test_rows, answers)


def train_and_score(
    values: flags.FlagValues,
    task_name: str,
    train_rows: list[Row],
    dev_rows: list[Row],
    check: Callable[["SupervisedTask"], None] = lambda task: None,
    **extra: Any,
) -> tuple["Model", "RunFolder"]:
    """Without training rows, it loads the model, whose task `check` may refuse.

    Flags named as the task's settings set them, as does `extra`.
    """
    job, do_train = Job(values), bool(train_rows)

    from bert_tf.model import task_of
    from bert_tf.tasks.registry import TRAINABLE
    from bert_tf.training.fine_tuning import DevSet, write_results

    kind = TRAINABLE[task_name]
    start = shared_flags.start(values, job.run, do_train)
    tokenizer = start.require_tokenizer()
    if do_train:
        chosen = shared_flags.task_settings(values, kind) | {"max_seq_length": values.max_seq_length}
        task: SupervisedTask = kind.from_rows(train_rows, **chosen | extra).for_model(start.require_config(), tokenizer)
    elif isinstance(stored := task_of(start), kind):
        task = dataclasses.replace(stored, **shared_flags.task_settings(values, stored))
        check(task)
    else:
        raise InputError(
            f"{start.name} was not trained for {task_name.replace('_', ' ')}, so its answers would be random. "
            "Add --train_file, or name another model."
        )

    dev = DevSet(task, dev_rows, tokenizer, values.eval_batch_size) if dev_rows else None
    model = job.model(task, start, train_rows or None, dev)
    if dev:
        write_results(model, {"": dev}, job.run)
    return model, job.run


def write_answers(answers: list[Row], path: str) -> None:
    files.write_text(path, "".join(json.dumps(answer, ensure_ascii=False) + "\n" for answer in answers))
    log.info(f"Wrote {path}: {len(answers):,} rows; {sum('truncated' in row for row in answers):,} cut to length.")
