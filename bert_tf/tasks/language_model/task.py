"""Causal language modeling: GPT predicts each token from those before it, and ELMo also from those after it."""

from collections.abc import Sequence

from bert_tf import InputError
from bert_tf.checkpoints.standard_heads import StandardHead
from bert_tf.tasks.base import RowFormat, Task
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.text.base import BaseTokenizer


class LanguageModel(Task):
    name = "language_model"
    network_class = "bert_tf.tasks.language_model.network:LanguageModelNetwork"
    standard_head = StandardHead("LMHeadModel")
    row_format = RowFormat(can_predict=False)

    both_ways: bool = False  # for a recurrent model, whose states have a half for each direction

    def metrics(self, losses: dict[str, float], predictions: Arrays) -> dict[str, float]:
        return {"loss": sum(losses.values())} | {f"{name}_loss": loss for name, loss in losses.items()}

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        raise InputError("A language model has no answers to give. Fine-tune it first, or take its vectors.")

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        raise NotImplementedError
