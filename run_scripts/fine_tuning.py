"""What the fine-tuning commands share: their flags, and the call to the library's `fine_tune`."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from absl import flags

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.datasets.readers import reader_for
from bert_tf.data.tables.options import TableOptions
from bert_tf.evaluation.scoring import json_lines
from bert_tf.options import Option
from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Row, Splits
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.text.knowledge import Knowledge
from bert_tf.training import starting_model
from bert_tf.training.options import CLASSIFY_OPTIONS, FineTuningOptions, TrainingOptions
from bert_tf.training.run_folder import RunFolder
from data_prep import command
from run_scripts import shared_flags

if TYPE_CHECKING:
    from bert_tf.distribute.devices import Devices
    from bert_tf.training.fine_tuning import Outcome
_MODEL_FLAGS = ("init_checkpoint", "model_size", "bert_config_file", "vocab_file")


def define_files(values: flags.FlagValues, formats: str) -> None:
    flags.DEFINE_string("train_file", None, f"The training data: {formats}.", values)
    flags.DEFINE_string("dev_file", None, "The data to evaluate on, in the same format.", values)
    flags.DEFINE_string("test_file", None, "The data to predict for. It needs no labels.", values)
    command.define_table_options(values, "delimiter", "skip_bad_rows")


def define_flags(
    values: flags.FlagValues,
    task_options: Mapping[str, Option],
    *left_out: str,
    options_class: type[FineTuningOptions] = FineTuningOptions,
) -> None:
    command.define_options(values, task_options, *left_out)
    shared_flags.define_training(values, "num_warmup_steps")
    command.define_options(values, options_class.options(), *TrainingOptions.options(), *CLASSIFY_OPTIONS, *left_out)
    values["init_checkpoint"].help += " By default, one that suits the task and the text's language."
    flags.DEFINE_bool("do_eval", False, "Score the model on the dev data.", values)
    flags.DEFINE_bool("do_predict", False, "Write the model's answers.", values)
    flags.DEFINE_integer("predict_batch_size", 32, "The batch size for prediction.", 1, None, values)
    command.define_table_options(values, "encoding")


def define_unlabelled(values: flags.FlagValues, purpose: str) -> None:
    flags.DEFINE_string("unlabelled_file", None, f"{purpose}, in any format that `predict` reads.", values)
    flags.DEFINE_enum(
        "input_format", None, ["lines", "table"], "The layout of --unlabelled_file. By default, detected.", values
    )


def read_unlabelled(values: flags.FlagValues, task: Task, has_other_files: bool) -> list[Row]:
    if not (path := values.unlabelled_file):
        return []
    options = command.table_options(values)
    if has_other_files and path.endswith(".txt"):  # the column flags are for the other files
        options = TableOptions(encoding=options.encoding)
    if not (rows := list(reader_for(task, options).read_inputs(path, values.input_format))):
        raise InputError(f"--unlabelled_file={path} has no texts. Check the file.")
    return rows


def read_files(values: flags.FlagValues, task_class: type[SupervisedTask]) -> Splits:
    command.require(values, "output_dir")
    read = reader_for(task_class, command.table_options(values)).read_file
    possible = {"do_train": values.train_file, "do_eval": values.dev_file, "do_predict": values.test_file}
    do_train, do_eval, do_predict = shared_flags.actions(values, **possible)

    def rows_of(flag: str) -> list[Row]:
        command.require(values, flag)
        return read(getattr(values, flag), flag != "test_file")

    train = rows_of("train_file") if do_train else None
    wants_dev = values.dev_file or not holds_out(values, do_train) if do_eval else do_train and values.dev_file
    return Splits(
        train, {"": rows_of("dev_file")} if wants_dev else {}, {"": rows_of("test_file")} if do_predict else {}
    )


def holds_out(values: flags.FlagValues, do_train: bool) -> bool:
    """Whether the run can do without a dev file."""
    return bool(do_train and (values.auto or values.dev_fraction))


@contextlib.contextmanager
def fine_tuner(
    values: flags.FlagValues,
    training: bool,
    long_rows: bool = False,
    options_class: type[FineTuningOptions] = FineTuningOptions,
) -> Iterator["FineTuner"]:
    """Loads TensorFlow, and holds the run folder for the length of the block."""
    given = command.given_options(values, options_class.options())
    is_originals_line = shared_flags.is_originals_line(values) and not values.auto
    options = options_class(**given, given=frozenset(given), is_originals_line=is_originals_line)
    devices = shared_flags.devices(values, long_rows)
    with shared_flags.run_folder(values, devices) as run:
        names_model = any(values[name].value for name in _MODEL_FLAGS)
        leaves_choice = training and options.auto and not names_model
        checkpoint = None if leaves_choice else shared_flags.starting_checkpoint(values, run, training)
        yield FineTuner(values, devices, options, run, checkpoint)


@dataclasses.dataclass
class FineTuner:
    _values: flags.FlagValues
    devices: "Devices"
    options: FineTuningOptions
    run: RunFolder
    _checkpoint: Checkpoint | None  # None until --auto has chosen it

    @property
    def names_model(self) -> bool:
        return any(self._values[name].value for name in _MODEL_FLAGS)

    @property
    def checkpoint(self) -> Checkpoint:
        assert self._checkpoint is not None
        return self._checkpoint

    def choose_checkpoint(self, models: dict[str, str], rows: Sequence[Row]) -> None:
        if self._checkpoint is None:
            name = starting_model.choose(models, rows, self.run, self.options.overwrite)
            self._checkpoint = shared_flags.checkpoint(self._values, name)

    def fine_tune(self, task_class: type[SupervisedTask], splits: Splits, **settings: Any) -> "Outcome":
        """Trains, or with no training rows only scores. `settings` are given to the task, and override its flags."""
        from bert_tf.training.fine_tuning import fine_tune
        from bert_tf.training.scoring_only import score_trained

        values = self._values
        if self._checkpoint is None:
            name = starting_model.choose_for(task_class, splits, self.devices.kind != "CPU", self.run, values.overwrite)
            self._checkpoint = shared_flags.checkpoint(values, name)
        given = command.given_options(values, task_class.options()) | settings
        if path := given.get("knowledge_file"):
            given["knowledge_file"] = Knowledge.read(path, values.encoding)
        sequence = score_trained if splits.train is None else fine_tune
        return sequence(
            task_class, given, self.checkpoint, splits, self.options, self.devices, self.run, values.predict_batch_size
        )

    def write_answers(self, outcome: "Outcome", suffix: str = "") -> list[Row]:
        answers, name = outcome.tests[suffix].answers(outcome.model), f"test_predictions{suffix}.jsonl"
        self.run.write_result(name, json_lines(answers))
        cut = sum("truncated" in answer for answer in answers)
        log.info(f"Wrote {self.run.file(name)}: {len(answers):,} rows; {cut:,} cut to length.")
        return answers
