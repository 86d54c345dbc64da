"""Checkpoints of google-research/bert: TensorFlow 1 variables, with bert_config.json and vocab.txt beside them."""

import dataclasses
import os
import re

import numpy as np

from bert_tf import InputError, files
from bert_tf.checkpoints import model_folder, pooling_block, tokenizer_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.families import bert
from bert_tf.checkpoints.model_files import in_folder
from bert_tf.checkpoints.weight_names import NameTable, Weights
from bert_tf.modeling.config import BertConfig
from bert_tf.text.tokenizer import WordPieceTokenizer

PREFIX, CONFIG = "bert_model.ckpt", "bert_config.json"
_RESPELLED = {  # transformers took its names from the original, so most differ only in spelling
    ours: theirs.removesuffix(".weight").replace(".#", "_#").replace(".", "/")
    for ours, theirs in bert.STARTS.items()
    if ours.startswith(("encoder.", "masked_lm."))
}
NAMES = NameTable(
    {
        **_RESPELLED,
        "masked_lm.bias": "cls/predictions/output_bias",
        "next_sentence.kernel": "cls/seq_relationship/output_weights",
        "next_sentence.bias": "cls/seq_relationship/output_bias",
        "classifier.kernel": "output_weights",
        "classifier.bias": "output_bias",
        "span.kernel": "cls/squad/output_weights",
        "span.bias": "cls/squad/output_bias",
    },
    {"kernel": "kernel", "bias": "bias", "gamma": "gamma", "beta": "beta"},
)
_OPTIMIZER_STATE = re.compile(r"(.*/)?(adam_[mv]|Adam(_1)?|global_step|beta[12]_power)")


def find_prefix(path: str) -> str | None:
    """Returns a checkpoint's prefix, given that prefix, one of its files or its folder."""
    if not files.is_folder(path):
        prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)
        return prefix if files.exists(prefix + ".index") else None
    prefixes = [name.removesuffix(".index") for name in files.list_folder(path) if name.endswith(".index")]
    steps = {int(step[1]): name for name in prefixes if (step := re.fullmatch(r"model\.ckpt-(\d+)", name))}
    if len(prefixes) > max(1, len(steps)):
        raise InputError(f"{path} holds several checkpoints: {', '.join(prefixes)}. Name one of them.")
    return files.join(path, steps[max(steps)] if steps else prefixes[0]) if prefixes else None


def read_config(path: str) -> BertConfig:
    config = BertConfig.from_fields(files.read_json(path), path)
    return dataclasses.replace(config, hidden_act="gelu_new") if config.hidden_act == "gelu" else config


def read(prefix: str) -> Checkpoint:
    folder, name = os.path.split(prefix)
    locate = in_folder(folder)
    for file in files.list_folder(folder or "."):
        if file.startswith((f"{name}.index", f"{name}.data-")):
            locate(file)  # TensorFlow opens these itself, and would follow a link
    config = read_config(path) if (path := locate(CONFIG)) else None
    checkpoint = Checkpoint(prefix, config, spell=NAMES.theirs, locate=locate, read_weights=lambda: _read(prefix))
    if name == PREFIX and (path := locate(model_folder.SETTINGS)):  # our export, which records labels and casing too
        checkpoint.settings = model_folder.read_settings(path)
        checkpoint.tokenizer, checkpoint.casing_recorded = tokenizer_files.read(locate, rebuilders={})
    elif path := locate(tokenizer_files.VOCABULARY):
        checkpoint.tokenizer = WordPieceTokenizer(path)
    return pooling_block.removed(checkpoint)


def _read(prefix: str) -> Weights:
    import tensorflow as tf

    try:
        reader = tf.train.load_checkpoint(prefix)
        names = sorted(name for name in reader.get_variable_to_shape_map() if not _OPTIMIZER_STATE.fullmatch(name))
        return {NAMES.ours(name): _orient(name, np.asarray(reader.get_tensor(name))) for name in names}
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
        raise InputError(
            f"The weights of {prefix} cannot be read: its .data file is missing or damaged. "
            f"Copy or download the whole checkpoint again. ({error})"
        ) from error


def _orient(their_name: str, value: np.ndarray) -> np.ndarray:
    """Transposes an `output_weights`, which is [out, in]. Other kernels are [in, out], like ours."""
    return value.T if their_name.endswith("output_weights") else value


def write(folder: str, config: BertConfig, weights: Weights) -> None:
    import tensorflow as tf

    if config.hidden_act == "silu" or config.layer_norm_eps != BertConfig.layer_norm_eps:
        raise InputError(
            f"This model has hidden_act {config.hidden_act} and layer_norm_eps {config.layer_norm_eps}, but the "
            f"original has no silu and fixes epsilon at {BertConfig.layer_norm_eps}. Choose another --format."
        )
    if unnamed := [name for name in weights if NAMES.theirs(name) == name]:
        raise InputError(f"The original has no place for {unnamed[0]}. Add --encoder_only, or choose another --format.")
    theirs = {NAMES.theirs(name): _orient(NAMES.theirs(name), value) for name, value in weights.items()}
    # The op behind TensorFlow 1's Saver. tf.train.Checkpoint would name each tensor after a path of objects.
    tf.raw_ops.SaveV2(
        prefix=files.join(folder, PREFIX),
        tensor_names=list(theirs),
        shape_and_slices=[""] * len(theirs),
        tensors=list(theirs.values()),
    )
    state = f'model_checkpoint_path: "{PREFIX}"\nall_model_checkpoint_paths: "{PREFIX}"\n'
    files.write_text(files.join(folder, "checkpoint"), state)
    fields = {name: value for name, value in config.fields().items() if name != "layer_norm_eps"}
    files.write_json(files.join(folder, CONFIG), fields | {"hidden_act": config.hidden_act.removesuffix("_new")})
