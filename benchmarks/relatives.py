"""Runs KG-BERT, K-BERT and the domain recipe on real data, and prints figures for docs/measurements/accuracy.md."""

import json
import random
import statistics
from pathlib import Path

from benchmarks import chinese
from benchmarks.common import DATA, RECIPE, TINY, eval_results, fine_tuned, in_this_process, run_parts


def kg_bert(folder: Path) -> str:
    lines = []
    for problem, epochs in (("triple", 8), ("relation", 20)):
        flags = {"data_dir": DATA / "knowledge/umls", "problem": problem, "num_train_epochs": epochs}
        results = fine_tuned("triples", folder / problem, predict_batch_size=256, auto=False, **flags)
        ranks = json.loads((folder / problem / "test_ranks.json").read_text())
        lines.append(f"--problem={problem}: dev accuracy {results['eval_accuracy']:.3f}; test ranks {ranks}")
    return "\n".join(lines)


def k_bert(folder: Path) -> str:
    lines = []
    for name, flags in (("plain", {}), ("HowNet", {"knowledge_file": DATA / "knowledge/HowNet.spo"})):
        (folder / name).mkdir(parents=True, exist_ok=True)
        lines.append(f"{name}: {chinese.sentiment(folder / name, auto=False, **flags)[0]}")
    return "\n".join(lines)


def domain(folder: Path) -> str:
    """Film reviews: much text without labels, and 1,000 labelled phrases of which a fifth are negative."""
    header, *rows = (DATA / "glue/SST-2/train.tsv").read_text("utf-8").splitlines(keepends=True)
    rows = random.Random(0).sample(rows, len(rows))
    few = [
        row for label, count in (("0\n", 200), ("1\n", 800)) for row in [r for r in rows if r.endswith(label)][:count]
    ]
    (folder / "few.tsv").write_text(header + "".join(few), "utf-8")
    (folder / "text").write_text("".join(row.partition("\t")[0] + "\n" for row in rows), "utf-8")

    flags = {"input_format": "sentences", "vocab_file": DATA / "vocab/uncased.txt", "max_seq_length": 64}
    in_this_process("prepare", recipe="roberta", input_file=folder / "text", output_file=folder / "records", **flags)
    flags = {"input_file": folder / "records", "num_train_steps": 400, "num_warmup_steps": 40, "auto": False}
    in_this_process("pretrain", output_dir=folder / "adapted", **RECIPE | flags)

    adapted: dict[str, object] = {"init_checkpoint": folder / "adapted"}
    variants: dict[str, dict[str, object]] = {
        "plain fine-tuning": {"init_checkpoint": TINY},
        "after continued pretraining": adapted,
        "and the rest": adapted | {"layer_rate_decay": 0.85, "unfreeze_steps": 10, "class_weights": "balanced"},
    }
    data = {"train_file": folder / "few.tsv", "dev_file": DATA / "glue/SST-2/dev.tsv", "num_train_epochs": 4}
    lines = []
    for number, (name, changes) in enumerate(variants.items()):
        runs = {seed: folder / f"tuned-{number}-{seed}" for seed in (1, 2, 3)}
        for seed, run in runs.items():
            own = RECIPE | changes | {"seed": seed, "auto": False}
            in_this_process("classify", output_dir=run, eval_steps=1000, **data, **own)
        scores = [eval_results(run)["eval_accuracy"] for run in runs.values()]
        lines.append(f"| {name} | {statistics.mean(scores):.3f} ({min(scores):.3f}-{max(scores):.3f}) |")
    return "\n".join(lines)


if __name__ == "__main__":
    run_parts(__doc__, {"KG-BERT": kg_bert, "K-BERT": k_bert, "domain": domain})
