"""The bare encoder, with no head: a vector for each text."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from keras import ops

from bert_tf.errors import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import Network
from bert_tf.modeling.layers import Part, Seed, Tensor, gather_positions
from bert_tf.tasks.base import Task
from bert_tf.tasks.batch import Arrays, Tensors, encoder_inputs, mean_states
from bert_tf.tasks.classification.whole_text import encode_texts
from bert_tf.tasks.examples import Examples, Row
from bert_tf.text.base import BaseTokenizer

POOLINGS = ("mean", "cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")  # sentence-transformers' names


@dataclasses.dataclass(frozen=True, kw_only=True)
class Embedding(Task):
    name = "embedding"
    pooling: str = "mean"  # of the last block's states, [CLS] and [SEP] included; "cls+mean" concatenates two
    normalize: bool = False  # to length 1
    lower_case: bool = False  # before the tokenizer, whatever its own casing
    unsupported: str = ""  # what the model's maker adds to its pooling that we cannot run
    has_pooler: bool = False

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
        return self if pooling is None else dataclasses.replace(self, pooling=pooling, unsupported="")

    def size(self, config: BertConfig) -> int:
        if config.context == "left_to_right" and "cls" in self.pooling.split("+"):
            raise InputError("In a left-to-right model, [CLS] has seen nothing of the text. Pool by lasttoken or mean.")
        return config.hidden_size * len(self.pooling.split("+"))

    @property
    def uses_pooler(self) -> bool:
        return self.has_pooler

    def heads(self, config: BertConfig, dtype: str | None) -> dict[str, Part]:
        return {}

    def forward(self, network: Network, batch: Tensors, seed: Seed = None) -> Tensors:
        inputs = encoder_inputs(batch, batch["starts"] if self.pooling == "cls" else None)
        states = ops.cast(network.encoder(inputs, seed=seed)["sequence_output"], "float32")
        return {"embedding": self._scaled(states) if self.pooling == "cls" else self.pool(batch, states)}

    def pool(self, batch: Tensors, states: Tensor) -> Tensor:
        """[R, T, D] -> [R, S, size]."""
        return self._scaled(ops.concatenate([_pool(mode, batch, states) for mode in self.pooling.split("+")], -1))

    def _scaled(self, vectors: Tensor) -> Tensor:
        if not self.normalize:
            return vectors
        return vectors / ops.maximum(ops.sqrt(ops.sum(ops.square(vectors), -1, keepdims=True)), 1e-12)

    def serve(self, network: Network, inputs: Tensors) -> Tensors:
        return network.encoder(inputs)

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        if self.lower_case:
            rows = [{name: v.lower() if isinstance(v, str) else v for name, v in row.items()} for row in rows]
        return encode_texts(rows, tokenizer, self.max_seq_length, pairs=None)

    def decode(self, examples: Examples, readout: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        raise InputError(
            "This model has no trained head that bert-tf can predict with. Fine-tune it first, "
            "or take its vectors with `embed` or `bert-tf features`."
        )


def embedding_of(task: Task) -> Embedding:
    """How a model that was trained for this task makes a text's vector."""
    return task if isinstance(task, Embedding) else Embedding(max_seq_length=task.max_seq_length)


def _pool(mode: str, batch: Tensors, states: Tensor) -> Tensor:
    lengths = ops.expand_dims(ops.cast(batch["lengths"], "float32"), 2)  # [R, S, 1]
    match mode:
        case "cls":
            return gather_positions(states, batch["starts"])
        case "lasttoken":
            return gather_positions(states, ops.maximum(batch["starts"] + batch["lengths"] - 1, 0))
        case "max":
            return _max_states(batch, states)
        case "mean_sqrt_len_tokens":
            return mean_states(batch, states) * ops.sqrt(lengths)
        case "weightedmean":  # by 1, 2, 3..., whose mean is (length + 1) / 2
            places = batch["position_ids"] + 1 if "position_ids" in batch else ops.cumsum(batch["input_mask"], 1)
            return mean_states(batch, states * ops.expand_dims(ops.cast(places, "float32"), 2)) * 2 / (lengths + 1)
    return mean_states(batch, states)


def _max_states(batch: Tensors, states: Tensor) -> Tensor:
    """By segments, since a mask would need [R, S, T, D]."""
    rows, size = ops.shape(states)[0], states.shape[2]
    groups = ops.shape(batch["starts"])[1] + 1  # in each row: the padding, then the slots
    owners = batch.get("slots", batch["input_mask"]) + groups * ops.expand_dims(ops.arange(rows, dtype="int32"), 1)
    largest = ops.segment_max(ops.reshape(states, (-1, size)), ops.reshape(owners, (-1,)), rows * groups)
    return ops.reshape(largest, (rows, groups, size))[:, 1:]
