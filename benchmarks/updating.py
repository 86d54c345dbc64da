"""Updates a Banking77 classifier in three ways, and prints the figures of docs/measurements/accuracy.md.

The old model knows 20 intents. The new rows add to those, and bring five more. Every row is from the training file.
"""

import csv
import json
import random
from collections import defaultdict
from pathlib import Path

import bert_tf
from benchmarks.banking import BANKING
from benchmarks.common import MINILM, run_parts
from bert_tf.api.predictor import Predictor

OLD_INTENTS, NEW_INTENTS = 20, 5
OLD_ROWS, ALL_ROWS, HELD_OUT_ROWS = 10, 15, 30  # for each intent
SEEDS = (1, 2)
RECIPE: dict = {"dev_fraction": 0, "num_train_epochs": 5}  # the epochs that --auto chooses for a sentence encoder

Rows = list[dict[str, str]]


def _split(seed: int) -> tuple[Rows, Rows, Rows]:
    """Returns the old rows, the new rows and the held-out rows."""
    by_intent, shuffler = defaultdict(list), random.Random(seed)
    with (BANKING / "banking77-train.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            by_intent[row["category"]].append({"text": row["text"], "label": row["category"]})
    large = [rows for rows in by_intent.values() if len(rows) >= ALL_ROWS + HELD_OUT_ROWS]
    old, new, held_out = [], [], []
    for number, rows in enumerate(shuffler.sample(large, OLD_INTENTS + NEW_INTENTS)):
        rows, known = shuffler.sample(rows, ALL_ROWS + HELD_OUT_ROWS), OLD_ROWS if number < OLD_INTENTS else 0
        old += rows[:known]
        new += rows[known:ALL_ROWS]
        held_out += rows[ALL_ROWS:]
    return old, new, held_out


def _right(model: Predictor, rows: Rows) -> list[bool]:
    answers = model.predict([row["text"] for row in rows])
    return [answer["label"] == row["label"] for answer, row in zip(answers, rows, strict=True)]


def _one_seed(folder: Path, seed: int) -> str:
    old, new, held_out = _split(seed)
    ways = {
        "old": (MINILM, old),
        "again": (MINILM, old + new),
        "on_with_all_rows": (str(folder / "old"), old + new),
        "on_with_new_rows": (str(folder / "old"), new),
    }
    right, lines, known = {}, [], OLD_INTENTS * HELD_OUT_ROWS
    for name, (start, rows) in ways.items():
        model = bert_tf.fine_tune(start, train=rows, output_dir=folder / name, seed=seed, **RECIPE)
        right[name] = now = _right(model, held_out)
        changes = list(zip(right["old"], now, strict=True))
        steps = json.loads((folder / name / "run.json").read_text())["total_steps"]
        lines.append(
            f"\n  seed {seed}, {name}: accuracy {sum(now) / len(now):.4f}, {sum(now[:known]) / known:.4f} on the old "
            f"intents; {changes.count((False, True))} rows fixed, {changes.count((True, False))} broken; {steps} steps"
        )
    return "".join(lines)


def banking(folder: Path) -> str:
    return "".join(_one_seed(folder / f"seed-{seed}", seed) for seed in SEEDS)


if __name__ == "__main__":
    run_parts(__doc__, {"banking": banking})
