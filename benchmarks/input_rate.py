"""How large pretraining records are, and how fast the input pipeline reads them, at the paper's two lengths."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.common import DATA, bert_tf
from bert_tf.modeling.config import BertConfig

PREDICTIONS = {128: 20, 512: 77}  # for each length
BATCH = 256


def measure(path: Path, text_bytes: int, steps: int) -> str:
    from bert_tf.data.records.record_reader import Records

    records = Records(str(path), "the records")
    records.check_model(BertConfig(vocab_size=30522), None)  # so that ids are checked, as in training
    assert records.size
    batches = records.shuffled(BATCH, static=True, seed=1, first_step=0)
    started = time.process_time()  # of all threads; other work on the machine disturbs it less than it does the clock
    batches.take(steps).reduce(0, lambda count, _: count + 1)
    rate = steps * BATCH / (time.process_time() - started)
    return (
        f"{path.stat().st_size / records.size:,.0f} bytes a record, "
        f"{records.size / (text_bytes / 1e6):,.0f} records for each MB of text, "
        f"{rate:,.0f} records a CPU second"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000, help="batches to time: many, to outweigh the first fill")
    arguments = parser.parse_args()

    corpus = DATA / "corpus/wikipedia-en"
    text = b"".join(path.read_bytes() for path in corpus.iterdir())
    print(f"{len(text) / 1e6:.1f} MB of text, {len(text) / len(text.split()):.2f} bytes a word")
    with tempfile.TemporaryDirectory() as folder:
        for length, predictions in PREDICTIONS.items():
            path = Path(folder, f"{length}.tfrecord")
            bert_tf(
                "prepare",
                input_file=corpus,
                vocab_file=DATA / "vocab/uncased.txt",
                output_file=path,
                max_seq_length=length,
                max_predictions_per_seq=predictions,
                dupe_factor=1,
            )
            print(f"length {length}: {measure(path, len(text), arguments.steps)}")


if __name__ == "__main__":
    main()
