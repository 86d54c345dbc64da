"""ELMo's encoder (Peters et al. 2018), over word pieces: two LSTM language models that share one word table."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Pooler
from bert_tf.modeling.layers import Part, Seed, Tensor, dropout, fork, gather_positions
from bert_tf.modeling.recurrent import LSTM


class RecurrentEncoder(keras.Model):
    """Has `Encoder`'s inputs and outputs. A state's first half has read the tokens to its left, and its second half
    those to its right. No layer mixes the directions, or each would see what it has to predict.
    """

    def __init__(self, config: BertConfig, *, pooler: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config, dtype = config, self.dtype_policy.name
        self.embeddings = Words(config)
        self.blocks = [Directions(config, dtype) for _ in range(config.num_hidden_layers)]
        self.pooler: Any = Pooler(config, dtype) if pooler else None
        self.built = True

    def call(self, inputs: Mapping[str, Tensor], all_layers: bool = False, seed: Seed = None) -> dict[str, Any]:
        owners = inputs["input_mask"]
        if "position_ids" in inputs:  # in a packed row, each example starts at position 0
            owners = owners * ops.cumsum(ops.cast(ops.equal(inputs["position_ids"], 0), owners.dtype), 1)
        words = ops.cast(self.embeddings(inputs["input_ids"]), self.compute_dtype)
        states = [ops.concatenate([words, words], 2)]  # [B, T, H]
        for block, block_seed in zip(self.blocks, fork(seed, len(self.blocks)), strict=True):
            states.append(states[-1] + block(dropout(states[-1], self.config.hidden_dropout_prob, block_seed), owners))

        x = gather_positions(states[-1], inputs["output_positions"]) if "output_positions" in inputs else states[-1]
        outputs = {"sequence_output": x} | ({"pooled_output": self.pooler(x[:, 0])} if self.pooler else {})
        return outputs | ({"embedding_output": states[0], "layer_outputs": states[1:]} if all_layers else {})


class Words(Part):
    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, "float32")
        self.words = self.matrix(config.vocab_size, config.word_size, autocast=False, name="words")

    def call(self, input_ids: Tensor) -> Tensor:
        # The table's values are small, as a tied softmax needs, but an LSTM wants inputs of about 1.
        words = ops.take(self.words, ops.cast(input_ids, "int32"), axis=0) / self.config.initializer_range
        return ops.cast(words, self.compute_dtype)


class Directions(Part):
    def __init__(self, config: BertConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype)
        size = config.word_size
        self.rightward, self.leftward = (LSTM(config, size, size, backward, dtype) for backward in (False, True))

    def call(self, x: Tensor, owners: Tensor) -> Tensor:
        first, second = ops.split(x, 2, axis=2)
        return ops.concatenate([self.rightward(first, owners), self.leftward(second, owners)], 2)
