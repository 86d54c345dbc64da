"""A folder for each class and a text in each file, as rows of `id`, `text` and `label`."""

import os
from collections.abc import Iterator

from bert_tf import InputError, files, log
from bert_tf.data.tables.bad_rows import BadRows
from bert_tf.data.tables.cells import Numbered
from bert_tf.files import limits

_SPLITS = {"train", "dev", "val", "valid", "validation", "test"}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}  # hidden files are skipped too


def read_rows(folder: str, encoding: str | None, bad_rows: BadRows) -> Iterator[Numbered]:
    """The id is the file's relative path. Without subfolders, the rows have no labels."""
    names = [name for name in files.names_in(folder) if _LITTER.isdisjoint(name.lower().split("/"))]
    classes = {name.partition("/")[0] for name in names if "/" in name}
    if classes and {name.lower() for name in classes} <= _SPLITS:
        raise InputError(
            f"{folder} holds {' and '.join(sorted(classes))}, which are not classes. Give it as --data_dir, or name "
            f"one of them, as in {os.path.join(folder, min(classes))}."
        )
    if loose := [name for name in names if classes and "/" not in name]:
        log.info(f"{folder}: left out {len(loose):,} files that lie in no class's folder, such as {loose[0]}.")
    for number, name in enumerate((name for name in names if "/" in name or not classes), 1):
        with bad_rows.noted(number):
            text = files.read_text(path := files.join(folder, name), encoding, limits.LINE).strip()
            if classes and not text:
                raise InputError(f"{path} is empty. Give it a text, or remove it.")
            yield number, {"id": name, "text": text} | ({"label": name.partition("/")[0]} if classes else {})
