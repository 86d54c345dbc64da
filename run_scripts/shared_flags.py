"""The flags that several commands share, and what they select. Importing this loads no TensorFlow."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from absl import flags

from bert_tf import InputError, files, log
from bert_tf.checkpoints import google, onnx_export, resolving
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.model_spec import MODEL_FLAGS, ModelSpec
from bert_tf.data.datasets.readers import reader_for
from bert_tf.data.tables.options import TableOptions
from bert_tf.distribute import backend
from bert_tf.distribute.cluster import Cluster
from bert_tf.distribute.options import SERVING_DTYPE, DeviceOptions
from bert_tf.modeling.config import SIZES
from bert_tf.tasks.base import Task
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.examples import Row
from bert_tf.tasks.registry import scorable, task_of
from bert_tf.tasks.retrieval.task import PROMPT_OPTIONS
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.training.options import TrainingOptions
from bert_tf.training.run_folder import RunFolder
from data_prep.command import define_options, given, given_options, require, table_options
from run_scripts.runtime import start_tensorflow

if TYPE_CHECKING:
    from bert_tf.distribute.devices import Devices

_MODEL_HELP = "A hub name, a model folder, a run folder, a Google checkpoint or a keras-hub preset folder."
_SCORING_OPTIONS = {
    "none_label": Classification.options()["none_label"],
    **PROMPT_OPTIONS,
}


def define_model(values: flags.FlagValues, flag: str = "model", purpose: str = "") -> None:
    flags.DEFINE_string(flag, None, purpose + _MODEL_HELP, values)
    flags.DEFINE_string("bert_config_file", None, "The model's config, if it does not come with the model.", values)
    flags.DEFINE_string("vocab_file", None, "The model's vocabulary, if it does not come with the model.", values)
    flags.DEFINE_bool("do_lower_case", None, "By default, as the model records or its vocabulary suggests.", values)


def define_trained_model(values: flags.FlagValues) -> None:
    """For a command that runs one."""
    define_model(values, purpose="An ONNX export, or a trained model. ")
    define_options(values, {"dtype": SERVING_DTYPE})


def define_prediction(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("max_seq_length", None, "By default, as in training.", 4, None, values)
    flags.DEFINE_float("null_score_diff_threshold", None, "For no answer. By default, the model's.", flag_values=values)


def define_training(values: flags.FlagValues, *left_out: str, **defaults: Any) -> None:
    flags.DEFINE_string("output_dir", None, "The run folder, for the model, checkpoints and results.", values)
    flags.DEFINE_enum("model_size", None, list(SIZES), "A published shape, in place of --bert_config_file.", values)
    define_model(values, "init_checkpoint", "The weights to start from. ")
    flags.DEFINE_bool("do_train", False, "Train. With no --do_* flag, the command does what its files allow.", values)
    define_options(values, TrainingOptions.options() | DeviceOptions.options(), *left_out, **defaults)
    flags.DEFINE_bool("use_tpu", False, "The original's way to ask for the TPU in --tpu_name or --master.", values)
    flags.DEFINE_string("tpu_name", None, "With --use_tpu, the same as --tpu.", values)
    flags.DEFINE_string("master", None, "With --use_tpu, the same as --tpu.", values)
    flags.DEFINE_integer("num_tpu_cores", 8, "Accepted for the original's sake; every core is used.", 1, None, values)


def is_originals_line(values: flags.FlagValues) -> bool:
    """The original's scripts need --bert_config_file and a --do_* flag, and ours need neither."""
    do_flags = (name for name in ("do_train", "do_eval", "do_predict") if name in values)
    return bool(values.bert_config_file) and any(given(values, name) for name in do_flags)


def _keep_originals_defaults(values: flags.FlagValues) -> None:
    if is_originals_line(values) and not given(values, "auto"):
        log.info("This is a command line of the original BERT's, so --auto is off and the original's defaults apply.")
        values["auto"].parse(False)


def actions(values: flags.FlagValues, **possible: Any) -> list[bool]:
    """The values of --do_train and the like. If none is true, those that are possible and not turned off.

    A training command calls this before it reads any data, with `do_train` first. So this also turns --auto off for the
    original's command lines, and refuses an --output_dir that is occupied.
    """
    _keep_originals_defaults(values)
    chosen = [bool(values[name].value) for name in possible]
    if not any(chosen):
        chosen = [bool(can) and not given(values, name) for name, can in possible.items()]
    if not any(chosen):
        raise InputError(f"There is nothing to do. Give data, or one of --{', --'.join(possible)}.")
    check_output_dir(values, training=chosen[0])
    return chosen


def choose_backend(values: flags.FlagValues) -> None:
    """Must come before anything that imports TensorFlow, such as reading a bucket, since that imports Keras."""
    os.environ["KERAS_BACKEND"] = backend.for_command(DeviceOptions(**_device_options(values)))


def check_output_dir(values: flags.FlagValues, training: bool) -> None:
    """Refuses an --output_dir in which the command would replace files that it did not write."""
    require(values, "output_dir")
    choose_backend(values)
    if files.is_remote(values.output_dir):
        start_tensorflow()
    RunFolder(values.output_dir).check_free(training, values.overwrite)


