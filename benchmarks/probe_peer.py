"""The quickest way to a classifier elsewhere: embed the rows in sentence-transformers, and fit logistic regression.

It runs in the peers' environment, as `probe_peer.py MODEL TRAIN [TEST]`, and prints its accuracy if given a test file.
"""

import csv
import sys

from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression


def main(name: str, *paths: str) -> None:
    model, sets = SentenceTransformer(name, device="cpu"), []
    for path in paths:
        with open(path, encoding="utf-8", newline="") as file:
            texts, labels = zip(*((row["text"], row["category"]) for row in csv.DictReader(file)), strict=True)
        sets.append((model.encode(list(texts), batch_size=64), labels))
    classifier = LogisticRegression(C=30, max_iter=1000).fit(*sets[0])  # the penalty of bert-tf's own probe
    if len(sets) > 1:
        print(classifier.score(*sets[1]))


if __name__ == "__main__":
    main(*sys.argv[1:])
