"""The relation between two entities of a text, read at the markers that open them (Soares et al. 2019).

[CLS] the <e1> company </e1> makes <e2> chairs </e2> [SEP]
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from keras import ops

from bert_tf.errors import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead, Network
from bert_tf.modeling.layers import Part, Seed, dropout, fork
from bert_tf.progress import log
from bert_tf.tasks import metrics
from bert_tf.tasks.batch import Arrays, Tensors
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.examples import Examples, Row
from bert_tf.tasks.relation.marked_text import TAGS, choose_markers, mark, marked_text
from bert_tf.text.base import BaseTokenizer

_NO_RELATION = ("other", "no_relation", "na", "none", "其他", "无")
_DIRECTION = re.compile(r"\s*\(e[12], ?e[12]\)$")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Relation(Classification):
    name = "relation"
    pairs: bool | None = False
    marker_ids: tuple[int, ...] = ()  # for <e1>, </e1>, <e2> and </e2>

    def __post_init__(self) -> None:
        if self.max_seq_length < 8:
            raise InputError(f"max_seq_length is {self.max_seq_length}, but two marked entities need 8. Raise it.")

    @classmethod
    def recognize(cls, settings: Mapping[str, Any], weights: Arrays, max_length: int) -> Self | None:
        return None

    def for_model(self, config: BertConfig, tokenizer: BaseTokenizer) -> Self:
        if self.knowledge or self.language_model_weight:
            raise InputError("A relation model takes no knowledge_file or language_model_weight. Drop it.")
        if config.context == "left_to_right":
            raise InputError("In a left-to-right model, the markers do not see the entities. Start from another model.")
        task = super().for_model(config, tokenizer)
        return dataclasses.replace(task, marker_ids=tuple(self.marker_ids) or choose_markers(tokenizer))

    @property
    def uses_pooler(self) -> bool:
        return False

    @property
    def opens_in_transformers(self) -> bool:
        return False

    def heads(self, config: BertConfig, dtype: str | None) -> dict[str, Part]:
        return {"classifier": LinearHead(config, len(self.labels), 2 * self.state_size(config))}

    def keeps_heads(self, settings: dict[str, Any], weights: Arrays) -> bool:
        return tuple(settings.get("marker_ids", ())) == self.marker_ids and super().keeps_heads(settings, weights)

    def forward(self, network: Network, batch: Tensors, seed: Seed = None) -> Tensors:
        config, (encoder_seed, head_seed) = network.encoder.config, fork(seed, 2)
        positions = ops.expand_dims(batch["starts"], 2) + batch["entity_starts"]  # [R, S, 2]
        rows, slots, _ = ops.shape(positions)
        states = self.states(network, batch, encoder_seed, ops.reshape(positions, (rows, 2 * slots)))
        both = ops.reshape(states, (rows, slots, 2 * self.state_size(config)))
        return {"logits": network.classifier(dropout(both, config.hidden_dropout_prob, head_seed))}

    def serve(self, network: Network, inputs: Tensors) -> Tensors:
        ids = inputs["input_ids"]
        places = ops.arange(ops.shape(ids)[1]) * inputs["input_mask"]  # [B, T]
        # The last place that has the id, since [CLS] serves as a marker in some vocabularies.
        found = [ops.max(places * ops.cast(ops.equal(ids, marker), "int32"), 1) for marker in self.marker_ids[::2]]
        return super().serve(network, inputs | {"entity_starts": ops.expand_dims(ops.stack(found, 1), 1)})

    @property
    def main_metric(self) -> str:
        return "eval_macro_f1"

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        names = [tokenizer.vocabulary[index] for index in self.marker_ids if 0 <= index < len(tokenizer.vocabulary)]
        if len(names) != len(TAGS) or not all(re.fullmatch(r"\[.+]|<.+>", name) for name in names):
            raise InputError(
                f"The entity markers {list(self.marker_ids)} are {names} in this vocabulary, but must be four entries "
                "that no text gives, such as [unused1]. Use the vocabulary that the model was trained with."
            )
        for number, row in enumerate(rows, 1):
            if row.get("text_pair"):
                raise InputError(f"Row {number} has a text_pair, but a relation lies within one text. Drop it.")
        texts = [marked_text(row, f"Row {number}") for number, row in enumerate(rows, 1)]
        marked = mark(texts, tokenizer, self.marker_ids, self.max_seq_length - 2)
        if count := sum(one.entity_cut for one in marked):
            log.warning(
                f"In {count:,} rows the entities alone do not fit in {self.max_seq_length} tokens, so they were "
                "shortened. Check the spans, or raise max_seq_length."
            )
        starts = 1 + np.array([one.starts for one in marked], np.int32).reshape(-1, 2)  # after [CLS]
        cut = [one.cut for one in marked]
        return Examples.from_ids(tokenizer, [[one.ids] for one in marked], {"entity_starts": starts}, cut, sum(cut))

    def metrics(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> dict[str, float]:
        return relation_scores(self.labels, *self.class_counts(examples, readout))


def relation_scores(
    labels: Sequence[str], hits: np.ndarray, predicted: np.ndarray, true: np.ndarray
) -> dict[str, float]:
    """From counts for each label. `macro_f1` is SemEval-2010 Task 8's official score, and `f1` its micro average.

    A relation's two directions are scored as one class, in which the wrong direction is no hit. Other is left out.
    """
    undirected = np.array([_DIRECTION.sub("", label) for label in labels])
    relations = np.array([name for name in np.unique(undirected) if name.casefold() not in _NO_RELATION], str)
    counts = np.stack([hits, predicted, true]) @ (undirected[:, None] == relations)  # [3, relations]
    return {
        "accuracy": float(hits.sum() / true.sum()),
        "f1": float(metrics.precision_recall_f1(*counts.sum(1))[2]),
        "macro_f1": metrics.macro_f1(*counts[:, counts[2] > 0]),  # over the relations that the answer key has
    }
