"""Trains taggers on real data, checks them against seqeval and transformers, and prints docs/measurements/accuracy.md's
tables.
"""

import json
from pathlib import Path

from benchmarks.common import DATA, bert_tf, fine_tuned, peer, run_parts

RELEASED = "dslim/bert-base-NER"
EWT = {"train_file": DATA / "tagging/en_ewt-ud-dev.conllu", "dev_file": DATA / "tagging/en_ewt-ud-test.conllu"}
# Chosen before any run. A new head on fixed features can take a higher rate than pretrained weights can.
FROZEN: dict[str, object] = {"freeze_encoder": True, "lstm_layers": 2, "lstm_size": 64, "learning_rate": 3e-3}
FEATURES: dict[str, dict[str, object]] = {
    "fine-tuned": {},
    "embeddings": FROZEN | {"layers": "embeddings"},
    "second-to-last": FROZEN | {"layers": "-2"},
    "last": FROZEN,
    "concatenation": FROZEN | {"layers": "-2,-1"},
    "scalar-mix": FROZEN | {"mix_layers": True},
}


def wnut(folder: Path) -> str:
    data = DATA / "tagging/wnut17"
    files = {"train_file": data / "wnut17train.conll", "dev_file": data / "emerging.dev.conll"}
    ours = fine_tuned("tag", folder, num_train_epochs=5, **files)
    blocks = (folder / "dev_predictions.conll").read_text("utf-8").strip().split("\n\n")
    true, predicted = ([[line.split()[i] for line in block.split("\n")] for block in blocks] for i in (1, 2))
    theirs = peer("tagging.seqeval_scores", true=true, predicted=predicted)["micro avg"]
    if abs(ours["eval_f1"] - theirs["f1-score"]) > 1e-6:
        raise SystemExit(f"Our F1 is {ours['eval_f1']}, but seqeval's is {theirs['f1-score']}.")
    others = [
        fine_tuned("tag", folder.with_name(f"wnut-{seed}"), num_train_epochs=5, seed=seed, **files) for seed in (2, 3)
    ]
    spread = " and ".join(f"{results['eval_f1']:.3f}" for results in others)
    return f"WNUT-17 dev F1: {ours['eval_f1']:.6f}; by seqeval: {theirs['f1-score']:.6f}; with seeds 2 and 3: {spread}"


def features(folder: Path) -> str:
    table = ["", "| the head reads | accuracy on EWT |", "|---|---|"]
    for name, flags in FEATURES.items():
        results = fine_tuned("tag", folder / name, num_train_epochs=5, eval_steps=1000, **EWT, **flags)
        table.append(f"| {name} | {results['eval_accuracy']:.3f} |")
    return "\n".join(table)


def released(folder: Path) -> str:
    lines = EWT["dev_file"].read_text("utf-8").splitlines()
    texts = [line.removeprefix("# text = ") for line in lines if line.startswith("# text = ")][:48]
    (folder / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    bert_tf("predict", model=RELEASED, input_file=folder / "in.jsonl", output_file=folder / "out.jsonl")
    ours = [json.loads(line) for line in (folder / "out.jsonl").read_text("utf-8").splitlines()]
    theirs = peer("tagging.tag_texts", model=RELEASED, texts=texts)
    if differing := [text for text, one, other in zip(texts, ours, theirs, strict=True) if one != other]:
        raise SystemExit(f"transformers tags these differently: {differing}")
    words, entities = (sum(len(row[name]) for row in ours) for name in ("words", "entities"))
    return f"{RELEASED}: transformers' {words} tags and {entities} entities, with offsets, in {len(texts)} sentences"


if __name__ == "__main__":
    run_parts(__doc__, {"wnut": wnut, "features": features, "released": released})
