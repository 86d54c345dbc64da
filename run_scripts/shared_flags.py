"""The flags that several commands share, and what they select. Importing this loads no TensorFlow."""

import dataclasses
from typing import TYPE_CHECKING, Any

from absl import flags

from bert_tf import files
from bert_tf.checkpoints import google, resolving
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.cluster import DTYPES, STRATEGIES, Cluster
from bert_tf.errors import InputError
from bert_tf.modeling.config import SIZES, BertConfig
from bert_tf.progress import log
from bert_tf.text.knowledge import Knowledge
from bert_tf.text.vocabulary import read_vocabulary
from bert_tf.training.options import OPTIMIZERS, TrainingOptions
from data_prep.command import define_encoding, given
from run_scripts.runtime import start_tensorflow

if TYPE_CHECKING:
    from bert_tf.devices import Devices
    from bert_tf.tasks.base import SupervisedTask
    from bert_tf.training.run_folder import RunFolder

MODEL_HELP = "A hub name, a model folder, a run folder, a Google checkpoint or a keras-hub preset folder."


def define_model_parts(values: flags.FlagValues) -> None:
    flags.DEFINE_string("bert_config_file", None, "The model's config, if it does not come with the model.", values)
    flags.DEFINE_string("vocab_file", None, "The model's vocabulary, if it does not come with the model.", values)
    flags.DEFINE_bool("do_lower_case", None, "By default, as the model records or its vocabulary suggests.", values)


def define_devices(values: flags.FlagValues) -> None:
    flags.DEFINE_enum("distribution_strategy", "auto", STRATEGIES, "auto uses all GPUs and workers.", values)
    flags.DEFINE_string("tpu", None, "`local` on a TPU VM, or a TPU's name or grpc:// address.", values)
    flags.DEFINE_integer("num_cpu_replicas", 1, "Mirror over logical CPUs, to try distribution.", 1, None, values)
    flags.DEFINE_enum("dtype", "auto", DTYPES, "Of activations. auto is the fastest that the device has.", values)
    flags.DEFINE_bool("xla", None, "Compile the model. By default, on GPU and TPU.", values)
    flags.DEFINE_bool("pack", None, "Let short examples share a row. On, except on a TPU. Not for records.", values)

    flags.DEFINE_bool("use_tpu", False, "The original's way to ask for the TPU in --tpu_name or --master.", values)
    flags.DEFINE_string("tpu_name", None, "With --use_tpu, the same as --tpu.", values)
    flags.DEFINE_string("master", None, "With --use_tpu, the same as --tpu.", values)
    flags.DEFINE_string("tpu_zone", None, "The zone of a named TPU.", values)
    flags.DEFINE_string("gcp_project", None, "The project of a named TPU.", values)
    flags.DEFINE_integer("num_tpu_cores", 8, "Accepted for the original's sake; every core is used.", 1, None, values)


