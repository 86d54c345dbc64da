"""transformers' BERT, which also runs our left-to-right models, as a decoder."""

from bert_tf.checkpoints.families.family import Family, Fields
from bert_tf.checkpoints.standard_heads import FINE_TUNING_HEADS, POOLING_HEADS, StandardHead
from bert_tf.checkpoints.weight_names import NameTable, Weights
from bert_tf.modeling.config import BertConfig
from bert_tf.text.base import BaseTokenizer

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


def starts(encoder_prefix: str) -> dict[str, str]:
    """Returns the prefixes for a family with BERT's encoder and fine-tuning heads, but other pretraining heads."""
    return {ours: theirs.replace("bert.", encoder_prefix) for ours, theirs in STARTS.items() if "cls." not in theirs}


class Bert(Family):
    model_type, class_prefix, encoder_prefix = "bert", "Bert", "bert."
    heads = (*FINE_TUNING_HEADS, "ForPreTraining", "ForMaskedLM", "LMHeadModel")
    names = NameTable(STARTS)

    def sole_values(self, fields: Fields) -> Fields:
        decoder = {"is_decoder": fields.get("is_decoder")} if _is_decoder(fields) else {}
        return super().sole_values(fields) | decoder

    def write(self, tensors: Weights, fields: Fields, tokenizer: BaseTokenizer | None) -> tuple[Weights, Fields]:
        return tensors, fields | ({"is_decoder": True} if _is_decoder(fields) else {})

    def runs(self, head: StandardHead, config: BertConfig) -> bool:
        # transformers would classify a causal model at [CLS], which has seen no other token.
        return super().runs(head, config) and (config.is_bidirectional or head.kind not in POOLING_HEADS)


class UnknownToTransformers(Bert):
    """Architectures that transformers lacks, such as ELMo's. `AutoModel` refuses this type, and so cannot err."""

    model_type = "bert_tf"


def _is_decoder(fields: Fields) -> bool:
    """Whether it is a causal model from bert-tf. Other decoders may use cross-attention."""
    return fields.get("context") == "left_to_right"
