"""Trains BERT-Tiny to find a SQuAD question's passage: beside sentence-transformers, in shorter vectors, without pairs.

See docs/measurements/accuracy.md.
"""

import json
import time
from pathlib import Path

import numpy as np

from benchmarks.common import DATA, TINY, bert_tf, eval_results, in_this_process, peer, run_parts
from bert_tf.data.datasets import squad

BATCH_SIZE, STEPS, RATE, LENGTH = 32, 371, 5.5e-4, 512  # one epoch at the rate of --auto, with next to nothing cut


def _pairs(name: str) -> list[dict[str, str]]:
    return [{"text": row["question"], "text_pair": row["context"]} for row in squad.read_file(DATA / "squad" / name)]


def _write(path: Path, rows: list[dict[str, str]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def _trained(run: Path, train: Path, **flags: object) -> Path:
    settings = {"train_batch_size": BATCH_SIZE, "num_train_steps": STEPS, "learning_rate": RATE, "auto": False} | flags
    in_this_process(
        "train_embeddings", init_checkpoint=TINY, train_file=train, output_dir=run, max_seq_length=LENGTH, **settings
    )
    return run


def _ndcg(model: Path | str, folder: Path, **flags: object) -> float:
    dev, scores = _write(folder / "dev.jsonl", _pairs("dev-v1.1.json")), folder / "scores"
    in_this_process("evaluate", model=model, input_file=dev, output_dir=scores, overwrite=True, **flags)
    return eval_results(scores)["eval_ndcg_at_10"]


def in_fewer_dimensions(folder: Path) -> str:
    train, lines = _write(folder / "train.jsonl", _pairs("train-v1.1-part.json")), []
    for name, matryoshka in (("matryoshka", True), ("plain", False)):
        run = _trained(folder / name, train, matryoshka=matryoshka, rotate=True)
        whole = _ndcg(run, folder)
        lines.append(f"\n  {name}: nDCG at 10 {whole:.3f}")
        for state, model in (("as trained", run / f"checkpoints/step-{STEPS}"), ("rotated", run)):
            quarter = _ndcg(model, folder, dimensions=32)
            lines.append(f"; of 32 dimensions {state} {quarter:.3f} ({quarter / whole:.1%})")
    return "".join(lines)


def from_documents(folder: Path) -> str:
    """Trains on the training file's passages, without its questions."""
    passages = dict.fromkeys(row["text_pair"] for row in _pairs("train-v1.1-part.json"))
    run = _trained(folder / "run", _write(folder / "passages.jsonl", [{"text": p} for p in passages]))
    return f"nDCG at 10 {_ndcg(TINY, folder):.3f} before, and {_ndcg(run, folder):.3f} after"


def on_squad(folder: Path) -> str:
    """A time is a whole process's, with its imports."""
    rows = _pairs("train-v1.1-part.json")
    train, dev = _write(folder / "train.jsonl", rows), _write(folder / "dev.jsonl", _pairs("dev-v1.1.json"))
    ours, theirs, times = folder / "bert-tf", folder / "sentence-transformers", [time.monotonic()]
    settings = {"train_batch_size": BATCH_SIZE, "num_train_steps": STEPS, "learning_rate": RATE, "overwrite": True}
    settings |= {"auto": False}
    bert_tf(
        "train_embeddings", init_checkpoint=TINY, train_file=train, output_dir=ours, max_seq_length=LENGTH, **settings
    )
    times.append(time.monotonic())
    same = {"batch_size": BATCH_SIZE, "steps": STEPS, "rate": RATE, "max_seq_length": LENGTH}
    peer("embeddings.train", model=TINY, folder=str(theirs), rows=rows, **same)
    times.append(time.monotonic())

    lines = []
    for model, seconds in zip((ours, theirs), np.diff(times), strict=True):
        bert_tf("evaluate", model=model, input_file=dev, output_dir=(scores := folder / f"{model.name}-scores"))
        described = ", ".join(f"{name} {value:.3f}" for name, value in eval_results(scores).items() if "_at_" in name)
        lines.append(f"\n  {model.name}: {seconds:.0f} s, {described}")

    import bert_tf as library

    texts = [text for row in _pairs("dev-v1.1.json")[::100] for text in row.values()]
    gap = np.abs(
        library.load(ours).embed(texts) - peer("features.sentence_vectors", model=str(ours / "model"), texts=texts)
    )
    return "".join(lines) + f"\n  sentence-transformers' vectors from our folder differ by {gap.max():.1e}"


if __name__ == "__main__":
    run_parts(__doc__, {"squad": on_squad, "dimensions": in_fewer_dimensions, "documents": from_documents})
