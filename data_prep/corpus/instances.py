"""Lays spans out as BERT's inputs and masks them, a batch at a time.

Dimensions: N examples, L = max_seq_length, P = max_predictions_per_seq.
"""

import numpy as np

from bert_tf.data.records.settings import RecordSettings
from bert_tf.text.base import BaseTokenizer
from data_prep.corpus.segments import Spans


class InstanceBuilder:
    def __init__(self, tokenizer: BaseTokenizer, settings: RecordSettings) -> None:
        self._tokenizer, self._settings = tokenizer, settings

    def build(
        self, ids: np.ndarray, continues_word: np.ndarray, spans: list[Spans], rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Returns the features of `[CLS] A [SEP] B [SEP]`, or of `[CLS] A [SEP]` where B is empty.

        `continues_word` says, for each of the `ids`, whether it is masked together with the one before it.
        """
        a_start, a_stop, b_start, b_stop, is_random = np.array(spans, np.int32).T[:, :, None]  # each [N, 1]
        first_sep = 1 + a_stop - a_start
        last_sep = np.where(b_stop > b_start, first_sep + 1 + b_stop - b_start, first_sep)

        position = np.arange(self._settings.max_seq_length, dtype=np.int32)  # [L]
        is_real, after_a = position <= last_sep, position > first_sep  # [N, L]
        is_sep = (position == first_sep) | (position == last_sep)
        source = position + np.where(after_a, b_start - first_sep - 1, a_start - 1)
        input_ids = np.where(is_sep, self._tokenizer.sep_id, ids.take(source, mode="clip") * is_real)
        input_ids[:, 0] = self._tokenizer.cls_id

        is_text = is_real & ~is_sep & (position > 0)
        starts_word = is_text.copy()
        starts_word[:, 1:] &= ~(continues_word.take(source[:, 1:], mode="clip") & is_text[:, :-1])
        chosen = self._choose(starts_word, is_text, last_sep[:, 0] + 1, rng)
        masked_lm = self._corrupt(input_ids, chosen, rng)
        return {
            "input_ids": input_ids,
            "input_mask": is_real,
            "segment_ids": is_real & after_a,
            **masked_lm,
            "next_sentence_labels": is_random,
        }

    def _choose(
        self, starts_word: np.ndarray, is_text: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Returns the positions to mask, [N, L]. It takes words in random order, and skips any over the budget."""
        settings, (n, length) = self._settings, is_text.shape
        budget = np.rint(lengths * settings.masked_lm_prob).clip(1, settings.max_predictions_per_seq).astype(int)

        word = starts_word.cumsum(1) - 1 + length * np.arange(n)[:, None]  # [N, L], numbered through the batch
        pieces = np.bincount(word[is_text], minlength=n * length)  # per word; 0 for an unused number

        taken = np.zeros(n * length, bool)
        for candidate in rng.permuted(np.arange(n * length).reshape(n, length), axis=1).T:  # [N], a word of each row
            taken[candidate] = fits = pieces[candidate] <= budget
            budget -= pieces[candidate] * fits
            if not budget.any():
                break
        return taken[word] & is_text

    def _corrupt(self, input_ids: np.ndarray, chosen: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Masks the chosen tokens in place: 80% become [MASK], 10% a random token, and 10% stay."""
        used = np.arange(self._settings.max_predictions_per_seq) < chosen.sum(1, keepdims=True)  # [N, P]
        positions, labels = np.zeros((2, *used.shape), np.int32)
        originals = input_ids[chosen]
        positions[used], labels[used] = chosen.nonzero()[1], originals

        draw = rng.random(len(originals))
        random_ids = rng.integers(len(self._tokenizer.vocabulary), size=len(originals))
        input_ids[chosen] = np.select([draw < 0.8, draw < 0.9], [self._tokenizer.mask_id, random_ids], originals)
        return {"masked_lm_positions": positions, "masked_lm_ids": labels, "masked_lm_weights": used.astype(np.float32)}
