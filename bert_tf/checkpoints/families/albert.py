"""transformers' ALBERT: narrow embeddings, and one block that runs again and again."""

from types import MappingProxyType

from bert_tf.checkpoints.families import bert, sentence_pieces
from bert_tf.checkpoints.families.family import Family, Fields
from bert_tf.checkpoints.standard_heads import FINE_TUNING_HEADS
from bert_tf.checkpoints.tokenizer_files import TokenizerFiles
from bert_tf.checkpoints.weight_names import NameTable
from bert_tf.text.json_tokenizer import Description

_BLOCK = "albert.encoder.albert_layer_groups.#.albert_layers.0."
_DEFAULTS = {  # transformers' defaults, where they differ from BERT's
    "embedding_size": 128,
    "hidden_size": 4096,
    "num_attention_heads": 64,
    "intermediate_size": 16384,
    "hidden_act": "gelu_new",
}


def _sentence_pieces(found: TokenizerFiles) -> Description:
    options = found.options
    steps: list[Fields] = [{"type": "Replace", "pattern": {"String": quote}, "content": '"'} for quote in ("``", "''")]
    steps += [] if options.get("keep_accents") else [{"type": "NFKD"}, {"type": "StripAccents"}]
    steps += [{"type": "Lowercase"}] if options.get("do_lower_case", True) else []
    as_space = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}  # as the table has it, if there is one
    frame = {"type": "BertProcessing", **found.frame(sentence_pieces.ids(found), "[CLS]", "[SEP]")}
    return sentence_pieces.unigram(found, steps, [as_space]) | {"post_processor": frame}


class Albert(Family):
    model_type, class_prefix, tokenizer_class = "albert", "Albert", "AlbertTokenizer"
    encoder_prefix, decoder_prefix, recipe = "albert.", "predictions.decoder.", "albert"
    tokenizer_rebuilders = MappingProxyType({tokenizer_class: _sentence_pieces})
    heads = (*FINE_TUNING_HEADS, "ForPreTraining", "ForMaskedLM")
    names = NameTable(
        {
            **{ours: f"al{theirs}" for ours, theirs in bert.STARTS.items() if ours.startswith("encoder.embeddings.")},
            "encoder.embeddings.widen.": "albert.encoder.embedding_hidden_mapping_in.",
            "encoder.blocks.#.attention.query.": _BLOCK + "attention.query.",
            "encoder.blocks.#.attention.key.": _BLOCK + "attention.key.",
            "encoder.blocks.#.attention.value.": _BLOCK + "attention.value.",
            "encoder.blocks.#.attention.merge.": _BLOCK + "attention.dense.",
            "encoder.blocks.#.attention_norm.": _BLOCK + "attention.LayerNorm.",
            "encoder.blocks.#.expand.": _BLOCK + "ffn.",
            "encoder.blocks.#.contract.": _BLOCK + "ffn_output.",
            "encoder.blocks.#.output_norm.": _BLOCK + "full_layer_layer_norm.",
            "encoder.pooler.dense.": "albert.pooler.",
            "masked_lm.dense.": "predictions.dense.",
            "masked_lm.norm.": "predictions.LayerNorm.",
            "masked_lm.bias": "predictions.bias",
            "next_sentence.": "sop_classifier.classifier.",
            "classifier.": "classifier.",
            "span.": "qa_outputs.",
        },
    )

    def sole_values(self, fields: Fields) -> Fields:
        return super().sole_values(fields) | {"num_hidden_groups": 1, "inner_group_num": 1}

    def read_fields(self, fields: Fields) -> Fields:
        return _DEFAULTS | fields | {"share_blocks": True}
