"""transformers' ALBERT: narrow embeddings, and one block that runs again and again."""

from typing import Any

from bert_tf.checkpoints.checkpoint import NameTable
from bert_tf.checkpoints.families import bert

_BLOCK = "albert.encoder.albert_layer_groups.#.albert_layers.0."


class Albert(bert.Family):
    model_type, masked_lm = "albert", "predictions."
    fixed = bert.Family.fixed | {"num_hidden_groups": 1, "inner_group_num": 1}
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
        bert.ENDS,
    )

    def our_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {"embedding_size": 128, "hidden_act": "gelu_new"} | fields | {"share_blocks": True}
