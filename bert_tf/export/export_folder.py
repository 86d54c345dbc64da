"""Writes an export's folder, with a manifest of its files so that a later export replaces only those."""

from bert_tf import InputError, files
from bert_tf.checkpoints import model_card, model_folder, onnx_export, resolving, schema, tokenizer_files
from bert_tf.runtime.model import Model
from bert_tf.tasks.usage import usage_of

FORMAT_VERSION = 1
MANIFEST = resolving.EXPORT_FILE
_EXPORTED = "The scores were measured before the export. If it was quantized to int8, its own may be lower."


def check_free(folder: str, source: str, overwrite: bool) -> None:
    """Refuses a folder that is in use or overlaps `source`, the model's folder, checkpoint prefix or hub name."""
    is_prefix = files.exists(source + ".index")  # a prefix's folder may be the user's working folder
    holds_source = (is_prefix or files.exists(source)) and files.is_within(source, folder)
    if holds_source or (files.is_folder(source) and files.is_within(folder, source)):
        raise InputError(f"{folder} overlaps the model, which is at {source}. Choose another --output_dir.")
    if files.exists(folder) and not files.is_folder(folder):
        raise InputError(f"{folder} is a file. Name a folder as --output_dir.")
    if not overwrite and any(not name.endswith(files.PARTIAL_SUFFIX) for name in files.list_folder(folder)):
        raise InputError(f"{folder} is not empty. Choose another --output_dir, or add --overwrite.")


def describe(model: Model, folder: str, **more: object) -> None:
    """Writes the tokenizer's files and bert_tf.json, as in a model folder. An ONNX export gets a model card too."""
    if tokenizer := model.tokenizer if model.has_tokenizer else None:
        tokenizer_files.write(folder, tokenizer, model.task.max_seq_length)
    settings = model.task.settings() | {"global_step": model.step} | model.card_settings() | more
    settings = model_folder.write_settings(folder, model_card.with_caveat(settings, _EXPORTED), tokenizer)
    if onnx_export.is_export(folder):
        model_card.write(folder, model_card.text(settings, usage_of(model.task), None))


def publish(scratch: str, folder: str, marker: str) -> None:
    """Moves a checked export into place. `marker` moves last, since no reader opens the export without it."""
    if model_card.own_card(scratch) and model_card.keeps_users(folder):
        files.remove(files.join(scratch, model_card.NAME))
    new = sorted(files.names_in(scratch), key=lambda name: name == marker)
    old = [*model_card.own_card(folder), *_exported_files(folder)]
    if taken := [name for name in new if name not in old and files.exists(files.join(folder, name))]:
        raise InputError(
            f"{files.join(folder, taken[0])} is not from an earlier export, so --overwrite will not replace it. "
            "Move it away, or choose another --output_dir."
        )
    listed = [name for name in new if name != model_card.NAME]  # which the user may take over, by editing it
    files.write_json(files.join(scratch, MANIFEST), {"format_version": FORMAT_VERSION, "files": listed})
    files.remove_if_empty(files.join(scratch, "assets"))  # the manifest cannot list a SavedModel's empty folder
    files.publish(scratch, folder, [MANIFEST, *new], old)


def _exported_files(folder: str) -> list[str]:
    path = files.join(folder, MANIFEST)
    if not files.exists(path):
        return []
    manifest = schema.read(path, {"files": list[str]})
    files.check_version(manifest, FORMAT_VERSION, path)
    return files.present(folder, manifest.get("files", []))
