"""BERT's two pretraining objectives: guess the masked tokens, and tell whether the second text follows the first."""

import itertools
import re
from collections.abc import Sequence
from typing import Self

import numpy as np

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.standard_heads import StandardHead
from bert_tf.checkpoints.weight_names import POOLER
from bert_tf.tasks.base import RowFormat, external_length, has_external_weight
from bert_tf.tasks.embedding.task import KeepsVectors
from bert_tf.tasks.examples import Arrays, Examples, Row, text_field
from bert_tf.tasks.metrics import softmax
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.vocabulary import MASK

GUESSES_PER_MASK = 5
_MASKS = (MASK, "<mask>")  # any model takes the first; only a model that spells it so takes the second


def _count_masks(row: Row) -> int:
    return max(1, sum(map(str(row.get("text")).count, _MASKS)))


class Pretraining(KeepsVectors):
    name = "pretraining"
    network_class = "bert_tf.tasks.pretraining.network:PretrainingNetwork"
    row_format = RowFormat(example={"text": f"The capital of France is {MASK}."}, count_sequences=_count_masks)

    next_sentence: bool = True  # ALBERT has the same head tell the order of two texts
    span_boundary: bool = False  # SpanBERT: also guess each masked token from the two ends of its span

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self | None:
        if not has_external_weight(checkpoint, "masked_lm.bias"):
            return super().from_checkpoint(checkpoint)
        next_sentence = {"next_sentence.bias", POOLER} <= checkpoint.weights.keys()
        return cls(max_seq_length=external_length(checkpoint), next_sentence=next_sentence)

    @property
    def standard_head(self) -> StandardHead:
        return StandardHead("ForPreTraining" if self.next_sentence else "ForMaskedLM")

    def metrics(self, losses: dict[str, float], predictions: Arrays) -> dict[str, float]:
        """Returns the losses and accuracies, under the original's names."""
        metrics = {"loss": sum(losses.values())}
        for name, loss in losses.items():
            accuracy = predictions[f"{name}_right"].sum(dtype=float) / predictions[f"{name}_weights"].sum(dtype=float)
            metrics |= {f"{name}_loss": loss, f"{name}_accuracy": float(accuracy)}
        return metrics

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        """Returns an example for each [MASK], so that in a long text every mask has the tokens around it."""
        room = self.max_seq_length - 2
        spellings = [mask for mask in _MASKS if mask in (MASK, tokenizer.special.get("mask_token"))]
        texts, positions, metadata = [], [], []
        for number, row in enumerate(rows, first_number):
            text = text_field(row, "text", number)
            *before, last = re.split("|".join(map(re.escape, spellings)), text)
            ids, *rest = tokenizer.batch_ids([*map(str.rstrip, before), last])  # a hidden word has its space in it
            if not rest and text.strip():
                wanted = " or ".join(spellings)
                raise InputError(f"This model fills masks, but there is no {wanted} in {text[:60]!r}. Put one in.")
            masks = []
            for part in rest:
                masks.append(len(ids))
                ids += [tokenizer.mask_id, *part]
            for mask in masks or [-1]:  # a blank line still needs an example, to get its row of output
                first = max(0, min(mask - room // 2, len(ids) - room))
                texts.append([ids[first : first + room]])
                positions.append([1 + mask - first])
                metadata.append((number, len(masks), len(ids) > room))
        return Examples.from_ids(tokenizer, texts, {"masked_lm_positions": np.array(positions, np.int32)}, metadata)

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        positions = examples.fields["masked_lm_positions"][:, 0]
        probabilities = softmax(outputs["logits"][np.arange(len(examples)), positions])
        ids = np.argsort(-probabilities, axis=1, kind="stable")[:, :GUESSES_PER_MASK]
        return {"scores": np.take_along_axis(probabilities, ids, 1), "ids": ids}

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        def token(index: int) -> str:  # the word table may have spare rows
            return tokenizer.readable(index) if index < len(tokenizer.vocabulary) else f"[{index}]"

        guesses = (
            [{"token": token(i), "score": score} for i, score in zip(ids, scores, strict=True)]
            for ids, scores in zip(predictions["ids"].tolist(), predictions["scores"].tolist(), strict=True)
        )
        return [
            {"masks": [next(guesses) for _ in group][:count], **({"truncated": True} if truncated else {})}
            for (_, count, truncated), group in itertools.groupby(examples.metadata)
        ]
