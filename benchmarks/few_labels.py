"""Trains on Banking77 from class names and few labels, and prints figures of docs/measurements/accuracy.md.

The unlabelled text is the training file without its labels. `evaluate` scores each model on the test file.
"""

import csv
import functools
import random
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.banking import BANKING, banking_rows, written
from benchmarks.common import eval_results, in_this_process, run_parts

Row = dict[str, str]
SEEDS, ROUNDS, POOL = (1, 2, 3), 3, 3000


def _train(folder: Path, labelled: Sequence[Row], unlabelled: Sequence[Row], **flags: object) -> Path:
    folder.mkdir(exist_ok=True)
    if labelled:
        flags["train_file"] = written(folder / "train.jsonl", labelled)
    if unlabelled:
        flags["unlabelled_file"] = written(folder / "unlabelled.jsonl", ({"text": row["text"]} for row in unlabelled))
    labels = ",".join(sorted({row["label"] for row in banking_rows("train")}))
    in_this_process("classify", labels=labels, output_dir=folder / "run", **flags)
    return folder / "run"


def _accuracy(run: Path) -> float:
    test = BANKING / "banking77-test.csv"
    in_this_process("evaluate", model=run, input_file=test, output_dir=run / "test", overwrite=True)
    return eval_results(run / "test")["eval_accuracy"]


def few_rows(rows_per_class: int, has_unlabelled: bool, folder: Path) -> str:
    by_class: dict[str, list[Row]] = {}
    for row in banking_rows("ten"):
        by_class.setdefault(row["label"], []).append(row)
    labelled, began = [row for rows in by_class.values() for row in rows[:rows_per_class]], time.monotonic()
    run = _train(folder, labelled, banking_rows("train") if has_unlabelled else ())
    seconds = time.monotonic() - began
    return f"accuracy {_accuracy(run):.4f}, {seconds:.0f} s"


def rounds(folder: Path) -> str:
    """Each seed draws its own unlabelled texts. Their true labels stand in for a person who fills in to_label.csv."""
    chosen, at_random = [], []
    for seed in SEEDS:
        pool = random.Random(seed).sample(banking_rows("train"), POOL)
        by_text, labelled = {row["text"].strip(): row for row in pool}, list[Row]()
        for number in range(ROUNDS):  # the frozen model chooses the rows, so training need not be waited for
            run = _train(folder / f"{seed}-{number}", labelled, pool, seed=seed, dev_fraction=0, num_train_steps=1)
            with (run / "to_label.csv").open(encoding="utf-8-sig", newline="") as file:
                labelled += [by_text[row["text"].strip()] for row in csv.DictReader(file)]
        chosen.append(_accuracy(_train(folder / f"{seed}-chosen", labelled, pool, seed=seed, dev_fraction=0)))
        first = pool[: len(labelled)]
        at_random.append(_accuracy(_train(folder / f"{seed}-random", first, pool, seed=seed, dev_fraction=0)))
    return "; ".join(
        f"{name} {statistics.mean(scores):.4f} ({', '.join(f'{score:.4f}' for score in scores)})"
        for name, scores in (("to_label.csv", chosen), ("random rows", at_random))
    )


PARTS: dict[str, Callable[[Path], str]] = {
    "names": functools.partial(few_rows, 0, True),
    "one": functools.partial(few_rows, 1, True),
    "one-alone": functools.partial(few_rows, 1, False),
    "ten": functools.partial(few_rows, 10, True),
    "rounds": rounds,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
