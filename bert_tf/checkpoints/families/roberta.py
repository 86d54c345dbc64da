"""transformers' RoBERTa: a BERT with other weight names, offset positions, and its pooler in the classifier."""

import re
from types import MappingProxyType

import numpy as np

from bert_tf import InputError, files
from bert_tf.checkpoints.families import bert
from bert_tf.checkpoints.families.family import Family, Fields
from bert_tf.checkpoints.standard_heads import FINE_TUNING_HEADS, NO_HEAD, StandardHead
from bert_tf.checkpoints.tokenizer_files import COMBINED, MERGES, PIECES, TokenizerFiles
from bert_tf.checkpoints.weight_names import NameTable, Weights
from bert_tf.modeling.config import BertConfig
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.json_tokenizer import Description, JsonTokenizer

MASKED_LM = {
    "masked_lm.dense.": "lm_head.dense.",
    "masked_lm.norm.": "lm_head.layer_norm.",
    "masked_lm.bias": "lm_head.bias",
}


def pooler_in_classifier(pooler: str) -> dict[str, dict[str, str]]:
    return {"ForSequenceClassification": {pooler: "classifier.dense", "classifier": "classifier.out_proj"}}


def _byte_pairs(found: TokenizerFiles) -> Description:
    model = found.combined.get("model", {})
    if not model and (pieces := found.locate(PIECES)) and (merges := found.locate(MERGES)):
        lines = [line.strip() for line in files.read_text(merges).split("\n")]
        pairs = [line for line in lines if line and not line.startswith("#version")]
        model = {"vocab": files.read_json(pieces), "merges": pairs}
    if "merges" not in model:
        raise InputError(f"The model has no {COMBINED} of RoBERTa's, nor {PIECES} and {MERGES}. Copy them in.")
    spaces = {"add_prefix_space": bool(found.options.get("add_prefix_space")), "trim_offsets": True}
    return {
        "model": {"type": "BPE", "vocab": model["vocab"], "merges": model["merges"]},
        "pre_tokenizer": {"type": "ByteLevel", **spaces},
        "decoder": {"type": "ByteLevel", **spaces},
        "post_processor": {"type": "RobertaProcessing", **found.frame(model["vocab"], "<s>", "</s>"), **spaces},
    }


class Roberta(Family):
    model_type, class_prefix, tokenizer_class = "roberta", "Roberta", "RobertaTokenizer"
    encoder_prefix, decoder_prefix, masked_lm_act = "roberta.", "lm_head.decoder.", "gelu"
    heads = (*FINE_TUNING_HEADS, "ForMaskedLM")
    names = NameTable(bert.starts("roberta.") | MASKED_LM)
    moved = pooler_in_classifier("roberta.pooler.dense")
    tokenizer_rebuilders = MappingProxyType({tokenizer_class: _byte_pairs})

    def offset(self, fields: Fields) -> int:
        """Returns the first position's row: RoBERTa counts positions from `pad_token_id` + 1."""
        return fields.get("pad_token_id", 1) + 1

    def check_tokenizer(self, tokenizer: BaseTokenizer, fields: Fields, path: str) -> None:
        """Refuses a `pad_token_id` that is a real token's, since transformers gives that id no position."""
        padding, vocabulary = self.offset(fields) - 1, tokenizer.vocabulary
        token = vocabulary[padding] if padding != tokenizer.pad_id and 0 <= padding < len(vocabulary) else "<pad>"
        if not re.fullmatch(r"[<\[](pad|unused\d+)[>\]]", token, re.IGNORECASE):
            raise InputError(
                f"{path} has pad_token_id {padding}, which is the token {token!r}. transformers gives that token no "
                "position, and bert-tf would. Use another model."
            )

    def read_fields(self, fields: Fields) -> Fields:
        positions = fields.get("max_position_embeddings", 512) - self.offset(fields)
        return super().read_fields(fields) | {"max_position_embeddings": positions}

    def read_tensors(self, tensors: Weights, fields: Fields) -> Weights:
        if (positions := self.names.theirs("encoder.embeddings.positions")) in tensors:
            tensors[positions] = tensors[positions][self.offset(fields) :]
        return super().read_tensors(tensors, fields)

    def write(self, tensors: Weights, fields: Fields, tokenizer: BaseTokenizer | None) -> tuple[Weights, Fields]:
        fields = fields | {"pad_token_id": tokenizer.pad_id if tokenizer else 1}
        positions = self.names.theirs("encoder.embeddings.positions")
        tensors[positions] = np.pad(tensors[positions], ((self.offset(fields), 0), (0, 0)))
        return super().write(tensors, fields | {"max_position_embeddings": len(tensors[positions])}, tokenizer)

    def saved_as(self, head: StandardHead, config: BertConfig, tokenizer: BaseTokenizer | None) -> Family:
        """Falls back to BERT if RoBERTa has no class for the head, or the tokenizer has no padding token."""
        pads = isinstance(tokenizer, JsonTokenizer) and "pad_token" in tokenizer.special
        stays = not config.is_plain or (pads and (head == NO_HEAD or self.runs(head, config)))
        return self if stays else bert.Bert()
