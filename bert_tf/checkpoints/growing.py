"""Adds words to a trained model. Old ids and their rows stay as they are."""

import dataclasses

import numpy as np

from bert_tf import log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.text.tokenizer import require_wordpiece
from bert_tf.text.vocabulary import CONTINUATION


def with_words(checkpoint: Checkpoint, words: list[str]) -> Checkpoint:
    """Adds the words. Each starts as the mean of its old subwords, in the embeddings and the output bias."""
    config, old = checkpoint.require_config(), require_wordpiece(checkpoint.require_tokenizer(), "Adding words")
    known, rows = len(old.vocabulary), config.vocab_size  # a table may have spare rows
    pieces = [ids or [old.unk_id] for ids in old.batch_ids(word.removeprefix(CONTINUATION) for word in words)]

    def grow(table: np.ndarray) -> np.ndarray:
        table = table.astype(np.float32)
        return np.concatenate([table[:known], [table[ids].mean(0) for ids in pieces], table[known + len(words) :]])

    def read_weights() -> Weights:
        by_word = ("encoder.embeddings.words", "masked_lm.bias", "span_boundary.scorer.bias")
        return {name: grow(value) if name in by_word else value for name, value in checkpoint.weights.items()}

    log.info(f"Adding {len(words):,} words to the {known:,} of {checkpoint.name}.")
    return dataclasses.replace(
        checkpoint,
        config=dataclasses.replace(config, vocab_size=max(rows, known + len(words))),
        tokenizer=old.with_vocabulary(old.vocabulary + words),
        read_weights=read_weights,
    )
