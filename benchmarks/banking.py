"""Banking77's rows, which several benchmarks train on."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path

from benchmarks.common import DATA

BANKING = DATA / "intents"


def banking_rows(name: str) -> list[dict[str, str]]:
    """`name` is "train", "test" or "ten", which is ten training rows a class."""
    with (BANKING / f"banking77-{name}.csv").open(encoding="utf-8", newline="") as file:
        return [{"text": row["text"], "label": row["category"]} for row in csv.DictReader(file)]


def written(path: Path, rows: Iterable[dict[str, str]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
