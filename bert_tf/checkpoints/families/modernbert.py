"""transformers' ModernBERT. All its heads read through one layer, `head`, which is our pooler."""

from types import MappingProxyType

from bert_tf import InputError
from bert_tf.checkpoints import schema
from bert_tf.checkpoints.families.family import SOLE_VALUES, Family, Fields, renamed
from bert_tf.checkpoints.standard_heads import FINE_TUNING_HEADS
from bert_tf.checkpoints.weight_names import NameTable, Weights
from bert_tf.modeling.config import RELATIVES_FIELDS
from bert_tf.modeling.modernbert_config import ModernBertConfig
from bert_tf.text.base import BaseTokenizer

_BLOCK = "model.layers.#."
_FIELD_NAMES = {
    "hidden_act": "hidden_activation",
    "layer_norm_eps": "norm_eps",
    "hidden_dropout_prob": "mlp_dropout",
    "attention_probs_dropout_prob": "attention_dropout",
}
_MASKED_LM = {"lm_head.dense": "head.dense", "lm_head.norm": "head.norm"}
_LAYER_TYPES = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
_ROTARIES = schema.object_with(full_attention=dict | None, sliding_attention=dict | None)
_NEWER_SCHEMA = {"layer_types": list[str], "sliding_window": int, "rope_parameters": _ROTARIES}


class ModernBert(Family):
    model_type, class_prefix, config_class = "modernbert", "ModernBert", ModernBertConfig
    encoder_prefix, decoder_prefix, bare_pooler = "model.", "decoder.", False
    heads, tokenizer_class = (*FINE_TUNING_HEADS, "ForMaskedLM"), "PreTrainedTokenizerFast"
    field_names = _FIELD_NAMES | dict.fromkeys(("type_vocab_size", *RELATIVES_FIELDS))
    other_fields = (*_NEWER_SCHEMA, "classifier_activation", "position_embedding_type")
    moved = MappingProxyType({"ForMaskedLM": _MASKED_LM, "ForQuestionAnswering": {"qa_outputs": "classifier"}})
    names = NameTable(
        {
            "encoder.embeddings.words": "model.embeddings.tok_embeddings.weight",
            "encoder.embeddings.norm.": "model.embeddings.norm.",
            "encoder.blocks.#.attention_norm.": _BLOCK + "attn_norm.",
            "encoder.blocks.#.query_key_value.": _BLOCK + "attn.Wqkv.",
            "encoder.blocks.#.merge.": _BLOCK + "attn.Wo.",
            "encoder.blocks.#.feed_forward_norm.": _BLOCK + "mlp_norm.",
            "encoder.blocks.#.expand.": _BLOCK + "mlp.Wi.",
            "encoder.blocks.#.contract.": _BLOCK + "mlp.Wo.",
            "encoder.final_norm.": "model.final_norm.",
            "encoder.pooler.dense.": "head.dense.",
            "encoder.pooler.norm.": "head.norm.",
            "masked_lm.dense.": "lm_head.dense.",
            "masked_lm.norm.": "lm_head.norm.",
            "masked_lm.bias": "decoder.bias",
            "classifier.": "classifier.",
            "span.": "qa_outputs.",
        },
    )

    def sole_values(self, fields: Fields) -> Fields:
        """Omits `position_embedding_type`, which the released config calls absolute but nothing reads."""
        biases = dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), False)
        return SOLE_VALUES | biases | {"decoder_bias": True, "rope_scaling": None}

    def read_fields(self, fields: Fields) -> Fields:
        """Also reads transformers 5's fields for rotary embeddings and layer types, which take precedence."""
        config = schema.checked(super().read_fields(fields), _NEWER_SCHEMA, "config.json")
        rotaries = config.get("rope_parameters", {})
        inner = {name for kind in _LAYER_TYPES for name in rotaries.get(kind) or {}} - {"rope_type", "rope_theta"}
        for kind, name in _LAYER_TYPES.items():
            rotary = rotaries.get(kind) or {}
            if rotary.get("rope_type", "default") != "default":
                raise InputError(f"rope_type is {rotary['rope_type']!r}, which bert-tf cannot run. Use another model.")
            config |= {name: rotary["rope_theta"]} if "rope_theta" in rotary else {}
        if unknown := sorted(inner | (rotaries.keys() - _LAYER_TYPES.keys())):
            raise InputError(f"rope_parameters has {unknown[0]}, which bert-tf cannot run. Use another model.")
        if "sliding_window" in config:
            config["local_attention"] = 2 * config["sliding_window"]
        if kinds := config.get("layer_types"):
            config["global_attn_every_n_layers"] = _period(kinds)
        return config

    def read_tensors(self, tensors: Weights, fields: Fields) -> Weights:
        head, blocks = (fields.get(name, "gelu") for name in ("classifier_activation", "hidden_activation"))
        if head != blocks and "head.dense.weight" in tensors:
            raise InputError(f"classifier_activation is {head!r}, but bert-tf would run {blocks!r}. Use another model.")
        if "decoder.bias" in tensors:  # the head also initializes the pooler, as in transformers
            return tensors | renamed(tensors, {theirs: ours for ours, theirs in _MASKED_LM.items()})
        answers = fields.get("architectures") == ["ModernBertForQuestionAnswering"]
        return renamed(tensors, {"classifier": "qa_outputs"} if answers else {})

    def write(self, tensors: Weights, fields: Fields, tokenizer: BaseTokenizer | None) -> tuple[Weights, Fields]:
        # transformers' defaults for these ids fit only the released vocabulary.
        cls, sep, pad = (tokenizer.cls_id, tokenizer.sep_id, tokenizer.pad_id) if tokenizer else (None, None, None)
        ids = {"cls_token_id": cls, "bos_token_id": cls, "sep_token_id": sep, "eos_token_id": sep, "pad_token_id": pad}
        rates = dict.fromkeys(("embedding_dropout", "classifier_dropout"), fields["hidden_dropout_prob"])
        return super().write(tensors, fields | ids | rates | {"classifier_activation": fields["hidden_act"]}, tokenizer)


def _period(kinds: list[str]) -> int:
    """Returns the spacing of the global layers. If there are too few to tell, it is the released model's 3."""
    for period in (3, *range(1, len(kinds) + 1)):
        if kinds == ["sliding_attention" if number % period else "full_attention" for number in range(len(kinds))]:
            return period
    raise InputError("The global layers in layer_types are not evenly spaced, as bert-tf needs. Use another model.")
