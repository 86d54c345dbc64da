"""From raw text to a SavedModel in a few minutes, with the real commands and no download. `make demo` runs this."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tools import python_prose

ROOT = Path(__file__).resolve().parents[1]
OUTPUT = Path("demo_output")
HOLD_OUT_EVERY = 20  # documents
STEPS = 3500

# On long sequences BERT predicts by word frequency for thousands of steps before attention finds the neighbours.
# Short ones, with more masks than the paper's 15%, get it past that within a minute.
LENGTH = 16
RECORDS = {"max_seq_length": LENGTH, "masked_lm_prob": 0.25, "max_predictions_per_seq": 4, "next_sentence": False}
SHAPE = {
    "vocab_size": 2000,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 256,
    "max_position_embeddings": LENGTH,
    "initializer_range": 0.08,  # the usual 0.02 suits a width of 768, and leaves attention this narrow nearly flat
}
PROMPTS = [
    "Return the number [MASK] items in the list.",
    "Return [MASK] if the file exists, false otherwise.",
    "If the key is not found, an exception is [MASK].",
    "This method can be [MASK] to read the data.",
    "The argument must [MASK] a string.",
    "Return the current working [MASK].",
]


def bert_tf(command: str, *texts: str, **flags: object) -> str:
    """Shows a command as a user would type it, runs it, and returns its standard output."""
    arguments = [command, *(f"--{name}={value}" for name, value in flags.items()), *texts]
    print("\n$ bert-tf", shlex.join(arguments), flush=True)
    done = subprocess.run([sys.executable, "-m", "run_scripts.cli", *arguments], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"The demo stopped: bert-tf {command} ended with status {done.returncode}.")
    return done.stdout


def write_corpus(train: Path, held_out: Path) -> None:
    documents = list(python_prose.documents())
    held_out.write_text("\n".join(documents[::HOLD_OUT_EVERY]) + "\n", encoding="utf-8")
    del documents[::HOLD_OUT_EVERY]
    train.write_text("\n".join(documents) + "\n", encoding="utf-8")
    words = sum(len(document.split()) for document in documents)
    print(f"Wrote {words:,} words of Python's documentation to {train}, and held out others in {held_out}.")


def show_losses(metrics_file: Path) -> None:
    rows = [json.loads(line) for line in metrics_file.read_text().splitlines()]
    training = {row["step"]: row["loss"] for row in rows if row["split"] == "train"}
    print("\n  step  training loss  held-out loss  held-out accuracy")
    print(f"{min(training):6}{training[min(training)]:15.2f}")
    for row in (row for row in rows if row["split"] == "eval"):
        print(f"{row['step']:6}{training[row['step']]:15.2f}{row['loss']:15.2f}{row['masked_lm_accuracy']:19.1%}")


def show_masks(answers: str) -> None:
    print()
    for prompt, line in zip(PROMPTS, answers.splitlines(), strict=True):
        guesses = json.loads(line)["masks"][0][:3]
        print(f"  {prompt:<54}" + "   ".join(f"{guess['token']} {guess['score']:.0%}" for guess in guesses))


def main() -> None:
    started = time.monotonic()
    os.chdir(ROOT)  # so that the commands show short paths
    if OUTPUT.exists():
        shutil.rmtree(OUTPUT)
    OUTPUT.mkdir()
    train, held_out = OUTPUT / "train.txt", OUTPUT / "held_out.txt"
    vocab, config, run, export = (OUTPUT / name for name in ("vocab.txt", "config.json", "run", "saved_model"))
    write_corpus(train, held_out)
    config.write_text(json.dumps(SHAPE, indent=2) + "\n")

    bert_tf("vocab", input_file=train, input_format="documents", output_file=vocab, vocab_size=SHAPE["vocab_size"])
    for text, passes in ((train, 9), (held_out, 1)):
        bert_tf(
            "prepare",
            input_file=text,
            input_format="documents",
            vocab_file=vocab,
            output_file=text.with_suffix(".tfrecord"),
            dupe_factor=passes,
            **RECORDS,
        )
    bert_tf(
        "pretrain",
        input_file=train.with_suffix(".tfrecord"),
        eval_file=held_out.with_suffix(".tfrecord"),
        bert_config_file=config,
        output_dir=run,
        num_train_steps=STEPS,
        num_warmup_steps=STEPS // 20,
        train_batch_size=64,
        learning_rate=3e-3,
        dropout=0,
        eval_steps=STEPS // 5,
        eval_batch_size=256,
    )
    show_losses(run / "metrics.jsonl")
    show_masks(bert_tf("predict", *PROMPTS, model=run))
    bert_tf("export", model=run, output_dir=export)
    print(f"\nDone in {time.monotonic() - started:.0f} s. To run these commands yourself: source .venv/bin/activate")


if __name__ == "__main__":
    main()
