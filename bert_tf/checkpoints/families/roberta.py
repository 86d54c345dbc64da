"""transformers' RoBERTa, which is a BERT but for its names, its first positions and its classifier's own pooler."""

import numpy as np

from bert_tf import InputError, files, log
from bert_tf.checkpoints import forms
from bert_tf.checkpoints.families import bert
from bert_tf.checkpoints.families.family import ENDS, Family, Fields
from bert_tf.checkpoints.standard_heads import FINE_TUNING_HEADS, NO_HEAD, StandardHead
from bert_tf.checkpoints.tokenizer_files import MERGES, PIECES, TokenizerFiles
from bert_tf.checkpoints.weight_names import NameTable, Weights
from bert_tf.modeling.config import BertConfig
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.byte_pairs import ALPHABET, BytePairTokenizer

_POSITIONS = "roberta.embeddings.position_embeddings.weight"
_IN_CLASSIFIER = {  # RobertaForSequenceClassification has its pooler within its head
    f"{ours}.{leaf}": f"{theirs}.{leaf}"
    for ours, theirs in (("roberta.pooler.dense", "classifier.dense"), ("classifier", "classifier.out_proj"))
    for leaf in ("weight", "bias")
}


class Roberta(Family):
    model_type, class_prefix, tokenizer_class = "roberta", "Roberta", "RobertaTokenizer"
    encoder_prefix, masked_lm_prefix = "roberta.", "lm_head."
    heads = (*FINE_TUNING_HEADS, "ForMaskedLM")
    names = NameTable(
        {ours: theirs.replace("bert.", "roberta.") for ours, theirs in bert.STARTS.items() if "cls." not in theirs}
        | {
            "masked_lm.dense.": "lm_head.dense.",
            "masked_lm.norm.": "lm_head.layer_norm.",
            "masked_lm.bias": "lm_head.bias",
        },
        ENDS,
    )

    def read_tokenizer(self, found: TokenizerFiles) -> BaseTokenizer:
        model = found.combined.get("model", {})
        if not model and (pieces := found.locate(PIECES)) and (merges := found.locate(MERGES)):
            lines = [line for line in files.read_text(merges).split("\n") if line.strip() and line[:8] != "#version"]
            model = {"vocab": files.read_json(pieces), "merges": lines}
        if "merges" not in model:
            raise InputError(f"The model has no tokenizer.json of RoBERTa's, nor {PIECES} and {MERGES}. Copy them in.")
        ids = forms.checked(model["vocab"], dict[str, int], "The model's tokenizer", "vocab")
        entries = {index: token for token, index in ids.items()} | found.added
        found.check_size(max(entries))
        vocabulary = [entries.get(index, "") for index in range(max(entries) + 1)]
        if missing := sorted(ALPHABET.union(BytePairTokenizer.SPECIAL) - set(vocabulary)):
            raise InputError(f"The model's vocabulary lacks {missing[0]!r}, so it is not RoBERTa's. Use another model.")
        listed = (pair.split() if isinstance(pair, str) else pair for pair in model["merges"])
        pairs = [(left, right) for left, right in listed]
        return BytePairTokenizer(vocabulary, pairs, bool(found.options.get("add_prefix_space")))

    def read_fields(self, fields: Fields) -> Fields:
        return fields | {"max_position_embeddings": fields.get("max_position_embeddings", 512) - _offset(fields)}

    def read_tensors(self, tensors: Weights, fields: Fields) -> Weights:
        if _POSITIONS in tensors:
            tensors[_POSITIONS] = tensors[_POSITIONS][_offset(fields) :]
        if not _has_gelu(fields) and (head := [name for name in tensors if name.startswith(self.masked_lm_prefix)]):
            log.warning("RoBERTa's masked-LM head has gelu, and the model's hidden_act differs, so it is left out.")
            tensors = {name: value for name, value in tensors.items() if name not in head}
        moved = {ours: tensors.pop(theirs) for ours, theirs in _IN_CLASSIFIER.items() if theirs in tensors}
        return tensors | moved

    def write(self, tensors: Weights, fields: Fields, tokenizer: BaseTokenizer | None) -> tuple[Weights, Fields]:
        assert isinstance(tokenizer, BytePairTokenizer)
        fields = fields | {"pad_token_id": tokenizer.pad_id}
        tensors[_POSITIONS] = np.pad(tensors[_POSITIONS], ((_offset(fields), 0), (0, 0)))
        if fields["architectures"] == ["RobertaForSequenceClassification"]:
            tensors = {_IN_CLASSIFIER.get(name, name): value for name, value in tensors.items()}
        return tensors, fields | {"max_position_embeddings": len(tensors[_POSITIONS])}

    def runs(self, head: StandardHead, config: BertConfig) -> bool:
        return super().runs(head, config) and (head.kind != "ForMaskedLM" or _has_gelu(config.fields()))

    def saved_as(self, head: StandardHead, config: BertConfig, tokenizer: BaseTokenizer | None) -> Family:
        """As the BERT that it is, if RoBERTa's classes lack its head, or the padding that they count positions by."""
        stays = isinstance(tokenizer, BytePairTokenizer) and (head == NO_HEAD or self.runs(head, config))
        return self if stays else bert.Bert()


def _has_gelu(fields: Fields) -> bool:
    """RoBERTa's masked-LM head has it whatever `hidden_act` is. BERT's, and so ours, follows that field."""
    return fields.get("hidden_act", "gelu") in ("gelu", "gelu_python")


def _offset(fields: Fields) -> int:
    """Positions count on from the padding's id, so no token reads the rows up to that."""
    return fields.get("pad_token_id", 1) + 1
