"""Which of several texts best follows a context, as in SWAG.

Each of a question's C choices is read as `[CLS] context [SEP] choice [SEP]` and gets one logit. The sequences lie end
to end in one example, so a batch counts questions, and no softmax is split between replicas.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from keras import ops

from bert_tf.errors import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead, Network
from bert_tf.modeling.layers import Part, Seed
from bert_tf.tasks.base import SupervisedTask
from bert_tf.tasks.batch import Arrays, Tensors, cross_entropy, is_example
from bert_tf.tasks.classification.whole_text import encode_texts, text_logits
from bert_tf.tasks.examples import Examples, Row, text_field
from bert_tf.text.base import BaseTokenizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultipleChoice(SupervisedTask):
    name = "multiple_choice"

    @classmethod
    def recognize(cls, settings: Mapping[str, Any], weights: Arrays, max_length: int) -> Self | None:
        is_ours = (settings.get("architecture") or "").endswith("ForMultipleChoice") and "classifier.bias" in weights
        return cls(max_seq_length=max_length) if is_ours else None

    @property
    def uses_pooler(self) -> bool:
        return not self.reads_layers

    def heads(self, config: BertConfig, dtype: str | None) -> dict[str, Part]:
        return {"classifier": LinearHead(config, 1, self.state_size(config))}

    def transformers_config(self) -> dict[str, Any]:
        return {"architectures": ["BertForMultipleChoice"]}

    def keeps_heads(self, settings: dict[str, Any], weights: Arrays) -> bool:
        known = "task" in settings or self.recognize(settings, weights, self.max_seq_length) is not None
        return known and super().keeps_heads(settings, weights)

    def forward(self, network: Network, batch: Tensors, seed: Seed = None) -> Tensors:
        starts = ops.expand_dims(batch["starts"], 2) + batch["choice_starts"]  # [R, S, C]
        rows, slots, choices = ops.shape(starts)
        # To the encoder and the head, this is a packed batch of S × C pairs.
        pairs = {name: values for name, values in batch.items() if name != "branches"} | {
            "slots": (batch["slots" if "slots" in batch else "input_mask"] - 1) * choices + batch["branches"],
            "starts": ops.reshape(starts, (rows, slots * choices)),
        }
        logits = ops.reshape(text_logits(self, network, pairs, seed), (rows, slots, choices))
        exists = ops.arange(choices) < ops.expand_dims(batch["choice_counts"], 2)
        return {"logits": ops.where(exists, logits, -1e9)}  # not minus infinity, which would make filler NaN

    def loss_weights(self, batch: Tensors) -> Tensors:
        return {self.name: is_example(batch)} if "targets" in batch else {}

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {self.name: cross_entropy(batch["targets"], outputs["logits"])}

    def serve(self, network: Network, inputs: Tensors) -> Tensors:
        """A row for each choice -> [B, 1]. The caller takes the softmax over a question's rows."""
        starts = ops.zeros_like(inputs["input_ids"][:, :1])
        return {"logits": text_logits(self, network, inputs | {"starts": starts}, None)[:, 0]}

    @property
    def fields(self) -> tuple[str, ...]:
        return ("context", "choices")

    @property
    def main_metric(self) -> str:
        return "eval_accuracy"

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        """Its notes say which questions had a sequence cut."""
        questions = [_pairs(row, number) for number, row in enumerate(rows, 1)]
        pairs = encode_texts([pair for pairs in questions for pair in pairs], tokenizer, self.max_seq_length, True)
        counts = np.array(list(map(len, questions)), np.int32)
        exists = np.arange(counts.max(initial=2)) < counts[:, None]  # [N, C]; what it selects is in the pairs' order
        lengths, cut = np.zeros(exists.shape, np.int32), np.zeros(exists.shape, bool)
        lengths[exists], cut[exists] = pairs.lengths, pairs.notes
        firsts = pairs.lengths.cumsum() - pairs.lengths
        tokens = pairs.tokens | {
            "position_ids": (np.arange(lengths.sum()) - firsts.repeat(pairs.lengths)).astype(np.int32),
            "branches": (1 + exists.nonzero()[1]).repeat(pairs.lengths).astype(np.int32),
        }
        fields = {"choice_starts": (lengths.cumsum(1, np.int32) - lengths) * exists, "choice_counts": counts}
        notes = [any(question) for question in cut]
        return Examples(tokens, lengths.sum(1, np.int32), fields, notes, sum(notes))

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        examples = self.featurize(rows, tokenizer)
        targets = np.array([_target(row, number) for number, row in enumerate(rows, 1)], np.int32)
        return dataclasses.replace(examples, fields=examples.fields | {"targets": targets})

    def describe(self, examples: Examples) -> str:
        return self._describe_length(examples.lengths.sum() / examples.fields["choice_counts"].sum())

    def decode(self, examples: Examples, readout: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        logits = readout["logits"].astype(float)
        scores = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        return [
            {"choice": int(row.argmax()), "scores": row[:count].tolist()} | ({"truncated": True} if cut else {})
            for row, count, cut in zip(scores, examples.fields["choice_counts"], examples.notes, strict=True)
        ]

    def metrics(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> dict[str, float]:
        return {"accuracy": float((readout["logits"].argmax(1) == examples.fields["targets"]).mean())}


def _pairs(row: Row, number: int) -> list[Row]:
    context, choices = text_field(row, "context", number), row.get("choices")
    is_list = isinstance(choices, list | tuple | np.ndarray)
    if not is_list or len(row["choices"]) < 2 or not all(isinstance(choice, str) for choice in row["choices"]):
        raise InputError(f"Row {number} needs 'choices', a list of two texts or more, but has {choices!r:.60}.")
    if row.get("question"):
        raise InputError(f"Row {number} has a 'question', which would go unread. Move it to the start of each choice.")
    return [{"text": context, "text_pair": choice} for choice in row["choices"]]


def _target(row: Row, number: int) -> int:
    label, count = row.get("label"), len(row["choices"])
    if not isinstance(label, int | np.integer) or isinstance(label, bool) or not 0 <= label < count:
        raise InputError(f"Row {number} has the label {label!r}. Give the right choice's index, from 0 to {count - 1}.")
    return int(label)
