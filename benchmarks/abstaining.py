"""Trains on Banking77 with --target_precision, and prints figures of docs/measurements/accuracy.md.

Each seed draws its own training rows. The test file chooses nothing.
"""

import functools
import json
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.banking import banking_rows, written
from benchmarks.common import eval_results, in_this_process, run_parts

Row = dict[str, str]
SEEDS, TARGETS, NONE = (1, 2, 3), (0.95, 0.98), "none"
ROWS_PER_CLASS = 60


def _training_rows(labels: Sequence[str], seed: int) -> list[Row]:
    rows = random.Random(seed).sample(all_rows := banking_rows("train"), len(all_rows))
    return [row for label in labels for row in [row for row in rows if row["label"] == label][:ROWS_PER_CLASS]]


def _scored(folder: Path, train: list[Row], test: list[Row], target: float, seed: int, **flags: object) -> Path:
    """Another target for the same folder only sets the thresholds again."""
    folder.mkdir(exist_ok=True)
    run, scores = folder / "run", folder / f"test-{target}"
    train_file, test_file = written(folder / "train.jsonl", train), written(folder / "test.jsonl", test)
    in_this_process("classify", train_file=train_file, target_precision=target, seed=seed, output_dir=run)
    in_this_process("evaluate", model=run, input_file=test_file, output_dir=scores, overwrite=True, **flags)
    return scores


def _labels() -> list[str]:
    return sorted({row["label"] for row in banking_rows("train")})


def precision(folder: Path) -> str:
    lines = []
    for seed in SEEDS:
        for target in TARGETS:
            train, test = _training_rows(_labels(), seed), banking_rows("test")
            results = eval_results(_scored(folder / str(seed), train, test, target, seed))
            figures = (f"{name} {results.get(f'eval_{name}', 0):.4f}" for name in ("precision", "coverage", "accuracy"))
            lines.append(f"seed {seed}, target {target}: {', '.join(figures)}")
    return "\n  " + "\n  ".join(lines)


def out_of_scope(known_intents: int, targets: Sequence[float], folder: Path) -> str:
    """The other intents' test rows belong to no class. The plain threshold answers as many rows of the known ones."""
    known = sorted(random.Random(0).sample(_labels(), known_intents))
    test = [row | ({} if row["label"] in known else {"label": NONE}) for row in banking_rows("test")]
    lines = []
    for target in targets:
        scores = _scored(folder, _training_rows(known, 1), test, target, 1, none_label=NONE)
        results = eval_results(scores)
        answers = [json.loads(line) for line in (scores / "dev_predictions.jsonl").read_text("utf-8").splitlines()]
        confidences = np.array([max(answer["scores"].values()) for answer in answers])
        is_none = np.array([answer["gold"] == NONE for answer in answers])
        plain = np.mean(confidences[is_none] < np.quantile(confidences[~is_none], 1 - results["eval_coverage"]))
        lines.append(
            f"target {target}: coverage {results['eval_coverage']:.4f}, rejected {results['eval_none_rejected']:.4f}, "
            f"by a softmax threshold {plain:.4f}, precision with those rows {results.get('eval_precision', 0):.4f}"
        )
    return "\n  " + "\n  ".join(lines)


PARTS: dict[str, Callable[[Path], str]] = {
    "precision": precision,
    "quarter-held-out": functools.partial(out_of_scope, 58, TARGETS),
    "five-intents": functools.partial(out_of_scope, 5, (0.9,)),
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
