"""transformers' ELECTRA: a BERT whose embeddings may be narrow, as ALBERT's are."""

import dataclasses
from typing import TYPE_CHECKING

from bert_tf.checkpoints.families import bert, roberta
from bert_tf.checkpoints.families.family import Family, Fields
from bert_tf.checkpoints.standard_heads import FINE_TUNING_HEADS
from bert_tf.checkpoints.weight_names import NameTable, Weights
from bert_tf.modeling.config import BertConfig
from bert_tf.text.base import BaseTokenizer

if TYPE_CHECKING:
    from bert_tf.modeling.encoder import Architecture


@dataclasses.dataclass(frozen=True)
class ElectraConfig(BertConfig):
    def architecture(self) -> "Architecture":
        from bert_tf.modeling import electra

        return dataclasses.replace(super().architecture(), pooler=electra.GeluPooler)


class Electra(Family):
    model_type, class_prefix, config_class = "electra", "Electra", ElectraConfig
    encoder_prefix, decoder_prefix, masked_lm_act, bare_pooler = "electra.", "generator_lm_head.", "gelu", False
    heads = (*FINE_TUNING_HEADS, "ForMaskedLM", "Discriminator")
    field_names = dict.fromkeys(("share_blocks", "context"))
    moved = roberta.pooler_in_classifier("sequence_summary.summary")
    names = NameTable(
        bert.starts("electra.")
        | {
            "encoder.embeddings.widen.": "electra.embeddings_project.",
            "encoder.pooler.dense.": "sequence_summary.summary.",
            "masked_lm.dense.": "generator_predictions.dense.",
            "masked_lm.norm.": "generator_predictions.LayerNorm.",
            "masked_lm.bias": "generator_lm_head.bias",
            "discriminator.dense.": "discriminator_predictions.dense.",
            "discriminator.logit.": "discriminator_predictions.dense_prediction.",
        },
    )

    def sole_values(self, fields: Fields) -> Fields:
        pooler = {"summary_type": "first", "summary_use_proj": True, "summary_activation": "gelu"}
        return super().sole_values(fields) | pooler | {"summary_proj_to_labels": False}

    def read_fields(self, fields: Fields) -> Fields:
        small = {"embedding_size": 128, "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024}
        return small | super().read_fields(fields)

    def write(self, tensors: Weights, fields: Fields, tokenizer: BaseTokenizer | None) -> tuple[Weights, Fields]:
        tensors, fields = super().write(tensors, {"embedding_size": fields["hidden_size"]} | fields, tokenizer)
        # transformers names the discriminator's class as other families name BERT's two pretraining heads.
        architecture = fields["architectures"][0].replace("Discriminator", "ForPreTraining")
        return tensors, fields | {"architectures": [architecture]}
