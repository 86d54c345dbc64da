"""Runs `distill` on real teachers, and prints the figures of docs/measurements/accuracy.md."""

import csv
import json
import re
import time
from pathlib import Path

from scipy import stats

from benchmarks.banking import BANKING
from benchmarks.common import DATA, MINILM, TINY, bert_tf, eval_results, fine_tuned, run_parts
from bert_tf.text.sentences import segment

SST = DATA / "glue/SST-2"


def _distilled(folder: Path, **flags: object) -> str:
    began = time.monotonic()
    bert_tf("distill", init_checkpoint=TINY, output_dir=folder / "student", **flags)
    return f"{time.monotonic() - began:.0f} s, {(folder / 'student/comparison.json').read_text().strip()}"


def _right(model: Path | str, test: Path, scores: Path, **flags: object) -> list[bool]:
    bert_tf("evaluate", model=model, input_file=test, output_dir=scores, **flags)
    rows = map(json.loads, (scores / "dev_predictions.jsonl").read_text("utf-8").splitlines())
    return [row["label"] == row["gold"] for row in rows]


def _beside(one: list[bool], other: list[bool]) -> str:
    """With McNemar's test."""
    wins, losses = (sum(a and not b for a, b in zip(*pair, strict=True)) for pair in ((one, other), (other, one)))
    chance = stats.binomtest(wins, wins + losses).pvalue
    return f"{sum(one) / len(one):.4f} beside {sum(other) / len(other):.4f}, p = {chance:.3f}"


def banking(folder: Path) -> str:
    teacher, texts, test = folder / "teacher", folder / "texts.txt", BANKING / "banking77-test.csv"
    if not (teacher / "eval_results.txt").exists():
        bert_tf("classify", init_checkpoint=MINILM, train_file=BANKING / "banking77-ten.csv", output_dir=teacher)
    with (BANKING / "banking77-train.csv").open(encoding="utf-8", newline="") as file:
        texts.write_text("".join(" ".join(row["text"].split()) + "\n" for row in csv.DictReader(file)), "utf-8")
    run = _distilled(folder, teacher=teacher, unlabelled_file=texts)
    right = (_right(folder / name, test, folder / f"{name}-test") for name in ("student", "teacher"))
    return f"{run}\n  on the test set, the student gets {_beside(*right)} for the teacher"


def sst(folder: Path) -> str:
    """The dev file chooses nothing: `distill` holds out rows of its own."""
    teacher = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    own = {"labels": "0,1", "augment": 1, "train_batch_size": 128, "num_train_epochs": 2}
    run = _distilled(folder, teacher=teacher, train_file=SST / "train.tsv", **own)
    fine_tuned(
        "classify", folder / "plain", task_name="SST-2", data_dir=SST, do_train=True, do_eval=True, num_train_epochs=1
    )
    right = (_right(folder / name, SST / "dev.tsv", folder / f"{name}-dev") for name in ("student", "plain"))
    return f"{run}\n  on the dev set, the student gets {_beside(*right)} for plain fine-tuning"


def entities(folder: Path) -> str:
    """Held-out sentences come from the same articles. `evaluate` then scores on the teacher's tags of others."""
    teacher, paths = "dslim/bert-base-NER", []
    for shard, count in (("wiki_00", 5000), ("wiki_19", 500)):
        lines = (DATA / "corpus/wikipedia-en" / shard).read_text("utf-8").splitlines()
        sentences = [own.strip() for line in lines if re.match(r"[^<].*\.$", line) for own in segment(line)]
        paths.append(folder / f"{shard}.txt")
        paths[-1].write_text("".join(f"{own}\n" for own in sentences[:: len(sentences) // count][:count]), "utf-8")
    quick = {"augment": 0, "learning_rate": 1.1e-3, "num_train_epochs": 20, "dropout": 0}  # copies would take an hour
    run = _distilled(folder, teacher=teacher, unlabelled_file=paths[0], **quick)
    bert_tf("predict", model=teacher, input_file=paths[1], output_file=folder / "tagged.jsonl")
    bert_tf("evaluate", model=folder / "student", input_file=folder / "tagged.jsonl", output_dir=folder / "test")
    f1, low, high = (eval_results(folder / "test")[f"eval_f1{end}"] for end in ("", "_low", "_high"))
    return f"{run}\n  on other articles, F1 against the teacher's entities is {f1:.3f} ({low:.3f} to {high:.3f})"


if __name__ == "__main__":
    run_parts(__doc__, {"banking": banking, "sst": sst, "entities": entities})
