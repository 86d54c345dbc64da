"""transformers' ALBERT: narrow embeddings, and one block that runs again and again."""

from bert_tf import InputError
from bert_tf.checkpoints.families import bert
from bert_tf.checkpoints.families.family import ENDS, Family, Fields
from bert_tf.checkpoints.standard_heads import FINE_TUNING_HEADS
from bert_tf.checkpoints.tokenizer_files import TokenizerFiles
from bert_tf.checkpoints.weight_names import NameTable
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.sentence_pieces import SentencePieceTokenizer

_BLOCK = "albert.encoder.albert_layer_groups.#.albert_layers.0."


class Albert(Family):
    model_type, class_prefix, tokenizer_class = "albert", "Albert", "AlbertTokenizer"
    encoder_prefix, masked_lm_prefix = "albert.", "predictions."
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
        ENDS,
    )

    def read_tokenizer(self, found: TokenizerFiles) -> BaseTokenizer:
        if not isinstance(entries := found.combined.get("model", {}).get("vocab"), list):
            raise InputError(
                "The model has no tokenizer.json of ALBERT's. To make one from spiece.model, open the tokenizer with "
                "transformers and call save_pretrained."
            )
        found.check_size(len(entries))
        if found.options.get("keep_accents") or not found.options.get("add_prefix_space", True):
            raise InputError(
                "The model's tokenizer has keep_accents on or add_prefix_space off, so bert-tf would give it the wrong "
                "ids. Use another model."
            )
        normalizer = found.combined.get("normalizer") or {}
        tables = (step.get("precompiled_charsmap") for step in normalizer.get("normalizers", [normalizer]))
        scored, lower_case = [(token, score) for token, score in entries], found.options.get("do_lower_case", True)
        return SentencePieceTokenizer(scored, next(filter(None, tables), None), lower_case)

    def sole_values(self, fields: Fields) -> Fields:
        return super().sole_values(fields) | {"num_hidden_groups": 1, "inner_group_num": 1}

    def read_fields(self, fields: Fields) -> Fields:
        return {"embedding_size": 128, "hidden_act": "gelu_new"} | fields | {"share_blocks": True}
