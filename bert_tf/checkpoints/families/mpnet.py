"""transformers' MPNet, whose positions and heads are RoBERTa's."""

import dataclasses
from typing import TYPE_CHECKING

from bert_tf.checkpoints.families import bert, roberta
from bert_tf.checkpoints.families.family import Fields
from bert_tf.checkpoints.weight_names import NameTable
from bert_tf.modeling.config import RELATIVES_FIELDS, BertConfig

if TYPE_CHECKING:
    from bert_tf.modeling.encoder import Architecture

_ATTENTION = "mpnet.encoder.layer.#.attention."


@dataclasses.dataclass(frozen=True)
class MPNetConfig(BertConfig):
    reads_segments, has_plain_attention = False, False

    def architecture(self) -> "Architecture":
        from bert_tf.modeling import mpnet

        return mpnet.ARCHITECTURE


class MPNet(roberta.Roberta):
    model_type, class_prefix, tokenizer_class = "mpnet", "MPNet", "MPNetTokenizer"
    encoder_prefix, config_class = "mpnet.", MPNetConfig
    field_names = dict.fromkeys(("type_vocab_size", *RELATIVES_FIELDS))
    moved = roberta.pooler_in_classifier("mpnet.pooler.dense")
    names = NameTable(
        bert.starts("mpnet.")
        | roberta.MASKED_LM
        | {
            "encoder.blocks.#.attention.query.": _ATTENTION + "attn.q.",
            "encoder.blocks.#.attention.key.": _ATTENTION + "attn.k.",
            "encoder.blocks.#.attention.value.": _ATTENTION + "attn.v.",
            "encoder.blocks.#.attention.merge.": _ATTENTION + "attn.o.",
            "encoder.blocks.#.attention_norm.": _ATTENTION + "LayerNorm.",
            "encoder.blocks.0.attention.distances.table": "mpnet.encoder.relative_attention_bias.weight",
        },
    )

    def sole_values(self, fields: Fields) -> Fields:
        return super().sole_values(fields) | {"relative_attention_num_buckets": 32}

    def offset(self, fields: Fields) -> int:
        return 2  # whatever `pad_token_id` says
