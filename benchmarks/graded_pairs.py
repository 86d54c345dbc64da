"""Trains BERT-Tiny on graded pairs, here and with sentence-transformers. See docs/measurements/accuracy.md.

A pair is a machine translation and its reference, from WMT17. Its grade is the people's score of the translation,
scaled to run from 0 to 1. Each of the folds is scored by a model that was trained on the others, with its own seed.
"""

import csv
import statistics
import zlib
from pathlib import Path
from typing import Any

from scipy import stats

from benchmarks.common import DATA, TINY, peer, run_parts

FOLDS, BATCH_SIZE, STEPS, RATE, LENGTH = 3, 32, 48, 5.5e-4, 128  # four epochs, at the rate of --auto


def _rows() -> list[dict[str, Any]]:
    with open(DATA / "mt-metrics/wmt17-de-en.tsv", encoding="utf-8") as lines:
        table = list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))
    scores = [float(row["human_score"]) for row in table]
    low, high = min(scores), max(scores)
    return [
        {"text": row["reference"], "text_pair": row["candidate"], "label": (score - low) / (high - low)}
        for row, score in zip(table, scores, strict=True)
    ]


def on_translations(folder: Path) -> str:
    import bert_tf

    rows, start = _rows(), bert_tf.load(TINY, max_seq_length=LENGTH)
    found: dict[str, list[float]] = {}
    for fold in range(FOLDS):
        is_dev = [zlib.crc32(row["text"].encode()) % FOLDS == fold for row in rows]  # a reference is on one side
        train, dev = ([row for row, own in zip(rows, is_dev, strict=True) if own == side] for side in (False, True))
        settings: dict[str, Any] = {"train_batch_size": BATCH_SIZE, "num_train_steps": STEPS, "learning_rate": RATE}
        settings |= {"seed": fold, "auto": False, "max_seq_length": LENGTH, "verbose": False}
        models = {"the starting model": start}
        for name, matryoshka in (("bert-tf", False), ("bert-tf, Matryoshka", True)):
            run = folder / f"{fold}-{matryoshka}"
            models[name] = bert_tf.fine_tune(
                TINY, "embedding", train=train, matryoshka=matryoshka, output_dir=run, **settings
            )
        cosines = {name: _cosines(model, dev) for name, model in models.items()}
        same = {"batch_size": BATCH_SIZE, "steps": STEPS, "rate": RATE, "max_seq_length": LENGTH, "seed": fold}
        for loss in ("CoSENTLoss", "CosineSimilarityLoss"):
            cosines[f"sentence-transformers, {loss}"] = peer(
                "embeddings.graded", model=TINY, rows=train, dev=dev, loss=loss, **same
            )
        for name, own in cosines.items():
            found.setdefault(name, []).append(stats.spearmanr(own, [row["label"] for row in dev])[0])
    return "".join(
        f"\n  {name}: Spearman {statistics.mean(scores):.3f} ({', '.join(f'{score:.3f}' for score in scores)})"
        for name, scores in found.items()
    )


def _cosines(model: Any, rows: list[dict[str, Any]]) -> list[float]:
    one, other = (model.embed([row[name] for row in rows]) for name in ("text", "text_pair"))
    return list((one * other).sum(1) / ((one**2).sum(1) * (other**2).sum(1)) ** 0.5)


if __name__ == "__main__":
    run_parts(__doc__, {"translations": on_translations})
