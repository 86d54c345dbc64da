"""Pretrains from raw Wikipedia by each recipe, fine-tunes the results, and prints the figures of
docs/measurements/accuracy.md.

Settings were chosen on wiki_18, with wiki_00 to wiki_17 for training. The figures are on wiki_19.
"""

import csv
import json
import statistics
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from matplotlib.figure import Figure

from benchmarks.auto import BANKING
from benchmarks.common import DATA, TINY, bert_tf, eval_results, in_this_process, run_parts
from benchmarks.tagging import EWT
from run_scripts.runtime import start_tensorflow

TUNED, SEEDS = ("fast", "modernbert"), (1, 2, 3)
LONG_RUNS = {"bert": 21_000, "fast": 2400, "modernbert": 2400}  # steps; on two cores, the first are 30 minutes' worth


def _records(folder: Path) -> dict[str, Path]:
    """Beside the parts' folders, since all read the same."""
    vocab, train, held_out = (folder.parent / "records" / name for name in ("vocab.txt", "train", "held_out"))
    *shards, last = map(str, sorted((DATA / "corpus/wikipedia-en").iterdir()))
    if not held_out.exists():
        bert_tf("vocab", input_file=",".join(shards), output_file=vocab, vocab_size=8192)
        bert_tf("prepare", input_file=",".join(shards), output_file=train, vocab_file=vocab)
        bert_tf("prepare", input_file=last, output_file=held_out, vocab_file=vocab, dupe_factor=1)
    return {"input_file": train, "eval_file": held_out}


def _pretrained(run: Path, recipe: str, steps: int, **flags: object) -> dict[str, float]:
    """Scored on all the held-out records."""
    own = _records(run.parent) | {"model_size": "tiny", "max_eval_steps": 0, "eval_batch_size": 64} | flags
    if not (run / "eval_results.txt").exists():
        in_this_process("pretrain", output_dir=run, auto=False, recipe=recipe, num_train_steps=steps, **own)
    return _rows(run, "eval")[-1]


def _rows(run: Path, split: str) -> list[dict[str, Any]]:
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if row["split"] == split]


def _described(run: Path) -> str:
    last, speed = _rows(run, "eval")[-1], statistics.median(row["tokens_per_second"] for row in _rows(run, "train"))
    scores = ", ".join(f"{name} {value:.3f}" for name, value in last.items() if isinstance(value, float))
    return f"\n  {run.name}, {last['step']} steps: {scores}, {speed:,.0f} tokens a second"


def defaults(folder: Path) -> str:
    """No recipe and no setting but the size, and the steps of the long runs."""
    flags = _records(folder) | {"model_size": "tiny", "num_train_steps": LONG_RUNS["fast"]}
    bert_tf("pretrain", output_dir=folder / "run", **flags)
    return ", ".join(f"{name} {value:.3f}" for name, value in eval_results(folder / "run").items())


def short(folder: Path) -> str:
    for recipe in TUNED:
        _pretrained(folder / recipe, recipe, 1200)
    return "".join(_described(folder / recipe) for recipe in TUNED)


def ingredients(folder: Path) -> str:
    """`fast`, with each left out in turn."""
    without: dict[str, dict[str, object]] = {
        "nothing": {},
        "muon": {"optimizer": "adamw", "learning_rate": 2e-3},
        "more masks": {"masked_lm_prob": 0.15},
        "no dropout": {"dropout": 0.1},
        "held rate": {"decay_proportion": 1},
    }
    for name, flags in without.items():
        _pretrained(folder / name, "fast", 300, **flags)
    starts = {
        "word_vectors": lambda texts, drawn: drawn,
        "looking_nearby": lambda *_: {},
        "matching_words": lambda *_: {},
    }
    for name, stand_in in starts.items():
        with mock.patch(f"bert_tf.tasks.pretraining.data_dependent_init._{name}", stand_in):
            _pretrained(folder / name, "fast", 300)
    return "".join(_described(folder / name) for name in (*without, *starts))


def mini(folder: Path) -> str:
    for recipe in TUNED:
        _pretrained(folder / recipe, recipe, 300, model_size="mini")
    return "".join(_described(folder / recipe) for recipe in TUNED)


