"""transformers' RoBERTa, which is a BERT but for its names, its first positions and its classifier's own pooler."""

from typing import Any

import numpy as np

from bert_tf.checkpoints.checkpoint import NameTable, Weights
from bert_tf.checkpoints.families import bert
from bert_tf.progress import log

_POSITIONS = "roberta.embeddings.position_embeddings.weight"
_IN_CLASSIFIER = {  # RobertaForSequenceClassification has its pooler within its head
    f"{ours}.{leaf}": f"{theirs}.{leaf}"
    for ours, theirs in (("roberta.pooler.dense", "classifier.dense"), ("classifier", "classifier.out_proj"))
    for leaf in ("weight", "bias")
}


class Roberta(bert.Family):
    model_type, masked_lm = "roberta", "lm_head."
    names = NameTable(
        {ours: theirs.replace("bert.", "roberta.") for ours, theirs in bert.STARTS.items() if "cls." not in theirs}
        | {
            "masked_lm.dense.": "lm_head.dense.",
            "masked_lm.norm.": "lm_head.layer_norm.",
            "masked_lm.bias": "lm_head.bias",
        },
        bert.ENDS,
    )

    def our_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"max_position_embeddings": fields.get("max_position_embeddings", 512) - _offset(fields)}

    def our_tensors(self, tensors: Weights, fields: dict[str, Any]) -> Weights:
        if _POSITIONS in tensors:
            tensors[_POSITIONS] = tensors[_POSITIONS][_offset(fields) :]
        if not _has_gelu(fields) and (head := [name for name in tensors if name.startswith(self.masked_lm)]):
            log.warning("RoBERTa's masked-LM head has gelu, and the model's hidden_act differs, so it is left out.")
            tensors = {name: value for name, value in tensors.items() if name not in head}
        moved = {ours: tensors.pop(theirs) for ours, theirs in _IN_CLASSIFIER.items() if theirs in tensors}
        return tensors | moved

    def theirs(self, tensors: Weights, fields: dict[str, Any]) -> tuple[Weights, dict[str, Any]]:
        tensors[_POSITIONS] = np.pad(tensors[_POSITIONS], ((_offset(fields), 0), (0, 0)))
        if fields["architectures"] == ["RobertaForSequenceClassification"]:
            tensors = {_IN_CLASSIFIER.get(name, name): value for name, value in tensors.items()}
        return tensors, fields | {"max_position_embeddings": len(tensors[_POSITIONS])}


def can_hold(fields: dict[str, Any]) -> bool:
    """Whether one of RoBERTa's classes runs the heads of a BERT with this config.json."""
    (architecture,) = fields["architectures"]
    return architecture != "BertForPreTraining" and (architecture != "BertForMaskedLM" or _has_gelu(fields))


def _has_gelu(fields: dict[str, Any]) -> bool:
    """RoBERTa's masked-LM head has it whatever `hidden_act` is. BERT's, and so ours, follows that field."""
    return fields.get("hidden_act", "gelu") in ("gelu", "gelu_python")


def _offset(fields: dict[str, Any]) -> int:
    """Positions count on from the padding's id, so no token reads the rows up to that."""
    return fields.get("pad_token_id", 1) + 1
