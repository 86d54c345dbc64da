"""Finds a model's files, and only within its folder, since a model may be untrusted."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bert_tf import InputError, files
from bert_tf.checkpoints import schema

Locate = Callable[[str], str | None]  # a file's name -> its path, or None if the model has no such file


def in_folder(folder: str) -> Locate:
    def locate(name: str) -> str | None:
        path = files.join(folder, name)
        if not files.exists(path):
            return None
        if not any(files.is_within(path, root) for root in _allowed_folders(folder)) or files.is_special(path):
            raise InputError(
                f"{path} leads outside the model's folder, where bert-tf reads nothing. If you trust the link, "
                "put a copy of the file in its place, as `cp -rL` does."
            )
        return path

    return locate


def optional_json(locate: Locate, name: str, fields: dict[str, Any] | None = None) -> dict[str, Any]:
    return schema.read(path, fields or {}) if (path := locate(name)) else {}


def _allowed_folders(folder: str) -> list[str]:
    """In Hugging Face's cache, a model is `models--NAME/snapshots/REVISION`, and its files are links to blobs."""
    caches = [] if files.is_remote(folder) else Path(os.path.realpath(folder)).parents
    models = [path.parent for path in caches if path.name == "snapshots" and path.parent.name.startswith("models--")]
    blobs = [str(root / "blobs") for model in models for root in (model, model.parent)]
    return [folder or ".", *(path for path in blobs if not os.path.islink(path))]