def _tokens_a_step(folder: Path) -> float:
    start_tensorflow(long_rows=True)  # as `pretrain` does, or later runs would lack its settings
    from bert_tf.data.records.record_reader import Records

    texts = Records(str(_records(folder)["input_file"]), "--input_file").first_texts(20_000)
    return 32 * float((texts >= 0).sum(1).mean())


def long(folder: Path) -> str:
    """Minutes are those of training steps, without starting up and evaluating."""
    figure, curves = Figure((7, 4), layout="constrained"), {}
    plot = figure.subplots()
    for recipe, total in LONG_RUNS.items():
        baseline = _pretrained(run := folder / recipe, recipe, total, eval_steps=total // 20)["word_frequency_loss"]
        steps, speeds = np.array([(row["step"], row["tokens_per_second"]) for row in _rows(run, "train")]).T
        minutes = np.cumsum(np.diff(steps, prepend=0) * _tokens_a_step(folder) / speeds) / 60
        trained = (row for row in _rows(run, "eval") if row["step"])
        curves[recipe] = {np.interp(row["step"], steps, minutes): row["masked_lm_loss"] for row in trained}
        plot.plot(*zip(*curves[recipe].items(), strict=True), ".-", label=f"--recipe={recipe}")
    plot.axhline(baseline, color="gray", linestyle=":", label="word frequency")
    plot.set(xlabel="minutes of training", ylabel="held-out masked-LM loss", xlim=0)
    plot.legend()
    figure.savefig(folder / "pretraining.png", dpi=90)
    best = min(curves["bert"].values())
    return "".join(
        f"{_described(folder / recipe)}, {max(own):.1f} minutes; {best:.3f} or less after "
        f"{min(minute for minute, loss in own.items() if loss <= best):.1f}"
        for recipe, own in curves.items()
    )


def _accuracies(command: str, folder: Path, **flags: object) -> str:
    """Each run's last model is scored, so the test rows choose nothing."""
    for seed in SEEDS:
        if not ((run := folder / f"{command}-{seed}") / "eval_results.txt").exists():
            in_this_process(command, output_dir=run, auto=False, seed=seed, **flags)
    scores = [eval_results(folder / f"{command}-{seed}")["eval_accuracy"] for seed in SEEDS]
    return f"{statistics.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"


def _on_banking(folder: Path, **start: object) -> str:
    data = {"train_file": BANKING / "banking77-ten.csv", "dev_file": BANKING / "banking77-test.csv"}
    return _accuracies("classify", folder, num_train_epochs=15, learning_rate=1e-3, **data, **start)


def fine_tuned(folder: Path) -> str:
    """The models of `long`."""
    starts: dict[str, dict[str, object]] = {"BERT-Tiny": {"init_checkpoint": TINY}}
    for recipe in TUNED:
        model = folder.parent / "long" / recipe / "model"
        starts[recipe] = {"init_checkpoint": model}
        starts[f"{recipe}, untrained"] = {"bert_config_file": model / "config.json", "vocab_file": model / "vocab.txt"}
    lines = []
    for name, start in starts.items():
        tags = _accuracies("tag", folder / name, learning_rate=1e-3, **EWT, **start)
        lines.append(f"\n  {name}: EWT {tags}, Banking77 {_on_banking(folder / name, **start)}")
    return "".join(lines)


def going_on(folder: Path) -> str:
    """From BERT-Tiny, on Banking77's training texts without their labels."""
    text, records, run = folder / "texts.txt", folder / "records", folder / "run"
    with (BANKING / "banking77-train.csv").open(encoding="utf-8", newline="") as file:
        text.write_text("".join(" ".join(row["text"].split()) + "\n" for row in csv.DictReader(file)), "utf-8")
    if not (run / "eval_results.txt").exists():
        bert_tf("prepare", input_file=text, output_file=records, model=TINY, recipe="roberta")
        bert_tf("pretrain", input_file=records, init_checkpoint=TINY, output_dir=run)
    before = _on_banking(folder.parent / "fine-tuned/BERT-Tiny", init_checkpoint=TINY)
    return f"{_described(run)}\n  Banking77 {_on_banking(folder, init_checkpoint=run)}, and without {before}"


if __name__ == "__main__":
    parts = {"short": short, "ingredients": ingredients, "mini": mini, "long": long}
    run_parts(__doc__, parts | {"defaults": defaults, "fine-tuned": fine_tuned, "going-on": going_on})
