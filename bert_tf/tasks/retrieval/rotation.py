"""Rotates a trained model's vectors onto their principal axes, so that their first dimensions say the most.

A rotation changes no cosine, so unlike a Matryoshka loss it costs the whole vector nothing. It is stored as a linear
Dense module, which sentence-transformers runs too.
"""

import random
from collections.abc import Sequence

import numpy as np

from bert_tf import log
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.evaluator import FittedHead, Trained
from bert_tf.tasks.examples import Row
from bert_tf.tasks.retrieval import prompts
from bert_tf.tasks.retrieval.rows import are_pairs, are_symmetric, groups_of
from bert_tf.text.base import BaseTokenizer

_SAMPLE_TEXTS = 2000  # for BERT-Tiny on SQuAD, 600 do as well as 16,000


def fitted(task: Embedding, rows: Sequence[Row], tokenizer: BaseTokenizer, model: Trained) -> FittedHead | None:
    """Returns a new Dense layer or, if the model ends in a linear one, that layer with the rotation folded in."""
    if task.dimensions or task.similarity == "manhattan":
        log.info("The vectors are not rotated, since that would change this model's similarities.")
        return None
    sample_size = _SAMPLE_TEXTS // 2 if are_pairs(rows) else _SAMPLE_TEXTS
    groups = groups_of(random.Random(0).sample(rows, min(len(rows), sample_size)))
    parts = []
    for place, side in enumerate(prompts.sides(task, are_symmetric(rows))):
        if texts := dict.fromkeys(text for group in groups for text in group[place : place + 1]):
            examples = side.featurize([{"text": text} for text in texts], tokenizer)
            parts.append(model.run_as(task, examples)["embedding"])
    count, size = (vectors := np.concatenate(parts).astype(float)).shape
    if count < size:
        log.info(f"The vectors are not rotated, since {count:,} texts are too few to order {size:,} dimensions.")
        return None
    axes = np.linalg.eigh(vectors.T @ vectors)[1][:, ::-1]
    axes *= np.sign(axes[np.abs(axes).argmax(0), np.arange(size)])  # an axis has no sign of its own
    log.info(f"Rotated the vectors onto the principal axes of {count:,} training texts, so that they can be cut short.")

    sizes, activations = task.dense_sizes, task.dense_activations
    if activations[-1:] == ("identity",):
        kernel, bias = (model.weights()[f"dense.{len(sizes) - 1}.{name}"] for name in ("kernel", "bias"))
    else:
        sizes, activations, kernel, bias = (*sizes, size), (*activations, "identity"), np.eye(size), np.zeros(size)
    layer = {"kernel": kernel @ axes, "bias": bias @ axes}
    return FittedHead(
        {"dense_sizes": sizes, "dense_activations": activations, "is_rotated": True},
        {f"dense.{len(sizes) - 1}.{name}": values.astype(np.float32) for name, values in layer.items()},
    )