def devices(values: flags.FlagValues, long_rows: bool = False) -> "Devices":
    start_tensorflow(long_rows)
    from bert_tf.distribute.devices import choose

    if (values.tpu_name or values.master) and values.tpu is None and not values.use_tpu:
        log.warning("--tpu_name and --master do nothing without --use_tpu, as in the original.")
    return choose(**_device_options(values))


def _device_options(values: flags.FlagValues) -> dict[str, Any]:
    originals = {"tpu": values.tpu or values.tpu_name or values.master or ""} if values.use_tpu else {}
    return given_options(values, DeviceOptions.options()) | originals


@contextlib.contextmanager
def run_folder(values: flags.FlagValues, devices: "Devices") -> Iterator[RunFolder]:
    """Held by the chief, which alone writes there."""
    devices.check_reachable("--output_dir", values.output_dir)
    run = RunFolder(values.output_dir)
    with devices.ending_together(), run.held() if devices.cluster.is_chief else contextlib.nullcontext():
        yield run


def _model_spec(values: flags.FlagValues, name: str | None) -> ModelSpec:
    flagged = {flag: values[flag].value for flag in MODEL_FLAGS if flag in values}
    return ModelSpec.from_flags(resolving.resolve(name) if name else None, **flagged)


def checkpoint(values: flags.FlagValues, name: str | None) -> Checkpoint:
    """The named model, or else a new one, completed from the flags."""
    return _model_spec(values, name).checkpoint()


def start_tensorflow_for(model: str) -> None:
    """Loads TensorFlow only if it is needed: for a model that is no ONNX export, or for a bucket."""
    path = os.path.expanduser(model)
    if files.is_remote(path) or not (onnx_export.is_export(path) or onnx_export.is_graph(path)):
        start_tensorflow()


def trained_checkpoint(values: flags.FlagValues) -> Checkpoint:
    """Returns the checkpoint of --model."""
    start_tensorflow_for(values.model)
    return checkpoint(values, values.model)


def prediction_task(values: flags.FlagValues, checkpoint: Checkpoint) -> Task:
    return task_of(
        checkpoint, max_seq_length=values.max_seq_length, null_score_diff_threshold=values.null_score_diff_threshold
    )


def define_labelled_file(values: flags.FlagValues) -> None:
    flags.DEFINE_list("labels", None, "In order, for a model that does not name its own.", values)
    define_options(values, _SCORING_OPTIONS | TableOptions.options())


def labelled_file(
    values: flags.FlagValues, path: str, stored: Checkpoint, max_seq_length: int | None = None
) -> tuple[SupervisedTask, list[Row]]:
    """A trained model's task as it is scored on this file, and the file's rows."""
    task = scorable(own := task_of(stored, max_seq_length=max_seq_length))
    notice = "" if task is own else "This model has no fine-tuned head, so its vectors are scored. "
    if values.labels and "labels" not in task.settings():
        raise InputError(f"A {task.name} model has no labels to name. Drop --labels.")
    if values.labels:
        task = task.with_options({"labels": tuple(values.labels)}, [], stored.settings)
    options = given_options(values, _SCORING_OPTIONS)
    if none := options.pop("none_label", None):  # before the file is read, since "none" may look like a missing label
        task = task.with_options({"none_label": none})
    try:
        rows = reader_for(task, table_options(values)).read_file(path)
    except InputError as error:
        raise InputError(f"{notice}{error}") from error
    if notice:
        log.info(notice.strip())
    return task.with_options(options, rows), rows


def starting_spec(values: flags.FlagValues, run: RunFolder, training: bool) -> ModelSpec:
    """The model that a training command starts from or, if it does not train, uses."""
    if training:
        return _model_spec(values, values.init_checkpoint)
    spec = _model_spec(values, name := _trained_model_name(values, run))
    if (config := spec.known_config) and values.num_layers not in (None, blocks := config.num_hidden_layers):
        raise InputError(f"--num_layers is {values.num_layers}, but {name} was trained with {blocks}. Drop it.")
    return spec


def starting_checkpoint(values: flags.FlagValues, run: RunFolder, training: bool) -> Checkpoint:
    return starting_spec(values, run, training).checkpoint()


def _trained_model_name(values: flags.FlagValues, run: RunFolder) -> str:
    """The original's recipes expect the folder's own model."""
    Cluster.from_environment().leave_to_chief()
    if run.has_model or (files.is_folder(run.path) and google.find_prefix(run.path)):
        overruled = values.init_checkpoint and not files.is_within(values.init_checkpoint, run.path)
        if overruled or not values.init_checkpoint:
            log.info(f"Using the model trained in {run.path}{', not --init_checkpoint' if overruled else ''}.")
            return run.path
    if not values.init_checkpoint:
        raise InputError(f"{run.path} holds no model. Add --do_train, or name a trained one with --init_checkpoint.")
    return str(values.init_checkpoint)
