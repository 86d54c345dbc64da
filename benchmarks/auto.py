"""Runs the commands with no setting but the model on real data, and prints the figures of
docs/measurements/accuracy.md.

A run sees only its training file. `evaluate` then scores it on rows that chose nothing.
"""

import functools
import json
import random
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import fine_tuning
from benchmarks.banking import BANKING, banking_rows, written
from benchmarks.common import DATA, MINILM, PEER_PYTHON, ROOT, TINY, bert_tf, eval_results, peer, run_parts
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute import devices
from bert_tf.tasks.classification.task import Classification
from bert_tf.training.probe import Probe

WNUT = DATA / "tagging/wnut17"


def scored(
    command: str, train: Path, test: Path, folder: Path, model: str | None = TINY, cut: bool = False, **columns: object
) -> str:
    """With `model` None, the command chooses it."""
    flags = columns | ({"long_text": "cut"} if cut else {}) | ({"init_checkpoint": model} if model else {})
    began = time.monotonic()
    bert_tf(command, train_file=train, output_dir=folder / "run", **flags)
    seconds = time.monotonic() - began
    bert_tf("evaluate", model=folder / "run", input_file=test, output_dir=folder / "test", overwrite=True, **columns)
    results = eval_results(folder / "test")
    metric = next(name for name in results if f"{name}_low" in results)
    score, low, high = (results[metric + end] for end in ("", "_low", "_high"))
    others = (f"{name} {results[name]:.3f}" for name in ("eval_matthews", "eval_calibration_error") if name in results)
    return ", ".join([f"{metric} {score:.4f} ({low:.3f} to {high:.3f})", *others, f"{seconds:.0f} s"])


def banking(model: str, rows: str, folder: Path) -> str:
    return scored("classify", BANKING / f"banking77-{rows}.csv", BANKING / "banking77-test.csv", folder, model)


def defaults(folder: Path) -> str:
    """Nothing but the training file is given. transformers' pipeline then runs the model folder."""
    figures = scored("classify", BANKING / "banking77-ten.csv", BANKING / "banking77-test.csv", folder, None)
    ours = [json.loads(line) for line in (folder / "test/dev_predictions.jsonl").read_text("utf-8").splitlines()]
    theirs = peer("pipelines.classify", model=str(folder / "run/model"), texts=[row["text"] for row in ours])
    pairs = list(zip(ours, theirs, strict=True))
    same = sum(row["label"] == max(scores, key=scores.get) for row, scores in pairs)
    gap = max(abs(row["scores"][label] - scores[label]) for row, scores in pairs for label in scores)
    return f"{figures}; transformers gives the same label on {same:,} of {len(ours):,} rows, scores within {gap:.1e}"


def against_a_probe(folder: Path) -> str:
    """Times whole processes, in turns: `classify` with three seeds, and the peer that only fits a linear probe."""
    train, test = BANKING / "banking77-ten.csv", BANKING / "banking77-test.csv"
    command: list[str | Path] = [PEER_PYTHON, "-I", ROOT / "benchmarks/probe_peer.py", MINILM, train]
    peers_accuracy = float(subprocess.check_output([*command, test]))  # which also warms the system's file cache
    ours, theirs, accuracies = [], [], []
    for seed in (1, 2, 3):
        began = time.monotonic()
        bert_tf("classify", train_file=train, output_dir=folder / str(seed), seed=seed, overwrite=True)
        ours.append(time.monotonic() - began)
        subprocess.run(command, check=True)
        theirs.append(time.monotonic() - began - ours[-1])
        bert_tf("evaluate", model=folder / str(seed), input_file=test, output_dir=folder / "test", overwrite=True)
        accuracies.append(eval_results(folder / "test")["eval_accuracy"])
    return (
        f"accuracy {np.round(accuracies, 4)} in {np.round(ours, 1)} s; the peer has {peers_accuracy:.4f} in "
        f"{np.round(theirs, 1)} s; the median ratio of times is {statistics.median(np.divide(ours, theirs)):.2f}"
    )


