"""Builds the parts that a config's `embedding_size`, `share_blocks` and `context` ask for."""

import dataclasses

from bert_tf import InputError
from bert_tf.modeling import albert, gpt
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.elmo import RecurrentEncoder
from bert_tf.modeling.encoder import Architecture, Encoder


def architecture(config: BertConfig) -> Architecture:
    if config.is_recurrent:
        raise InputError("This config is ELMo's, which has no attention. Use `bert_tf.load` for such a model.")
    parts = Architecture()
    if config.embedding_size:
        parts = dataclasses.replace(parts, embeddings=albert.FactorizedEmbeddings)
    if config.share_blocks:
        parts = dataclasses.replace(parts, blocks=albert.shared_blocks)
    if config.is_causal:
        parts = dataclasses.replace(parts, attention_bias=gpt.causal_attention_bias, cls_sees_text=False)
    return parts


def new_encoder(config: BertConfig, pooler: bool, dtype: str, recompute: bool) -> Encoder | RecurrentEncoder:
    if config.is_recurrent:
        return RecurrentEncoder(config, pooler=pooler, dtype=dtype)
    return Encoder(config, pooler=pooler, recompute=recompute, dtype=dtype)