def define_training(values: flags.FlagValues) -> None:
    def integer(name: str, text: str) -> None:
        flags.DEFINE_integer(name, getattr(TrainingOptions, name), text, flag_values=values)

    flags.DEFINE_string("output_dir", None, "The run folder, for the model, checkpoints and results.", values)
    flags.DEFINE_bool("overwrite", False, "Delete the run in --output_dir and start again.", values)
    flags.DEFINE_string("init_checkpoint", None, f"The weights to start from. {MODEL_HELP}", values)
    flags.DEFINE_enum("model_size", None, list(SIZES), "A published shape, in place of --bert_config_file.", values)
    define_model_parts(values)
    flags.DEFINE_integer("num_layers", None, "Keep only the first blocks of --init_checkpoint.", 1, None, values)
    flags.DEFINE_bool("do_train", False, "Train. With no --do_* flag, the command does what its files allow.", values)
    integer("train_batch_size", "Examples in an update, over all replicas and accumulation steps.")
    flags.DEFINE_float(
        "learning_rate", TrainingOptions.learning_rate, "The rate at the end of warm-up.", flag_values=values
    )
    flags.DEFINE_enum(
        "optimizer", TrainingOptions.optimizer, OPTIMIZERS, "bert_adam is the original's exactly.", values
    )
    flags.DEFINE_float("weight_decay", TrainingOptions.weight_decay, "On all but norms and biases.", flag_values=values)
    flags.DEFINE_float("dropout", None, "Replaces both of the config's rates.", flag_values=values)
    text = "Each layer's rate, as a share of the rate of the layer above it."
    flags.DEFINE_float("layer_rate_decay", TrainingOptions.layer_rate_decay, text, flag_values=values)
    integer("unfreeze_steps", "Train the heads alone at first, and one more layer after each this many steps.")
    integer("seed", "For new weights, the order of the data and dropout.")
    integer("gradient_accumulation_steps", "Split each update into this many parts, to save memory.")
    flags.DEFINE_bool("recompute", False, "Run each block again in the backward pass, to save memory.", values)
    integer("save_checkpoints_steps", "Steps between checkpoints.")
    integer("iterations_per_loop", "The most steps in one call of the compiled loop.")
    integer("eval_steps", "Steps between evaluations. By default, each checkpoint or, in fine-tuning, each epoch.")
    flags.DEFINE_bool("keep_best", False, "Keep the model that evaluates best, not the last one.", values)
    flags.DEFINE_string("best_metric", None, "What best means, as in eval_loss. By default, the task's metric.", values)
    integer("early_stopping_patience", "Stop after this many evaluations that do not beat the best.")
    define_devices(values)


def define_fine_tuning(values: flags.FlagValues, max_seq_length: int) -> None:
    def integer(name: str, default: int | None, text: str, lowest: int = 1) -> None:
        flags.DEFINE_integer(name, default, text, lowest, flag_values=values)

    define_training(values)
    flags.DEFINE_bool("do_eval", False, "Score the model on the dev data.", values)
    flags.DEFINE_bool("do_predict", False, "Write the model's answers.", values)
    flags.DEFINE_float(
        "num_train_epochs", TrainingOptions.num_train_epochs, "Passes over the data.", flag_values=values
    )
    flags.DEFINE_float("warmup_proportion", TrainingOptions.warmup_proportion, "Of all steps.", flag_values=values)
    integer("num_train_steps", None, "Updates in all, in place of --num_train_epochs.")
    integer("max_seq_length", max_seq_length, "Tokens in an example. A trained model keeps its own by default.", 4)
    integer("eval_batch_size", 32, "Examples in an evaluation step.")
    integer("predict_batch_size", 32, "Examples in a prediction step.")
    flags.DEFINE_bool("freeze_encoder", False, "Train only the head, and the pooler if it reads that.", values)
    define_layers(values, None, "Feed the head from these layers, concatenated, and not from the last block alone.")
    flags.DEFINE_bool("mix_layers", False, "Feed the head a learned weighted sum of --layers, or of all.", values)
    define_encoding(values)


def define_knowledge(values: flags.FlagValues) -> None:
    text = "Triples of subject, predicate and object, with tabs between. A word's facts are read with it (K-BERT)."
    flags.DEFINE_string("knowledge_file", None, text, values)


def define_tfds(values: flags.FlagValues) -> None:
    flags.DEFINE_string("tfds_name", None, "A TensorFlow Datasets name, in place of files.", values)
    flags.DEFINE_string("tfds_data_dir", None, "Where TensorFlow Datasets keeps its data.", values)


class _LayerList(flags.ListParser):
    def parse(self, argument: Any) -> Any:
        try:
            return tuple(name if name == "embeddings" else int(name) for name in super().parse(argument))
        except ValueError:
            raise ValueError("a layer is a number such as -1, or embeddings") from None


def define_layers(values: flags.FlagValues, default: str | None, text: str) -> None:
    text += " 0 is the first block, -1 the last, and embeddings what goes into the first."
    flags.DEFINE(_LayerList(), "layers", default, text, values, flags.ListSerializer(","))


def define_columns(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "text_column", None, "A table's text: a name, or a number from 1. By default, the obvious one.", values
    )
    flags.DEFINE_string("text_pair_column", None, "A table's second text. Empty for none.", values)


def given_values(values: flags.FlagValues, *names: str) -> dict[str, Any]:
    """Those of the flags that the user typed, for replacing a stored model's settings."""
    return {name: values[name].value for name in names if given(values, name)}


