"""An ONNX export as a stored model: a task, a tokenizer and a graph, but no weights to train or save."""

import os
from typing import Any

from bert_tf import InputError, files
from bert_tf.checkpoints import model_folder, schema, tokenizer_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.families import registry
from bert_tf.checkpoints.model_files import in_folder
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.modeling.config import BertConfig

GRAPH = "model.onnx"
# Keys that an export adds to bert_tf.json:
SHAPE = "encoder"  # the config's fields
CHECKSUM = "graph_crc32c"  # of the graph's file. Release 0.1.0 stored none.
GRAPH_LABELS = "graph_labels"  # the labels as exported, to tell renaming from reordering
# This suffix of the task's name means that a row of the graph is one window of a text. Release 0.1.0 would put all of
# a text's windows in one row, so the suffix is one that it does not know, and refuses.
_PER_WINDOW = "+per_window"


def settings_to_store(settings: dict[str, Any], config: BertConfig, per_window: bool, checksum: int) -> dict[str, Any]:
    labels = {GRAPH_LABELS: names} if (names := _output_names(settings)) else {}
    return {"task": settings["task"] + _PER_WINDOW * per_window, SHAPE: config.fields(), CHECKSUM: checksum} | labels


def _output_names(settings: dict[str, Any]) -> list[str]:
    return list(settings.get("labels") or settings.get("target_names") or ())


def check_labels(export: Checkpoint, logits: int | None) -> None:
    labels, exported = _output_names(export.settings), export.settings.get(GRAPH_LABELS) or []
    places = {label: place for place, label in enumerate(exported)}
    if labels and logits and not len(labels) == len(set(labels)) == logits:
        fault = f"lists {len(labels)} labels, {len(set(labels))} of them different, but the graph scores {logits}"
    elif moved := [label for place, label in enumerate(labels) if places.get(label, place) != place]:
        fault = f"has the label {moved[0]!r} at another place than the graph scores it"
    else:
        return
    path = files.join(export.name, model_folder.SETTINGS)
    raise InputError(f"{path} {fault}. Labels may be renamed, but not added, removed or moved. Put the old list back.")


def is_export(folder: str) -> bool:
    has = {name: files.exists(files.join(folder, name)) for name in (GRAPH, model_folder.SETTINGS, model_folder.CONFIG)}
    return has[GRAPH] and has[model_folder.SETTINGS] and not has[model_folder.CONFIG]


def is_graph(path: str) -> bool:
    """Whether `path` is the graph of a bert-tf export, and not another program's model.onnx."""
    folder, name = os.path.split(path)
    return name == GRAPH and is_export(folder or ".")


def read(folder: str) -> Checkpoint:
    def no_weights() -> Weights:
        raise InputError(f"{folder} is an ONNX export, which can only answer. Name the model that it was made from.")

    locate, path = in_folder(folder), files.join(folder, model_folder.SETTINGS)
    settings = model_folder.read_settings(locate(model_folder.SETTINGS) or path)
    expected = {SHAPE: dict, CHECKSUM: int, GRAPH_LABELS: list[str], "max_seq_length": int}
    settings = schema.checked(settings, expected, path)
    if not settings.keys() >= {"task", "max_seq_length"}:
        raise InputError(f"{path} does not say what the export is for. Copy it again, or export again.")
    settings["task"] = settings["task"].removesuffix(_PER_WINDOW)
    tokenizer, has_casing = tokenizer_files.read(locate, registry.tokenizer_rebuilders())
    # Release 0.1.0 stored no config. max_seq_length then limits the rows, and the graph gives the hidden size.
    known = {"vocab_size": len(tokenizer.vocabulary) if tokenizer else 1, "hidden_size": 1, "num_attention_heads": 1}
    fields = settings.get(SHAPE) or known | {"max_position_embeddings": settings["max_seq_length"]}
    config = BertConfig.from_fields(fields, path)
    return Checkpoint(folder, config, tokenizer, has_casing, settings, no_weights, graph=locate(GRAPH))
