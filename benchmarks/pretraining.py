"""Pretrains a tiny BERT on raw Wikipedia, and compares its held-out loss with guessing by word frequency."""

import argparse
import json
import statistics
from pathlib import Path

import numpy as np

from benchmarks.common import DATA, bert_tf, eval_results
from bert_tf.text.vocabulary import read_vocabulary


def masked_words(path: Path, vocab_size: int) -> np.ndarray:
    """How often each word is a masked-LM target."""
    import tensorflow as tf

    features = {
        "masked_lm_ids": tf.io.FixedLenFeature([20], tf.int64),
        "masked_lm_weights": tf.io.FixedLenFeature([20], tf.float32),
    }
    counts = np.zeros(vocab_size)
    for records in tf.data.TFRecordDataset(str(path)).batch(4096):
        ids, weights = (values.numpy().ravel() for values in tf.io.parse_example(records, features).values())
        counts += np.bincount(ids, weights, vocab_size)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the records and the run")
    parser.add_argument("--steps", type=int, default=3000)
    arguments = parser.parse_args()
    train, held_out, run = (
        arguments.folder.resolve() / name for name in ("train.tfrecord", "held_out.tfrecord", "run")
    )

    vocab_file = DATA / "vocab/uncased.txt"
    *shards, last_shard = map(str, sorted((DATA / "corpus/wikipedia-en").iterdir()))
    bert_tf("prepare", input_file=",".join(shards), output_file=train, vocab_file=vocab_file, dupe_factor=3)
    bert_tf("prepare", input_file=last_shard, output_file=held_out, vocab_file=vocab_file, dupe_factor=1)
    bert_tf(
        "pretrain",
        input_file=train,
        eval_file=held_out,
        output_dir=run,
        model_size="tiny",
        learning_rate=1e-3,
        num_train_steps=arguments.steps,
        num_warmup_steps=arguments.steps // 10,
        max_eval_steps=0,
    )

    vocab_size = len(read_vocabulary(vocab_file))
    seen, asked = masked_words(train, vocab_size) + 1, masked_words(held_out, vocab_size)  # add-one smoothing
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    speed = statistics.median(row["tokens_per_second"] for row in rows if row["split"] == "train")
    print(f"by word frequency: loss {-np.average(np.log(seen / seen.sum()), weights=asked):.3f}")
    print(f"by the commonest word: accuracy {asked[seen.argmax()] / asked.sum():.3f}")
    print(f"the model: {eval_results(run)}, {speed:,.0f} tokens a second")


if __name__ == "__main__":
    main()