def task_settings(values: flags.FlagValues, task: "type[SupervisedTask] | SupervisedTask") -> dict[str, Any]:
    """The typed flags that are named as a task's fields. A trained task cannot change those that shaped its weights."""
    chosen = given_values(values, *(field.name for field in dataclasses.fields(task) if field.name in values))
    if "knowledge_file" in values and values.knowledge_file:
        chosen["knowledge"] = Knowledge.read(values.knowledge_file, values.encoding)
    for name in () if isinstance(task, type) else task.shaping:
        if (chosen.get(name, own := getattr(task, name)) or None) != (own or None):  # off, however it is written
            flag = "knowledge_file" if name == "knowledge" else name
            raise InputError(
                f"--{flag} is {chosen[name]}, but the model was trained with {own}. Drop it, or train anew."
            )
    return chosen


def actions(values: flags.FlagValues, **possible: Any) -> list[bool]:
    """The values of --do_train and the like. If none is true, those that are possible and not turned off."""
    chosen = [bool(values[name].value) for name in possible]
    if not any(chosen):
        chosen = [bool(can) and not given(values, name) for name, can in possible.items()]
    if not any(chosen):
        raise InputError(f"There is nothing to do. Give data, or one of --{', --'.join(possible)}.")
    return chosen


def settings(values: flags.FlagValues) -> TrainingOptions:
    return TrainingOptions(
        **{f.name: getattr(values, f.name) for f in dataclasses.fields(TrainingOptions) if f.name in values}
    )


def devices(values: flags.FlagValues, long_rows: bool = False) -> "Devices":
    start_tensorflow(long_rows)
    from bert_tf.devices import choose

    tpu = values.tpu
    if values.use_tpu:
        tpu = tpu or values.tpu_name or values.master or ""
    elif (values.tpu_name or values.master) and tpu is None:
        log.warning("--tpu_name and --master do nothing without --use_tpu, as in the original.")
    return choose(
        values.distribution_strategy,
        tpu=tpu,
        tpu_zone=values.tpu_zone,
        gcp_project=values.gcp_project,
        num_cpu_replicas=values.num_cpu_replicas,
        dtype=values.dtype,
        xla=values.xla,
        pack=values.pack,
    )


def checkpoint(
    values: flags.FlagValues, name: str | None, vocabulary: list[str] | None = None, do_lower_case: bool | None = None
) -> Checkpoint:
    """The named model, or else a new one, completed from the flags. The other arguments stand in for absent flags."""
    if values.vocab_file:
        vocabulary = read_vocabulary(values.vocab_file)
    if values.do_lower_case is not None:
        do_lower_case = values.do_lower_case
    found = resolving.resolve(name) if name else Checkpoint("The new model")

    config, size = None, "model_size" in values and values.model_size
    if values.bert_config_file and size:
        raise InputError("--bert_config_file and --model_size both give the model's shape. Drop one.")
    if values.bert_config_file:
        config = resolving.read_config_file(values.bert_config_file)
    elif size and found.config:
        raise InputError(f"{found.name} has a shape of its own. Drop --model_size.")
    elif size and not vocabulary:
        raise InputError("--model_size needs to know the vocabulary. Give --vocab_file.")
    elif size and vocabulary:
        config = BertConfig.named(size, vocab_size=len(vocabulary))
    elif not name:
        raise InputError("Name a model to start from with --init_checkpoint, or a new one's shape with --model_size.")
    return resolving.complete(found, config, vocabulary, do_lower_case)


def start(values: flags.FlagValues, run: "RunFolder", training: bool, *text_rules: Any) -> Checkpoint:
    """The model that a training command starts from or, if it does not train, uses."""
    if training:
        return checkpoint(values, values.init_checkpoint, *text_rules).with_first_blocks(values.num_layers)
    found = checkpoint(values, _trained_model_name(values, run), *text_rules)
    if found.config and values.num_layers not in (None, blocks := found.config.num_hidden_layers):
        raise InputError(f"--num_layers is {values.num_layers}, but {found.name} was trained with {blocks}. Drop it.")
    return found


def _trained_model_name(values: flags.FlagValues, run: "RunFolder") -> str:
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
