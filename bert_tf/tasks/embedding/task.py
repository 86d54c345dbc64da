"""The bare encoder, with no head: a vector for each text."""

from collections.abc import Sequence
from typing import Self

from bert_tf import InputError
from bert_tf.modeling.config import BertConfig, Layer
from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Arrays, Examples, Row, encode_texts
from bert_tf.text.base import BaseTokenizer

POOLINGS = ("mean", "cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")  # sentence-transformers' names


class Embedding(Task):
    name = "embedding"
    network_class = "bert_tf.tasks.embedding.network:EmbeddingNetwork"
    head_kind = "Model"

    pooling: str = "mean"  # of the last block's states, [CLS] and [SEP] included; "cls+mean" concatenates two
    normalize: bool = False  # to length 1
    lower_case: bool = False  # before the tokenizer, whatever its own casing
    unsupported: str = ""  # what the model's maker adds to its pooling that we cannot run
    has_pooler: bool = False
    layers: tuple[Layer, ...] = ()  # to read side by side, in place of the last block

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(str(self.pooling).split("+")) <= set(POOLINGS):
            raise InputError(f"pooling is {self.pooling!r}. It must be one of {', '.join(POOLINGS)}.")

    def with_pooling(self, pooling: str | None) -> Self:
        """With None, the model's own, which must then be one that we run rightly."""
        if pooling is None and self.unsupported:
            raise InputError(
                f"This model's vectors need {self.unsupported}, which bert-tf cannot run. Use sentence-transformers, "
                "or name a pooling to get other vectors, from the encoder alone."
            )
        return self if pooling is None else self.replace(pooling=pooling, unsupported="")

    def size(self, config: BertConfig) -> int:
        if config.is_causal and "cls" in self.pooling.split("+"):
            raise InputError("In a left-to-right model, [CLS] has seen nothing of the text. Pool by lasttoken or mean.")
        return config.hidden_size * len(self.pooling.split("+")) * max(1, len(self.layers))

    @property
    def uses_pooler(self) -> bool:
        return self.has_pooler

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        if self.lower_case:
            rows = [{name: v.lower() if isinstance(v, str) else v for name, v in row.items()} for row in rows]
        return encode_texts(rows, tokenizer, self.max_seq_length, None, first_number)

    def decode(self, examples: Examples, readout: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        raise InputError(
            "This model has no trained head that bert-tf can predict with. Fine-tune it first, "
            "or take its vectors with `embed` or `bert-tf features`."
        )


class TokenStates(Embedding):
    """Gives the states of `layers` as they are, for each token. It is never stored."""

    network_class = "bert_tf.tasks.embedding.network:TokenStatesNetwork"


def embedding_of(task: Task) -> Embedding:
    """How a model that was trained for this task makes a text's vector."""
    return task if isinstance(task, Embedding) else Embedding(max_seq_length=task.max_seq_length)
