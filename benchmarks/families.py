"""Holds a released model of each family to transformers: ids, offsets, hidden states, logits and vectors.

The tests do the same at toy size. Each figure is the largest difference.
"""

import functools
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from scipy.special import softmax

import bert_tf
from benchmarks.common import peer, run_parts
from benchmarks.released import CHINESE, ENGLISH, paragraphs
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute.devices import for_serving
from bert_tf.export.checking import padded
from bert_tf.runtime.model import Model

MODELS = {  # with the class of transformers that has its head
    "distilbert-sst-2": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "ForSequenceClassification"),
    "distilbert-squad": ("distilbert/distilbert-base-cased-distilled-squad", "ForQuestionAnswering"),
    "roberta": ("FacebookAI/roberta-base", "ForMaskedLM"),
    "albert": ("albert/albert-base-v2", "ForMaskedLM"),
    "xlm-roberta": ("FacebookAI/xlm-roberta-base", "ForMaskedLM"),
    "multilingual-minilm": ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", ""),
    "mpnet": ("sentence-transformers/all-mpnet-base-v2", ""),
    "modernbert": ("answerdotai/ModernBERT-base", "ForMaskedLM"),
}
ODD = [
    "",
    "  two  spaces,\ta tab\r\nand      six ",
    "Café naïve Å ﬁlm ½ ① Ｆｕｌｌ ``quoted''",
    "👩‍👩‍👧 😀! a\u200bb\u00a0c\u00add",
    "مرحبا بالعالم नमस्ते दुनिया สวัสดี 안녕하세요 こんにちは",
    "https://example.org/a_b?c=1&d=2 x²+y² $5.00 don't",
]


def _texts() -> list[str]:
    passages = (own for path in (ENGLISH, CHINESE) for own in paragraphs(path))
    return [*ODD, *(text for own in passages for text in (own["context"], own["qas"][0]["question"]))]


def _tokens(name: str) -> str:
    texts, tokenizer = _texts(), bert_tf.Tokenizer.from_pretrained(name)
    pairs = list(zip(map(tokenizer.encode, texts), peer("released.encode", model=name, texts=texts), strict=True))
    ids = sum(ours.ids != theirs["input_ids"] for ours, theirs in pairs)
    offsets = sum(list(map(list, ours.offsets)) != theirs["offset_mapping"] for ours, theirs in pairs)
    return f"of {len(texts):,} texts, {ids} differ in ids and {offsets} in offsets"


def _gap(ours: Any, theirs: Any) -> str:
    return f"{np.abs(np.array(ours) - theirs).max():.1e}"


def _numbers(name: str, head: str, rows: list[np.ndarray], folder: Path) -> list[str]:
    """transformers runs each row alone."""
    model, ids = Model.trained(resolve(name), for_serving()), [row.tolist() for row in rows]
    peer("released.write_outputs", model=name, head=head, rows=ids, path=str(folder / "theirs.npz"))
    theirs, inputs = np.load(folder / "theirs.npz"), padded(rows, [row * 0 for row in rows])
    real = inputs["input_mask"] == 1
    owners, positions = (own.astype(np.int32) for own in real.nonzero())
    packed = {
        "input_ids": inputs["input_ids"][real],
        "position_ids": positions,
        "attention_mask": owners[:, None] == owners,
    }
    states = model.network.encoder(inputs)["sequence_output"].numpy()[real]
    in_one_row = model.network.encoder({key: own[None] for key, own in packed.items()})["sequence_output"][0]
    figures = [f"states {_gap(states, theirs['states'])} padded and {_gap(in_one_row, theirs['states'])} packed"]
    for key, ours in model.network.serve(inputs).items() if head else ():
        if key in theirs:
            figures.append(f"{key} {_gap(ours.numpy()[real] if ours.shape[:2] == real.shape else ours, theirs[key])}")
    return [*figures, f"transformers' own states in float64 {_gap(theirs['states'], theirs['exact_states'])}"]


def compare(name: str, head: str, folder: Path) -> str:
    tokenizer, english, chinese = bert_tf.Tokenizer.from_pretrained(name), paragraphs(ENGLISH), paragraphs(CHINESE)
    texts = [english[0]["context"], chinese[0]["context"][:90], english[0]["qas"][0]["question"], ODD[2]]
    figures = [_tokens(name), *_numbers(name, head, [np.array(tokenizer.encode(text).ids) for text in texts], folder)]
    if not head:
        texts += [*ODD, chinese[1]["context"] * 2]
        theirs = peer("features.sentence_vectors", model=name, texts=texts)
        figures.append(f"vectors {_gap(bert_tf.load(name).embed(texts), theirs)}")
    if head == "ForSequenceClassification":
        logits = peer("released.each_alone", model=name, architecture=f"AutoModel{head}", rows=[[own] for own in texts])
        scores = [list(answer["scores"].values()) for answer in bert_tf.load(name).predict(texts)]
        figures.append(f"predict's probabilities {_gap(scores, softmax(logits, 1))}")
    return "; ".join(figures)


def long_text(folder: Path) -> str:
    name, head = MODELS["modernbert"]
    ids = (
        bert_tf.Tokenizer.from_pretrained(name).encode(" ".join(own["context"] for own in paragraphs(ENGLISH)[:30])).ids
    )
    return "; ".join(_numbers(name, head, [np.array([*ids[:1999], ids[-1]])], folder))


def random_deberta(folder: Path) -> str:
    """deberta-v3-xsmall's shape with random weights, and XLM-RoBERTa's SentencePiece file as its spm.model."""
    name, head = str(folder / "model"), "ForSequenceClassification"
    peer("deberta.random_xsmall", folder=name, vocab_size=250_100)
    shutil.copy(hf_hub_download(MODELS["xlm-roberta"][0], "sentencepiece.bpe.model"), folder / "model/spm.model")
    text = " ".join(own["context"] for own in paragraphs(ENGLISH)[:9])
    (row,) = bert_tf.Tokenizer.from_pretrained(name).encode_batch([text])["input_ids"]
    return f"{compare(name, head, folder)}; for {len(row)} tokens, {'; '.join(_numbers(name, head, [row], folder))}"


if __name__ == "__main__":
    run_parts(
        __doc__,
        {part: functools.partial(compare, *own) for part, own in MODELS.items()}
        | {"modernbert-2000": long_text, "deberta-random": random_deberta},
    )