def candidate(model: str, flags: dict[str, object], folder: Path) -> str:
    """For choosing defaults, so it is scored on 3,000 other rows of the training file, and never on the test file."""
    ten = {row["text"] for row in banking_rows("ten")}
    others = [row for row in banking_rows("train") if row["text"] not in ten]
    random.Random(0).shuffle(others)
    dev, began = written(folder / "dev.jsonl", others[:3000]), time.monotonic()
    bert_tf(
        "classify",
        init_checkpoint=model,
        train_file=BANKING / "banking77-ten.csv",
        output_dir=folder / "run",
        use_label_names=False,
        **flags,
    )
    seconds = time.monotonic() - began
    bert_tf("evaluate", model=folder / "run", input_file=dev, output_dir=folder / "dev", overwrite=True)
    return f"accuracy {eval_results(folder / 'dev')['eval_accuracy']:.4f}, {seconds:.0f} s"


def setfit(iterations: int, folder: Path) -> str:
    """Its time leaves out starting Python and importing, which ours includes."""
    rows = {"train": banking_rows("ten"), "test": banking_rows("test")}
    run = peer("few_shot.setfit", model=MINILM, folder=str(folder), pairs=iterations, **rows)
    return f"accuracy {run['accuracy']:.4f}, {run['seconds']:.0f} s"


def suspects(folder: Path) -> str:
    """Counts what a run would list. It needs only the frozen model's vectors, so the rows are embedded once."""
    rows, lines = banking_rows("train"), []
    names, classes = np.unique([row["label"] for row in rows], return_inverse=True)
    if not (cached := folder / "vectors.npy").exists():
        probe = Probe(Classification(labels=tuple(names.tolist())), rows, resolve(MINILM), devices.choose(), seed=0)
        np.save(cached, probe._vectors["mean"])
    vectors = np.load(cached)
    for name, class_count, rows_a_class, seeds in (
        ("300 rows", 10, 30, 3),
        ("ten a class", 77, 10, 3),
        ("all", 77, None, 1),
    ):
        totals = {change: np.zeros(3, int) for change in ("none", "at random", "to the most similar class")}
        for draw in map(np.random.default_rng, range(seeds)):
            kept = draw.permutation(classes.max() + 1)[:class_count]
            chosen = np.concatenate([draw.permutation(np.flatnonzero(classes == one))[:rows_a_class] for one in kept])
            true = np.unique(classes[chosen], return_inverse=True)[1]
            for change in totals:
                given = _with_labels_changed(change, true, vectors[chosen], draw)
                listed = _listed([rows[index]["text"] for index in chosen], given, vectors[chosen])
                totals[change] += len(listed), (given != true)[listed].sum(), (given != true).sum()
        lines += [
            f"{name}, {seeds} draws, changed {change}: {listed} listed, with {found} of the {changed} changed"
            for change, (listed, found, changed) in totals.items()
        ]
    return "\n".join(lines)


