"""transformers' DistilBERT, which names nearly everything differently from BERT."""

import dataclasses
from typing import TYPE_CHECKING

from bert_tf.checkpoints.families.family import Family, Fields
from bert_tf.checkpoints.standard_heads import FINE_TUNING_HEADS
from bert_tf.checkpoints.weight_names import NameTable
from bert_tf.modeling.config import RELATIVES_FIELDS, BertConfig

if TYPE_CHECKING:
    from bert_tf.modeling.encoder import Architecture

_BLOCK = "distilbert.transformer.layer.#."
_FIELD_NAMES = {
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
}


@dataclasses.dataclass(frozen=True)
class DistilBertConfig(BertConfig):
    num_hidden_layers: int = 6
    reads_segments = False

    def architecture(self) -> "Architecture":
        from bert_tf.modeling import distilbert

        return distilbert.ARCHITECTURE


class DistilBert(Family):
    model_type, class_prefix, config_class = "distilbert", "DistilBert", DistilBertConfig
    encoder_prefix, decoder_prefix, bare_pooler = "distilbert.", "vocab_projector.", False
    heads = (*FINE_TUNING_HEADS, "ForMaskedLM")
    field_names = _FIELD_NAMES | dict.fromkeys(("type_vocab_size", "layer_norm_eps", *RELATIVES_FIELDS))
    names = NameTable(
        {
            "encoder.embeddings.words": "distilbert.embeddings.word_embeddings.weight",
            "encoder.embeddings.positions": "distilbert.embeddings.position_embeddings.weight",
            "encoder.embeddings.norm.": "distilbert.embeddings.LayerNorm.",
            "encoder.blocks.#.attention.query.": _BLOCK + "attention.q_lin.",
            "encoder.blocks.#.attention.key.": _BLOCK + "attention.k_lin.",
            "encoder.blocks.#.attention.value.": _BLOCK + "attention.v_lin.",
            "encoder.blocks.#.attention.merge.": _BLOCK + "attention.out_lin.",
            "encoder.blocks.#.attention_norm.": _BLOCK + "sa_layer_norm.",
            "encoder.blocks.#.expand.": _BLOCK + "ffn.lin1.",
            "encoder.blocks.#.contract.": _BLOCK + "ffn.lin2.",
            "encoder.blocks.#.output_norm.": _BLOCK + "output_layer_norm.",
            "encoder.pooler.dense.": "pre_classifier.",
            "masked_lm.dense.": "vocab_transform.",
            "masked_lm.norm.": "vocab_layer_norm.",
            "masked_lm.bias": "vocab_projector.bias",
            "classifier.": "classifier.",
            "span.": "qa_outputs.",
        },
    )

    def read_fields(self, fields: Fields) -> Fields:
        """Also accepts BERT's names for three fields, which take precedence, as in transformers."""
        aliases = ("hidden_size", "num_attention_heads", "num_hidden_layers")
        return super().read_fields(fields) | {name: fields[name] for name in aliases if name in fields}
