"""What the fine-tuning commands share: their flags, and the call of the library's sequence."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from absl import flags

from bert_tf import log
from bert_tf.options import Option
from bert_tf.tasks.base import SupervisedTask
from bert_tf.tasks.examples import Row, Splits
from bert_tf.tasks.registry import all_options
from bert_tf.text.knowledge import Knowledge
from data_prep import command
from run_scripts import shared_flags

if TYPE_CHECKING:
    from bert_tf.training.fine_tuning import Outcome


def define_files(values: flags.FlagValues, formats: str) -> None:
    flags.DEFINE_string("train_file", None, f"To train on: {formats}.", values)
    flags.DEFINE_string("dev_file", None, "To evaluate on, in the same form.", values)
    flags.DEFINE_string("test_file", None, "To predict for. It needs no labels.", values)


def define_flags(values: flags.FlagValues, task_options: Mapping[str, Option], *left_out: str) -> None:
    command.define_options(values, task_options, *left_out)
    shared_flags.define_training(values, "num_warmup_steps")
    flags.DEFINE_bool("do_eval", False, "Score the model on the dev data.", values)
    flags.DEFINE_bool("do_predict", False, "Write the model's answers.", values)
    flags.DEFINE_integer("predict_batch_size", 32, "Examples in a prediction step.", 1, None, values)
    command.define_encoding(values)


def read_files(values: flags.FlagValues, read: Callable[[str, bool], list[Row]]) -> Splits:
    """Those of `define_files` that the --do_* flags need. `read` takes a path, and whether it must have labels."""
    command.require(values, "output_dir")
    possible = {"do_train": values.train_file, "do_eval": values.dev_file, "do_predict": values.test_file}
    do_train, do_eval, do_predict = shared_flags.actions(values, **possible)

    def rows_of(flag: str) -> list[Row]:
        command.require(values, flag)
        return read(getattr(values, flag), flag != "test_file")

    train, test = rows_of("train_file") if do_train else None, {"": rows_of("test_file")} if do_predict else {}
    return Splits(train, {"": rows_of("dev_file")} if do_eval or (do_train and values.dev_file) else {}, test)


class FineTuner:
    """A command's options, devices, run folder and starting model. Making it loads TensorFlow."""

    def __init__(self, values: flags.FlagValues, training: bool, long_rows: bool = False) -> None:
        command.require(values, "output_dir")
        self._values, self.options = values, shared_flags.training_options(values)
        self._devices = shared_flags.devices(values, long_rows)

        from bert_tf.training.run_folder import RunFolder

        self.run = RunFolder(values.output_dir)
        self.start = shared_flags.starting_checkpoint(values, self.run, training)

    def fine_tune(self, kind: type[SupervisedTask], splits: Splits, **settings: Any) -> "Outcome":
        """`settings` go to the task, in place of its flags or beside them."""
        from bert_tf.training.fine_tuning import fine_tune

        values = self._values
        given = command.given_options(values, all_options(kind)) | settings
        if path := given.pop("knowledge_file", None):
            given["knowledge_file"] = Knowledge.read(path, values.encoding)
        return fine_tune(
            kind, given, self.start, splits, self.options, self._devices, self.run, values.predict_batch_size
        )

    def write_answers(self, outcome: "Outcome", suffix: str = "") -> list[Row]:
        answers, name = outcome.tests[suffix].answers(outcome.model), f"test_predictions{suffix}.jsonl"
        self.run.write_result(name, "".join(json.dumps(answer, ensure_ascii=False) + "\n" for answer in answers))
        cut = sum("truncated" in answer for answer in answers)
        log.info(f"Wrote {self.run.file(name)}: {len(answers):,} rows; {cut:,} cut to length.")
        return answers
