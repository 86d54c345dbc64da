"""Where an export goes. A list of its files stays with it, so that a later export replaces those and nothing else."""

import os
import shutil

from bert_tf import InputError, files
from bert_tf.checkpoints import model_folder, tokenizer_files
from bert_tf.model import Model

FORMAT_VERSION = 1
MANIFEST = "export.json"


def check_free(folder: str, source: str, overwrite: bool) -> None:
    """`source` is the model's folder, its checkpoint prefix or its hub name."""
    is_prefix = files.exists(source + ".index")  # its folder is not its own: it may be the user's working folder
    holds_source = (is_prefix or files.exists(source)) and files.is_within(source, folder)
    if holds_source or (files.is_folder(source) and files.is_within(folder, source)):
        raise InputError(f"{folder} overlaps the model, which is at {source}. Choose another --output_dir.")
    if files.exists(folder) and not files.is_folder(folder):
        raise InputError(f"{folder} is a file. Name a folder as --output_dir.")
    if files.list_folder(folder) and not overwrite:
        raise InputError(f"{folder} is not empty. Choose another --output_dir, or add --overwrite.")


def describe(model: Model, folder: str) -> None:
    """Vocabulary, casing, labels and lengths, in the same files as a model folder's."""
    if model.has_tokenizer:
        tokenizer_files.write(folder, model.tokenizer, model.task.max_seq_length)
    model_folder.write_settings(folder, model.task.settings() | {"global_step": model.step})


def publish(scratch: str, folder: str, marker: str) -> None:
    """Moves a checked export into place. `marker`, without which no reader opens it, comes last."""
    new = [os.path.relpath(path, scratch).replace(os.sep, "/") for path in files.walk(scratch)]
    new.sort(key=lambda name: name == marker)
    old = _own_files(folder)
    if taken := [name for name in new if name not in old and files.exists(files.join(folder, name))]:
        raise InputError(
            f"{files.join(folder, taken[0])} is not from an earlier export, so --overwrite will not replace it. "
            "Move it away, or choose another --output_dir."
        )
    for name in reversed(old):  # its marker first
        _remove(folder, name)
    files.write_json(files.join(folder, MANIFEST), {"format_version": FORMAT_VERSION, "files": new})
    for name in new:
        with files.staged(files.join(folder, name)) as target:
            shutil.move(files.join(scratch, name), target)


def _own_files(folder: str) -> list[str]:
    path = files.join(folder, MANIFEST)
    if not files.exists(path):
        return []
    manifest = files.read_json(path)
    files.check_version(manifest, FORMAT_VERSION, path)
    present = {os.path.relpath(found, folder).replace(os.sep, "/") for found in files.walk(folder)}
    return [name for name in manifest.get("files", []) if name in present and _lies_in(folder, name)]


def _lies_in(folder: str, name: str) -> bool:
    """False if a link leads out of the folder."""
    return files.is_within(files.join(folder, name), folder)


def _remove(folder: str, name: str) -> None:
    """The file, and the subfolders that this leaves empty."""
    files.remove(files.join(folder, name))
    while (name := os.path.dirname(name)) and not files.list_folder(files.join(folder, name)):
        files.remove(files.join(folder, name))
