"""transformers' DeBERTa-v2, which is also the `model_type` of DeBERTa-v3."""

from types import MappingProxyType

from bert_tf.checkpoints import schema
from bert_tf.checkpoints.families import bert, sentence_pieces
from bert_tf.checkpoints.families.family import Family, Fields, renamed
from bert_tf.checkpoints.standard_heads import FINE_TUNING_HEADS
from bert_tf.checkpoints.tokenizer_files import TokenizerFiles
from bert_tf.checkpoints.weight_names import NameTable, Weights
from bert_tf.modeling.deberta_config import DebertaConfig
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.json_tokenizer import Description

_ATTENTION = "deberta.encoder.layer.#.attention.self."
_CONVOLUTION = "deberta.encoder.conv.conv.weight"
_POSITIONS = "deberta.embeddings.position_embeddings.weight"
# v3's pretraining added these to its generator's tables. The files hold the sums too, under the usual names.
_ADDENDS = ("deberta.embeddings.word_embeddings._weight", "deberta.embeddings.position_embeddings._weight")
_NEWER_MASKED_LM = {  # which transformers reads only if `legacy` is false
    "lm_predictions.lm_head.dense": "cls.predictions.transform.dense",
    "lm_predictions.lm_head.LayerNorm": "cls.predictions.transform.LayerNorm",
    "lm_predictions.lm_head": "cls.predictions",
}
_SIZES = ("hidden_size", "num_attention_heads")
_MAY_BE_OFF = ("type_vocab_size", "max_relative_positions", "position_buckets", "conv_kernel_size")  # by 0 or -1
_SCHEMA = {
    **dict.fromkeys((*_SIZES, *_MAY_BE_OFF), int),
    **dict.fromkeys(("relative_attention", "legacy"), bool),
    "pos_att_type": str | list[str],
    "norm_rel_ebd": str,
}


def _sentence_pieces(found: TokenizerFiles) -> Description:
    options, entries = found.options, found.description()["model"]["vocab"]
    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    steps: list[Fields] = [{"type": "Lowercase"}] if options.get("do_lower_case") else []
    if table := sentence_pieces.table(found):
        steps += [*table, strip, _as_one_space(" {2,}")]
    else:
        steps += [_as_one_space(r"\s{2,}|[\n\r\t]"), {"type": "NFC"}, strip]
    scheme = "always" if options.get("add_prefix_space", True) else "first"
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}
    marks = [{"type": "Punctuation", "behavior": "Isolated"}] if options.get("split_by_punct") else []
    ids = sentence_pieces.ids(found)
    unknown = ids.get(found.named.get("unk_token", "[UNK]"), options.get("unk_id", 1))
    return {
        "version": "1.0",
        "model": {"type": "Unigram", "vocab": entries, "unk_id": unknown},
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*marks, spaces]},
        "decoder": spaces,
        "post_processor": {"type": "BertProcessing", **found.frame(ids, "[CLS]", "[SEP]")},
    }


def _as_one_space(pattern: str) -> Fields:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": " "}