def _with_labels_changed(change: str, true: np.ndarray, vectors: np.ndarray, draw: np.random.Generator) -> np.ndarray:
    given, count, changed = true.copy(), true.max() + 1, draw.permutation(len(true))[: len(true) // 20]
    if change == "at random":
        given[changed] = (true[changed] + draw.integers(1, count, len(changed))) % count
    elif change != "none":
        centres = np.stack([vectors[true == one].mean(0) for one in range(count)]) - vectors.mean(0)
        centres /= np.linalg.norm(centres, axis=1, keepdims=True)
        given[changed] = (centres @ centres.T - 2 * np.eye(count)).argmax(1)[true[changed]]
    return given


def _listed(texts: list[str], given: np.ndarray, vectors: np.ndarray) -> list[int]:
    rows = [{"text": text, "label": str(label)} for text, label in zip(texts, given, strict=True)]
    task = Classification(labels=tuple(map(str, range(given.max() + 1))))
    probe = Probe(task, rows, None, None, seed=0)  # type: ignore[arg-type]
    probe._reading = {"mean": vectors}, {}  # in place of running the model again
    return [row["row"] - 1 for row in probe.suspects()]


def glue(name: str, folder: Path, **columns: object) -> str:
    return scored("classify", DATA / f"glue/{name}/train.tsv", DATA / f"glue/{name}/dev.tsv", folder, **columns)  # type: ignore[arg-type]


def as_hand_set(name: str, folder: Path) -> str:
    """The files and columns of that row of `benchmarks.fine_tuning`."""
    command, make_flags, _ = fine_tuning.RUNS[name]
    flags = make_flags(folder)
    columns = {flag: value for flag, value in flags.items() if flag.endswith("_column")}
    train, test = flags["train_file"], flags.get("dev_file") or flags["predict_file"]
    return scored(command, Path(str(train)), Path(str(test)), folder, TINY, False, **columns)


def wnut(sentences: int | None, folder: Path) -> str:
    blocks = (WNUT / "wnut17train.conll").read_text("utf-8").replace("\t\n", "\n").split("\n\n")
    (folder / "train.conll").write_text("\n\n".join(blocks[:sentences]) + "\n", "utf-8")
    return scored("tag", folder / "train.conll", WNUT / "emerging.dev.conll", folder)


def late_class(cut: bool, folder: Path) -> str:
    """900 words of Wikipedia, which are over 1,000 tokens, then a Banking77 question, then up to 100 more words."""
    draw, labels = random.Random(0), ("card_arrival", "exchange_rate", "lost_or_stolen_phone", "pending_top_up")
    files = []
    for name, shard, each in (("train", "wiki_00", 100), ("test", "wiki_01", 40)):
        words, rows = (DATA / "corpus/wikipedia-en" / shard).read_text("utf-8").split(), []
        for label in labels:
            for row in draw.sample([row for row in banking_rows(name) if row["label"] == label], each):
                start = draw.randrange(len(words) - 1000)
                before, after = words[start : start + 900], words[start + 900 : start + 900 + draw.randrange(100)]
                rows.append({"text": " ".join([*before, row["text"], *after]), "label": label})
        files.append(written(folder / f"{name}.jsonl", rows))
    return scored("classify", files[0], files[1], folder, cut=cut)


def onestop(cut: bool, folder: Path) -> str:
    """Every third article is for the test, at both of its levels."""
    paths = sorted((DATA / "documents/onestop").glob("*/*.txt"))
    tested = set(sorted({path.stem[:-4] for path in paths})[::3])
    train, test = (
        written(
            folder / f"{name}.jsonl",
            (
                {"text": p.read_text("utf-8-sig"), "label": p.parent.name}
                for p in paths
                if (p.stem[:-4] in tested) == side
            ),
        )
        for name, side in (("train", False), ("test", True))
    )
    return scored("classify", train, test, folder, cut=cut)


PARTS: dict[str, Callable[[Path], str]] = {
    "defaults": defaults,
    "against-a-probe": against_a_probe,
    "candidate-minilm": functools.partial(candidate, MINILM, {}),
    "candidate-minilm-cls": functools.partial(candidate, MINILM, {"mean_pooling": False}),
    "candidate-minilm-layers": functools.partial(candidate, MINILM, {"layers": -1}),
    "candidate-minilm-12": functools.partial(candidate, "sentence-transformers/all-MiniLM-L12-v2", {}),
    **{
        f"banking-{name}-{rows}": functools.partial(banking, model, rows)
        for name, model in (("minilm", MINILM), ("tiny", TINY))
        for rows in ("ten", "train")
    },
    **{f"setfit-{iterations}": functools.partial(setfit, iterations) for iterations in (5, 20)},
    "suspects": suspects,
    "RTE": functools.partial(glue, "RTE", text_column="sentence1", text_pair_column="sentence2"),
    "CoLA": functools.partial(glue, "CoLA", text_column=4, label_column=2),
    **{name: functools.partial(as_hand_set, name) for name in ("WMT17", "CODAH", "SQuAD-1.1")},
    "WNUT": functools.partial(wnut, None),
    "WNUT-500": functools.partial(wnut, 500),
    **{
        f"{part.__name__.replace('_', '-')}{'-cut' * cut}": functools.partial(part, cut)
        for part in (late_class, onestop)
        for cut in (False, True)
    },
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
