"""Compares released BERTs, too large for the tests, with transformers: the largest difference on real text."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import bert_tf
from benchmarks import common
from benchmarks.common import DATA, TINY, peer
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute.devices import for_serving
from bert_tf.runtime.model import Model

ENCODERS = (TINY, "google-bert/bert-base-uncased", "google-bert/bert-base-chinese")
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


def main() -> None:
    for name in ENCODERS:
        compare_states(name)

    inputs, model = batch(READER, ENGLISH), Model.trained(resolve(READER), for_serving())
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
