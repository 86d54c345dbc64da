"""Trains BERT-Tiny to find a SQuAD question's passage, here and with sentence-transformers.

See docs/measurements/accuracy.md.
"""

import json
import time
from pathlib import Path

import numpy as np

from benchmarks.common import DATA, TINY, bert_tf, eval_results, peer, run_parts
from bert_tf.data.datasets import squad

BATCH_SIZE, STEPS, RATE, LENGTH = 32, 371, 5.5e-4, 512  # one epoch at the rate of --auto, with next to nothing cut


def _pairs(name: str) -> list[dict[str, str]]:
    return [{"text": row["question"], "text_pair": row["context"]} for row in squad.read_file(DATA / "squad" / name)]


def on_squad(folder: Path) -> str:
    """A time is a whole process's, with its imports."""
    rows, train, dev = _pairs("train-v1.1-part.json"), folder / "train.jsonl", folder / "dev.jsonl"
    for path, own in ((train, rows), (dev, _pairs("dev-v1.1.json"))):
        path.write_text("".join(json.dumps(row) + "\n" for row in own))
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
    run_parts(__doc__, {"squad": on_squad})
