"""Active learning: writes to_label.csv, the unlabelled texts whose labels would teach the model most."""

import csv
import hashlib
import io
import itertools
import re

import numpy as np

from bert_tf import files, log
from bert_tf.progress import quiet
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.examples import Row
from bert_tf.training.few_shot.propagation import Neighbours
from bert_tf.training.run_folder import RunFolder

_CHECKSUM = ".to_label.sha256"  # of the file as it was written, to tell whether the user has worked on it since
_LIKE_A_FORMULA = re.compile(r"[=+@-](?![\d.]*$)")
_ROWS_AT_ONCE = 1000


def choose(
    vectors: np.ndarray, neighbours: Neighbours, probabilities: np.ndarray, labelled: np.ndarray, count: int
) -> list[int]:
    """Returns the indices of up to `count` texts that are not `labelled`, the most useful first.

    A text is covered as far as it resembles one that has a label. Each pick is the text that would cover its neighbours
    best, where a neighbour counts by how unsure its class is (uncertainty herding, Bae et al. 2025). So the picks are
    uncertain, typical of many texts, and unlike each other.
    """
    second, first = np.sort(probabilities, 1)[:, -2:].T
    uncertainty, cover = 1 - (first - second), np.zeros(len(vectors), np.float32)
    for start in range(0, len(labelled), _ROWS_AT_ONCE):
        cover = np.maximum(cover, (vectors @ vectors[labelled[start : start + _ROWS_AT_ONCE]].T).max(1))
    is_free, picks = ~np.isin(np.arange(len(vectors)), labelled), []
    weights = uncertainty[neighbours.indices]
    for _ in range(min(count, is_free.sum())):
        gains = (weights * np.maximum(neighbours.cosines - cover[neighbours.indices], 0)).sum(1)
        picks.append(pick := int(np.where(is_free, gains, -1).argmax()))
        is_free[pick], cover = False, np.maximum(cover, vectors @ vectors[pick])
    return picks


def write(run: RunFolder, model: Runner, rows: list[Row]) -> None:
    """Writes the rows with an empty label, and beside it the model's likeliest one."""
    with quiet():
        examples = model.task.featurize(rows, model.tokenizer)
        answers = model.answers(rows, examples, model.run(examples, 32).predictions)
    ids, wanted = ["id"] * any("id" in row for row in rows), model.task.row_format
    names = [*ids, *wanted.fields, "label"]
    # The texts' columns keep the names that they were read by, so that the same flags read this file.
    columns = wanted.columns if len(wanted.columns) == len(wanted.fields) else wanted.fields
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(_as_text, [*ids, *columns, "label", "suggested_label"]))
    for row, answer in zip(rows, answers, strict=True):
        cells = [*(row.get(name, "") for name in names), max(answer["scores"], key=answer["scores"].get)]
        writer.writerow(map(_as_text, cells))
    content = text.getvalue().encode("utf-8-sig", "backslashreplace")  # Excel needs the BOM to read UTF-8

    path = _free_path(run)
    with files.writing(path) as stream:
        stream.write(content)
    files.write_text(run.file(_CHECKSUM), hashlib.sha256(content).hexdigest())
    log.info(f"Wrote {path}: the {len(rows):,} texts most worth labelling. Fill in `label`, and train on them too.")


def _as_text(cell: object) -> object:
    """A space in front keeps a spreadsheet from running a cell as a formula, and changes no token."""
    return f" {cell}" if _LIKE_A_FORMULA.match(str(cell)) else cell


def _free_path(run: RunFolder) -> str:
    """A file that the user has changed is never replaced, even by --overwrite, since it holds their labels."""
    written = files.read_bytes(run.file(_CHECKSUM)).decode() if files.exists(run.file(_CHECKSUM)) else None
    paths = (run.file(f"to_label_{n}.csv" if n > 1 else "to_label.csv") for n in itertools.count(1))
    return next(p for p in paths if not files.exists(p) or hashlib.sha256(files.read_bytes(p)).hexdigest() == written)
