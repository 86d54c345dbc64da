"""Replaced token detection, which ELECTRA's discriminator was pretrained for. bert-tf runs it, but cannot train it."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.standard_heads import StandardHead
from bert_tf.tasks.base import Task, external_length, has_external_weight
from bert_tf.tasks.examples import Arrays, Examples, Row, encode_texts, with_cuts_marked
from bert_tf.tasks.metrics import sigmoid
from bert_tf.text.base import BaseTokenizer


class ReplacedTokens(Task):
    name = "replaced_tokens"
    network_class = "bert_tf.tasks.replaced_tokens.network:ReplacedTokensNetwork"
    standard_head = StandardHead("Discriminator")

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self | None:
        if has_external_weight(checkpoint, "discriminator.logit.bias"):
            return cls(max_seq_length=external_length(checkpoint))
        return super().from_checkpoint(checkpoint)

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        return encode_texts(rows, tokenizer, self.max_seq_length, False, first_number)

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        return {"scores": sigmoid(outputs["logits"])}

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        def answer(ids: np.ndarray, scores: np.ndarray) -> Row:
            pairs = zip(ids[1:-1].tolist(), scores[1 : len(ids) - 1].tolist(), strict=True)  # without [CLS] and [SEP]
            return {"tokens": [{"token": tokenizer.readable(index), "replaced": score} for index, score in pairs]}

        answers = list(map(answer, examples.split("input_ids"), predictions["scores"]))
        return with_cuts_marked(answers, examples.metadata)
