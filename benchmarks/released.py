"""Compares released models, too large for the tests, with transformers: the largest difference on real text."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import bert_tf
from benchmarks import common
from benchmarks.common import DATA, TINY, peer

ENCODERS = (TINY, "google-bert/bert-base-uncased", "google-bert/bert-base-chinese")
RELATIVES = ("FacebookAI/roberta-base", "albert/albert-base-v2")
ENGLISH, CHINESE = DATA / "squad/dev-v1.1.json", DATA / "chinese/cmrc2018_dev.json"
READER = "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad"


def paragraphs(path: Path) -> list[dict[str, Any]]:
    return [p for article in json.loads(path.read_text("utf-8"))["data"] for p in article["paragraphs"]]


def batch(name: str, path: Path) -> dict[str, np.ndarray]:
    """Three questions with more and more of their passages, padded."""
    tokenizer = bert_tf.Tokenizer.from_pretrained(name)
    pairs = [
        (p["qas"][0]["question"], p["context"][:size]) for p, size in zip(paragraphs(path), (20, 90, 200), strict=False)
    ]
    encodings = [tokenizer.encode(*pair) for pair in pairs]
    width = max(len(encoding.ids) for encoding in encodings)
    rows = [{"input_ids": e.ids, "segment_ids": e.segment_ids, "input_mask": [1] * len(e.ids)} for e in encodings]
    return {key: np.array([row[key] + [0] * (width - len(row[key])) for row in rows], np.int32) for key in rows[0]}


def transformers(name: str, architecture: str, inputs: dict[str, np.ndarray]) -> dict[str, Any]:
    return peer("forward", model=name, architecture=architecture, inputs={k: v.tolist() for k, v in inputs.items()})


def report(what: str, ours: Any, theirs: Any, inputs: dict[str, np.ndarray]) -> None:
    print(f"{what}: {np.abs(np.array(ours) - theirs)[inputs['input_mask'] == 1].max():.1e}", flush=True)


def compare_states(name: str) -> None:
    inputs = batch(name, CHINESE if "chinese" in name else ENGLISH)
    ours = bert_tf.BertEncoder.from_pretrained(name)(inputs)["sequence_output"]
    report(f"{name}, hidden states", ours, transformers(name, "AutoModel", inputs)["last_hidden_state"], inputs)


def compare_ids(name: str) -> None:
    texts = [
        text
        for path in (ENGLISH, CHINESE)
        for p in paragraphs(path)
        for text in (p["context"], p["qas"][0]["question"])
    ]
    tokenizer, theirs = bert_tf.Tokenizer.from_pretrained(name), peer("released.encode", model=name, texts=texts)
    differing = sum(tokenizer.encode(text).ids != own["input_ids"] for text, own in zip(texts, theirs, strict=True))
    print(f"{name}, ids: {differing} of {len(texts):,} English and Chinese texts differ", flush=True)


def try_out(name: str) -> None:
    """Fills a mask, and fine-tunes two blocks for a few steps."""
    guess = bert_tf.load(name).predict(["The capital of France is [MASK]."])[0]["masks"][0][0]
    print(f"{name}, the capital of France: {guess}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        data, run = {f"{split}_file": Path(scratch, f"{split}.tsv") for split in ("train", "dev")}, Path(scratch, "run")
        for path, rows in zip(data.values(), (3200, 200), strict=True):
            path.write_bytes(b"".join((DATA / "glue/SST-2" / path.name).read_bytes().splitlines(True)[: 1 + rows]))
        settings = {"num_layers": 2, "learning_rate": 1e-4, "train_batch_size": 16, "num_train_steps": 200}
        results = common.fine_tuned("classify", run, init_checkpoint=name, **data, **settings)
        print(f"{name}, two blocks on part of SST-2: {results}", flush=True)
        common.bert_tf("predict", model=run, input_file=data["dev_file"], output_file=Path(scratch, "answers.jsonl"))


def main() -> None:
    for name in (*ENCODERS, *RELATIVES):
        compare_states(name)
    for name in RELATIVES:
        compare_ids(name)
        try_out(name)

    inputs, model = batch(READER, ENGLISH), bert_tf.load(READER)._model
    theirs = transformers(READER, "BertForQuestionAnswering", inputs)
    for key, ours in model.network.serve(inputs).items():
        report(f"{READER}, {key}", ours, theirs[key], inputs)

    with tempfile.TemporaryDirectory() as scratch:
        spread = [p | {"qas": p["qas"][:1]} for p in paragraphs(ENGLISH)[::41][:50]]
        Path(scratch, "dev.json").write_text(json.dumps({"data": [{"paragraphs": spread}]}))
        common.bert_tf("squad", init_checkpoint=READER, predict_file=Path(scratch, "dev.json"), output_dir=scratch)
        print(f"{READER}, {len(spread)} dev questions: {common.eval_results(Path(scratch))}")


if __name__ == "__main__":
    main()