class Deberta(Family):
    model_type, class_prefix, tokenizer_class = "deberta-v2", "DebertaV2", "DebertaV2Tokenizer"
    encoder_prefix, config_class, bare_pooler = "deberta.", DebertaConfig, False
    heads = (*FINE_TUNING_HEADS, "ForMaskedLM")
    tokenizer_rebuilders = MappingProxyType({tokenizer_class: _sentence_pieces})
    field_names = dict.fromkeys(("has_segments", "share_blocks", "context"))
    # The pooler's weights show its size, and transformers does not read `pooling`.
    other_fields = ("legacy", "pooler_hidden_size", "pooling")
    names = NameTable(
        {ours: theirs.replace("bert.", "deberta.") for ours, theirs in bert.STARTS.items() if ours != "next_sentence."}
        | {
            "encoder.embeddings.widen.": "deberta.embeddings.embed_proj.",
            "encoder.blocks.#.attention.query.": _ATTENTION + "query_proj.",
            "encoder.blocks.#.attention.key.": _ATTENTION + "key_proj.",
            "encoder.blocks.#.attention.value.": _ATTENTION + "value_proj.",
            "encoder.blocks.#.attention.distance_query.": _ATTENTION + "pos_query_proj.",
            "encoder.blocks.#.attention.distance_key.": _ATTENTION + "pos_key_proj.",
            "encoder.blocks.0.attention.distances.table": "deberta.encoder.rel_embeddings.weight",
            "encoder.blocks.0.attention.distances.norm.": "deberta.encoder.LayerNorm.",
            "encoder.blocks.0.convolution.": "deberta.encoder.conv.conv.",
            "encoder.blocks.0.convolution_norm.": "deberta.encoder.conv.LayerNorm.",
            "encoder.pooler.dense.": "pooler.dense.",
        },
    )

    def sole_values(self, fields: Fields) -> Fields:
        fields = schema.checked(fields, _SCHEMA, "config.json")
        size, heads = (fields.get(name, getattr(DebertaConfig, name)) for name in _SIZES)
        return super().sole_values(fields) | {"attention_head_size": size // max(heads, 1), "conv_groups": 1}

    def read_fields(self, fields: Fields) -> Fields:
        """Gives each setting one spelling, and turns off those that would have no effect."""
        fields = schema.checked(fields, _SCHEMA, "config.json")
        sizes = {name: size for name in _MAY_BE_OFF if (size := fields.get(name, 0)) > 0}
        terms = _choices(fields.get("pos_att_type", ""))
        is_relative = fields.get("relative_attention", False) and bool(terms)
        norms = _choices(fields.get("norm_rel_ebd", "")) if is_relative else ""
        return {
            **{name: value for name, value in super().read_fields(fields).items() if name not in _MAY_BE_OFF},
            "max_relative_positions": fields.get("max_position_embeddings", 512),
            **sizes,
            "has_segments": "type_vocab_size" in sizes,
            "relative_attention": is_relative,
            "pos_att_type": terms,
            "norm_rel_ebd": norms or "none",
        }

    def read_tensors(self, tensors: Weights, fields: Fields) -> Weights:
        """Leaves the releases' `lm_predictions` unread, as transformers does. It was trained on other states."""
        unused = (*_ADDENDS, *([_POSITIONS] if fields.get("position_biased_input") is False else []))
        tensors = {name: value for name, value in tensors.items() if name not in unused}
        if fields.get("legacy") is False:
            kept = {name: value for name, value in tensors.items() if not name.startswith("cls.")}
            tensors = renamed(kept, _NEWER_MASKED_LM)
        if (kernel := tensors.get(_CONVOLUTION)) is not None and kernel.ndim == 3:  # [out, in, K] -> [out, K × in]
            tensors[_CONVOLUTION] = kernel.transpose(0, 2, 1).reshape(len(kernel), -1)
        return tensors

    def write(self, tensors: Weights, fields: Fields, tokenizer: BaseTokenizer | None) -> tuple[Weights, Fields]:
        if (kernel := tensors.get(_CONVOLUTION)) is not None:
            tensors[_CONVOLUTION] = kernel.reshape(len(kernel), -1, len(kernel)).transpose(0, 2, 1)
        fields = {name: value for name, value in fields.items() if value is not None} | {
            "type_vocab_size": fields["type_vocab_size"] if fields["has_segments"] else 0,
            "pos_att_type": fields["pos_att_type"].split("|") if fields["pos_att_type"] else [],
            "pad_token_id": tokenizer.pad_id if tokenizer else 0,
        }
        return super().write(tensors, fields, tokenizer)


def _choices(value: str | list[str]) -> str:
    """Returns a list, or a string such as "p2c|c2p", as such a string in alphabetical order."""
    names = [name.strip() for name in value.lower().split("|")] if isinstance(value, str) else value
    return "|".join(sorted(set(names) - {"", "none"}))
