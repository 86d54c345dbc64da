"""What ELECTRA's discriminator was pretrained for: to tell which of a text's tokens were replaced. It only predicts."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from bert_tf.tasks.base import Settings, Task
from bert_tf.tasks.examples import Arrays, Examples, Row, encode_texts, with_cuts_marked
from bert_tf.tasks.metrics import sigmoid
from bert_tf.text.base import BaseTokenizer


class ReplacedTokens(Task):
    name = "replaced_tokens"
    network_class = "bert_tf.tasks.replaced_tokens.network:ReplacedTokensNetwork"
    head_kind = "Discriminator"

    @classmethod
    def recognize(cls, stored: Settings, weights: Arrays, max_length: int) -> Self | None:
        return cls(max_seq_length=max_length) if "discriminator.logit.bias" in weights else None

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        return encode_texts(rows, tokenizer, self.max_seq_length, False, first_number)

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        return {"scores": sigmoid(outputs["logits"])}

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        def answer(ids: np.ndarray, scores: np.ndarray) -> Row:
            own = zip(ids[1:-1].tolist(), scores[1 : len(ids) - 1].tolist(), strict=True)  # less [CLS] and [SEP]
            return {"tokens": [{"token": tokenizer.readable(index), "replaced": score} for index, score in own]}

        return with_cuts_marked(
            list(map(answer, examples.split("input_ids"), predictions["scores"])), examples.metadata
        )
