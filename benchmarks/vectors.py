"""Compares vectors with sentence-transformers', and BERTScore with the bert-score package's and with human scores.

Prints the tables of docs/measurements/accuracy.md.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator

import numpy as np

import bert_tf
from benchmarks.common import DATA, TINY, peer

MINILM, BASE = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
MODES = ["max", "cls", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def translations() -> tuple[list[str], list[str], list[float]]:
    """References, candidates and human scores."""
    rows = [line.split("\t") for line in (DATA / "mt-metrics/wmt17-de-en.tsv").read_text("utf-8").splitlines()[1:]]
    return [row[0] for row in rows], [row[1] for row in rows], [float(row[2]) for row in rows]


def embeddings() -> Iterator[str]:
    sentences = translations()[0]
    texts = [*sentences[:60], " ".join(sentences[:20]), "", "Café NAÏVE!", "南京的秋天很好。"]

    def row(name: str, ours: str, theirs: str) -> str:
        expected = peer("features.sentence_vectors", model=theirs, texts=texts)
        return f"| {name} | {np.abs(bert_tf.load(ours).embed(texts) - expected).max():.1e} |"

    yield f"| Model | Largest difference on {len(texts)} texts |\n|---|---|"
    yield row("all-MiniLM-L6-v2", MINILM, MINILM)
    with tempfile.TemporaryDirectory() as scratch:
        made, saved = f"{scratch}/made", f"{scratch}/saved"
        bert_tf.load(MINILM).save(saved)
        yield row("The same, after `save`, opened by sentence-transformers", MINILM, saved)
        peer("features.write_sentence_model", model=TINY, folder=made, modes=MODES, max_seq_length=24)
        yield row("BERT-Tiny with all six poolings, written by sentence-transformers", made, made)
        bert_tf.load(made).save(saved)
        yield row("The same, after `save`, opened by sentence-transformers", made, saved)


def bert_score(name: str, num_layers: int, compared: int) -> Iterator[str]:
    """With our default layer, and the package's."""
    model, (references, candidates, human) = bert_tf.load(name), translations()

    def ours(groups: list[list[str]], idf: bool) -> np.ndarray:
        rows = model.score(candidates[: len(groups)], groups, idf=idf)
        return np.array([[row["precision"], row["recall"], row["f1"]] for row in rows])

    single = [[text] for text in references]
    # The set has one reference a row, so the others are the candidate's first half and an unrelated sentence.
    several = [[candidates[i][: len(candidates[i]) // 2], references[i], references[i - 1]] for i in range(compared)]
    plain = ours(single, idf=False)
    found = peer("correlations", one=plain[:, 2].tolist(), other=human)
    yield f"{name}, F and {len(human)} human scores: Pearson {found['pearson']:.3f}, Spearman {found['spearman']:.3f}"
    yield f"| References | idf | Largest difference on {compared} rows |\n|---|---|---|"
    for groups, idf in ((single[:compared], False), (single[:compared], True), (several, False), (several, True)):
        texts = {"candidates": candidates[:compared], "references": groups}
        expected = peer("features.bert_score", model=name, num_layers=num_layers, idf=idf, **texts)
        yield f"| {len(groups[0])} | {idf} | {np.abs(ours(groups, idf) - expected).max():.1e} |"


PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "embeddings": embeddings,
    "tiny": lambda: bert_score(TINY, num_layers=1, compared=560),
    "base": lambda: bert_score(BASE, num_layers=9, compared=24),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    for part in parser.parse_args().only:
        for line in PARTS[part]():
            print(line, flush=True)


if __name__ == "__main__":
    main()
