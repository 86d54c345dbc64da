"""Fills masks with BERT-Base Chinese, fine-tunes its first two blocks on Chinese data, and prints
docs/measurements/accuracy.md's figures. The runs are sized for two CPU cores: they are no guide to how well the whole
model does.
"""

import functools
import json
import random
import re
import sys
from collections import Counter
from pathlib import Path

from benchmarks.common import DATA, bert_tf, fine_tuned, run_parts
from bert_tf.data.datasets import squad
from bert_tf.tasks.examples import Row
from bert_tf.tasks.question_answering import squad_metrics

CHINESE = "google-bert/bert-base-chinese"
SETTINGS = {"init_checkpoint": CHINESE, "num_layers": 2, "train_batch_size": 16, "num_train_epochs": 1}
CLOZES = [  # the character in brackets is masked
    "中国的首都是北[京]。",
    "巴黎是[法]国的首都。",
    "一年有[四]个季节。",
    "太阳从[东]方升起。",
    "他生病了，所以去[医]院看病。",
    "我口渴了，想[喝]一杯水。",
    "外面下雨了，出门要带[伞]。",
    "熊猫最喜欢吃[竹]子。",
    "她在圖書館[借]了三本書。",
    "我用Python写了一个[程]序。",
]
EXCERPT = 96  # characters of a training passage


def masks(folder: Path) -> tuple[str, str]:
    """With all twelve blocks, and no training."""
    write_rows(folder / "in.jsonl", [{"text": re.sub(r"\[.\]", "[MASK]", text)} for text in CLOZES])
    bert_tf("predict", model=CHINESE, input_file=folder / "in.jsonl", output_file=folder / "out.jsonl")
    lines = (folder / "out.jsonl").read_text("utf-8").splitlines()
    right = 0
    for text, line in zip(CLOZES, lines, strict=True):
        best = json.loads(line)["masks"][0][0]
        print(text, best["token"], f"{best['score']:.2f}", file=sys.stderr)
        right += f"[{best['token']}]" in text
    return f"{right} of {len(CLOZES)} right", f"{sum('[的]' in text for text in CLOZES)}, always 的"


def sentiment(folder: Path, **flags: object) -> tuple[str, str]:
    """The first 1,200 training reviews and the first 600 dev ones."""
    labels = {}
    for split, count in (("train", 1200), ("dev", 600)):
        lines = (DATA / f"chinese/chnsenticorp/{split}.tsv").read_text("utf-8").split("\n")[: count + 1]
        (folder / f"{split}.tsv").write_text("\n".join(lines) + "\n", "utf-8")
        labels[split] = Counter(line.partition("\t")[0] for line in lines[1:])
    data = {"train_file": folder / "train.tsv", "dev_file": folder / "dev.tsv"}
    results = fine_tuned("classify", folder / "run", max_seq_length=64, learning_rate=1e-4, **flags, **data, **SETTINGS)
    commonest = max(labels["dev"].values()) / labels["dev"].total()
    return f"accuracy {results['eval_accuracy']:.3f}", f"{commonest:.3f}, the commonest dev label"


def entities(folder: Path) -> tuple[str, str]:
    """All the training messages, twice, and all the dev ones."""
    train, dev = (DATA / f"chinese/weibo-ner/weiboNER_2nd_conll.{split}" for split in ("train", "dev"))
    results = fine_tuned("tag", folder / "run", train_file=train, dev_file=dev, **SETTINGS | {"num_train_epochs": 2})

    chances = []  # that a true entity, moved to a random place in its message, lands where it was
    for message in dev.read_text("utf-8").strip().split("\n\n"):
        marks = "".join(line.split()[-1][0] for line in message.split("\n"))  # such as OOBIIO
        chances += [1 / (len(marks) - len(entity) + 1) for entity in re.findall("BI*", marks)]
    return (
        f"entity F1 {results['eval_f1']:.3f}",
        f"{sum(chances) / len(chances):.3f}, the true entities at random places",
    )


def reading(folder: Path) -> tuple[str, str]:
    """Trains on excerpts, as whole passages cost five times more. It is scored on other passages, which stay whole."""
    rng, questions = random.Random(1), squad.read_file(DATA / "chinese/cmrc2018_dev.json")
    train, dev = squad.read_file(DATA / "chinese/cmrc2018_trial.json") + questions[:1800], questions[2000::10]
    write_rows(folder / "train.jsonl", [excerpt(row, rng) for row in train if len(row["answers"][0]["text"]) <= 30])
    write_rows(folder / "dev.jsonl", dev)
    data = {"train_file": folder / "train.jsonl", "predict_file": folder / "dev.jsonl"}
    results = fine_tuned("squad", folder / "run", max_seq_length=136, doc_stride=80, **data, **SETTINGS)

    def random_span(context: str) -> str:
        length = len(rng.choice(train)["answers"][0]["text"])
        start = rng.randint(0, max(0, len(context) - length))
        return context[start : start + length]

    guesses = [(random_span(row["context"]), [gold["text"] for gold in row["answers"]]) for row in dev * 20]
    rules = [squad_metrics.Rules.CMRC] * len(guesses)
    chance = squad_metrics.summarize([span for span, _ in guesses], [golds for _, golds in guesses], False, rules)
    return (
        f"F1 {results['eval_f1']:.3f}, exact match {results['eval_exact_match']:.3f}",
        f"{chance['f1']:.3f} and {chance['exact_match']:.3f}, a random span as long as a training answer",
    )


def excerpt(row: Row, rng: random.Random) -> Row:
    """The row with only a stretch of its passage, which holds the answer at a random place."""
    text, start = row["answers"][0]["text"], row["answers"][0]["answer_start"]
    first = rng.randint(max(0, start + len(text) - EXCERPT), start)
    answer = {"text": text, "answer_start": start - first}
    return {**row, "context": row["context"][first : first + EXCERPT], "answers": [answer]}


def write_rows(path: Path, rows: list[Row]) -> None:
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")


RUNS = {"masks": masks, "ChnSentiCorp": sentiment, "Weibo": entities, "CMRC": reading}


def figures(name: str, folder: Path) -> str:
    return "{}; baseline {}".format(*RUNS[name](folder))


if __name__ == "__main__":
    run_parts(__doc__, {name: functools.partial(figures, name) for name in RUNS})
