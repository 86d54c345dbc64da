"""The loss of a unigram model, which guesses each masked token by how common it is. Pretraining has to beat it."""

from collections.abc import Iterable

import numpy as np

from bert_tf.modeling.layers import Tensors

# A tenth of the masked tokens are left unchanged, so a model that ignores context can reach this fraction of the loss.
CONTEXT_FREE_RATIO = 0.87


class WordFrequency:
    def __init__(self, texts: np.ndarray, vocab_size: int) -> None:
        """Counts the token ids [N, L] of some records, which have -1 for padding."""
        sep_id, ids = texts[0, (texts[0] >= 0).sum() - 1], texts[:, 1:]  # [CLS] and [SEP] are never masked
        counts = np.bincount(ids[(ids >= 0) & (ids != sep_id)], minlength=vocab_size) + 1
        self.log_probs = np.log(counts / counts.sum())

    def loss(self, batches: Iterable[Tensors]) -> float:
        targets = [np.array(batch["masked_lm_ids"])[np.array(batch["masked_lm_weights"]) > 0] for batch in batches]
        return float(-self.log_probs[np.concatenate(targets)].mean())
