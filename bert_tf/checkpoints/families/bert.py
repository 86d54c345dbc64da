"""transformers' names for a BERT's weights, and the ways in which a relative's folder may differ."""

from typing import Any, ClassVar

from bert_tf.checkpoints.checkpoint import NameTable, Weights

STARTS = {
    "encoder.embeddings.words": "bert.embeddings.word_embeddings.weight",
    "encoder.embeddings.segments": "bert.embeddings.token_type_embeddings.weight",
    "encoder.embeddings.positions": "bert.embeddings.position_embeddings.weight",
    "encoder.embeddings.norm.": "bert.embeddings.LayerNorm.",
    "encoder.blocks.#.attention.query.": "bert.encoder.layer.#.attention.self.query.",
    "encoder.blocks.#.attention.key.": "bert.encoder.layer.#.attention.self.key.",
    "encoder.blocks.#.attention.value.": "bert.encoder.layer.#.attention.self.value.",
    "encoder.blocks.#.attention.merge.": "bert.encoder.layer.#.attention.output.dense.",
    "encoder.blocks.#.attention_norm.": "bert.encoder.layer.#.attention.output.LayerNorm.",
    "encoder.blocks.#.expand.": "bert.encoder.layer.#.intermediate.dense.",
    "encoder.blocks.#.contract.": "bert.encoder.layer.#.output.dense.",
    "encoder.blocks.#.output_norm.": "bert.encoder.layer.#.output.LayerNorm.",
    "encoder.pooler.dense.": "bert.pooler.dense.",
    "masked_lm.dense.": "cls.predictions.transform.dense.",
    "masked_lm.norm.": "cls.predictions.transform.LayerNorm.",
    "masked_lm.bias": "cls.predictions.bias",
    "next_sentence.": "cls.seq_relationship.",
    "classifier.": "classifier.",
    "span.": "qa_outputs.",
}
ENDS = {"kernel": "weight", "bias": "bias", "gamma": "weight", "beta": "bias"}


class Family:
    """A `model_type`, by default BERT's. `fields` are config.json's, and `tensors` have transformers' names."""

    model_type = "bert"
    masked_lm = "cls.predictions."  # how the names of that head's tensors start
    # Fields for which we run just one value.
    fixed: ClassVar[dict[str, Any]] = {"position_embedding_type": "absolute", "is_decoder": False, "pruned_heads": {}}
    names = NameTable(STARTS, ENDS)

    def our_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return fields

    def our_tensors(self, tensors: Weights, fields: dict[str, Any]) -> Weights:
        return tensors

    def theirs(self, tensors: Weights, fields: dict[str, Any]) -> tuple[Weights, dict[str, Any]]:
        """Undoes the two above."""
        return tensors, fields
