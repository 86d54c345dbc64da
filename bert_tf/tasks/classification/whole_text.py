"""What classification and regression share: one answer for a whole text or pair, read from [CLS]."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from keras import ops

from bert_tf.errors import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead, MaskedLMHead, Network
from bert_tf.modeling.layers import Part, Seed, Tensor, dropout, fork, gather_positions
from bert_tf.tasks.base import SupervisedTask
from bert_tf.tasks.batch import Arrays, Tensors, is_example, mean_states, ownership
from bert_tf.tasks.examples import Examples, Row, text_field
from bert_tf.tasks.facts import TaskWithFacts
from bert_tf.tasks.language_model.task import neighbour_weights, word_losses
from bert_tf.text.base import BaseTokenizer


def encode_texts(rows: Sequence[Row], tokenizer: BaseTokenizer, max_length: int, pairs: bool | None) -> Examples:
    """Its notes say which rows were cut. With `pairs` None, a row is a pair if it has a `text_pair`."""
    sizes = []
    for number, row in enumerate(rows, 1):
        if pairs is False and row.get("text_pair"):
            raise InputError(f"Row {number} has a text_pair, but the model was trained on single texts. Drop it.")
        sizes.append(2 if pairs or (pairs is None and row.get("text_pair") is not None) else 1)
    ids = iter(
        tokenizer.batch_ids(
            text_field(row, name, number)
            for number, (row, size) in enumerate(zip(rows, sizes, strict=True), 1)
            for name in ("text", "text_pair")[:size]
        )
    )
    whole = [[next(ids) for _ in range(size)] for size in sizes]
    kept = [truncate(parts, max_length - tokenizer.overhead(len(parts))) for parts in whole]
    cut = [parts != original for parts, original in zip(kept, whole, strict=True)]
    return Examples.from_ids(tokenizer, kept, {}, notes=cut, num_truncated=sum(cut))


def truncate(parts: list[list[int]], room: int) -> list[list[int]]:
    """The same as taking a token off the end of the longer text, the second if they tie, until both fit."""
    if len(parts) == 1:
        return [parts[0][:room]]
    first = parts[0][: max(room - len(parts[1]), (room + 1) // 2)]
    return [first, parts[1][: room - len(first)]]


def text_logits(task: SupervisedTask, network: Network, batch: Tensors, seed: Seed) -> Tensor:
    """The classifier's outputs for each slot, [R, S, outputs]."""
    encoder_seed, head_seed = fork(seed, 2)
    if task.reads_layers:  # only the last block's [CLS] is trained to stand for the text
        pooled = mean_states(batch, task.states(network, batch, encoder_seed))
    else:
        pooled = network.encoder.pooler(task.states(network, batch, encoder_seed, _summaries(network, batch)))
    return _classified(network, pooled, head_seed)


def _summaries(network: Network, batch: Tensors) -> Tensor:
    """[R, S]: where each example's [CLS] is or, in a left-to-right model, the one token that has seen it all."""
    if network.encoder.config.context != "left_to_right":
        return batch["starts"]
    return ops.maximum(batch["starts"] + ops.cast(ops.sum(ownership(batch), 2), "int32") - 1, 0)


def _classified(network: Network, pooled: Tensor, seed: Seed) -> Tensor:
    return network.classifier(dropout(pooled, network.encoder.config.hidden_dropout_prob, seed))


@dataclasses.dataclass(frozen=True, kw_only=True)
class WholeTextTask(TaskWithFacts):
    problem_type: ClassVar[str]  # transformers' name for it
    shaping: ClassVar[tuple[str, ...]] = (*TaskWithFacts.shaping, "language_model_weight")
    pairs: bool | None = None  # None: a model from elsewhere, which did not say
    columns: tuple[str, ...] = ()  # of the table that the texts came from, where `predict` looks first
    language_model_weight: float | None = None  # GPT: go on predicting the next token, with this weight

    def for_model(self, config: BertConfig, tokenizer: BaseTokenizer) -> Self:
        task, weight = super().for_model(config, tokenizer), self.language_model_weight
        can = config.context == "left_to_right" and not task.reads_layers and not task.freeze_encoder
        if weight and not (can and 0 < weight < np.inf):
            raise InputError("language_model_weight must be above 0, and is for fine-tuning a left-to-right model.")
        return dataclasses.replace(task, language_model_weight=0.5) if can and weight is None else task

    @classmethod
    def from_rows(cls, rows: Sequence[Row], **settings: Any) -> Self:
        settings.setdefault("pairs", any(row.get("text_pair") is not None for row in rows))
        return cls(**settings)

    @property
    @abc.abstractmethod
    def outputs(self) -> tuple[str, ...]:
        """A name for each logit."""

    @abc.abstractmethod
    def targets(self, rows: Sequence[Row]) -> np.ndarray: ...

    @abc.abstractmethod
    def answers(self, logits: np.ndarray) -> list[Row]: ...

    @property
    def fields(self) -> tuple[str, ...]:
        return ("text", "text_pair") if self.pairs else ("text",)

    @property
    def uses_pooler(self) -> bool:
        return not self.reads_layers

    def heads(self, config: BertConfig, dtype: str | None) -> dict[str, Part]:
        heads: dict[str, Part] = {"classifier": LinearHead(config, len(self.outputs), self.state_size(config))}
        return heads | ({"masked_lm": MaskedLMHead(config, dtype)} if self.language_model_weight else {})

    def transformers_config(self) -> dict[str, Any]:
        kind = {"architectures": ["BertForSequenceClassification"], "problem_type": self.problem_type}
        return kind | label_tables(self.outputs)

    def lasting_settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings().items() if name != "columns"}

    def keeps_heads(self, settings: dict[str, Any], weights: Arrays) -> bool:
        same_size = "classifier.bias" in weights and len(weights["classifier.bias"]) == len(self.outputs)
        same_labels = tuple(stored_labels(settings) or self.outputs) == self.outputs
        return (
            same_size
            and same_labels
            and has_whole_text_head(settings, weights)
            and super().keeps_heads(settings, weights)
        )

    def forward(self, network: Network, batch: Tensors, seed: Seed = None) -> Tensors:
        if not (self.language_model_weight and "targets" in batch):
            return {"logits": text_logits(self, network, batch, seed)}
        encoder_seed, head_seed = fork(seed, 2)
        states = self.states(network, batch, encoder_seed)
        pooled = network.encoder.pooler(gather_positions(states, _summaries(network, batch)))
        losses = word_losses(network, states[:, :-1], batch["input_ids"][:, 1:])
        return {"logits": _classified(network, pooled, head_seed), "next_token": self.language_model_weight * losses}

    @property
    def loss_names(self) -> tuple[str, ...]:
        return (self.name, "next_token") if self.language_model_weight else (self.name,)

    def loss_weights(self, batch: Tensors) -> Tensors:
        if "targets" not in batch:
            return {}
        extra = {"next_token": neighbour_weights(batch)} if self.language_model_weight else {}
        return {self.name: self.example_weights(batch)} | extra

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return outputs | {self.name: self.example_losses(batch["targets"], outputs["logits"])}

    def example_weights(self, batch: Tensors) -> Tensor:
        return is_example(batch)

    @abc.abstractmethod
    def example_losses(self, targets: Tensor, logits: Tensor) -> Tensor: ...

    def readout(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"logits": outputs["logits"]}

    def serve(self, network: Network, inputs: Tensors) -> Tensors:
        starts = ops.zeros_like(inputs["input_ids"][:, :1])
        return {"logits": self.forward(network, inputs | {"starts": starts})["logits"][:, 0]}

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        return self.with_facts(encode_texts(rows, tokenizer, self.max_seq_length, self.pairs), tokenizer)

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        examples = self.featurize(rows, tokenizer)
        return dataclasses.replace(examples, fields=examples.fields | {"targets": self.targets(rows)})

    def decode(self, examples: Examples, readout: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        answers = self.answers(readout["logits"].astype(float))
        return [row | {"truncated": True} if cut else row for row, cut in zip(answers, examples.notes, strict=True)]


def has_whole_text_head(settings: Mapping[str, Any], weights: Arrays) -> bool:
    """transformers calls the heads for tagging and for multiple choice "classifier" too."""
    architecture = settings.get("architecture") or "ForSequenceClassification"
    return "classifier.bias" in weights and architecture.endswith("ForSequenceClassification")


def stored_labels(settings: Mapping[str, Any]) -> list[str]:
    """Empty if the model's maker named none: transformers then writes LABEL_0, LABEL_1..."""
    labels = list(settings.get("labels") or [])
    return [] if "task" not in settings and labels == [f"LABEL_{i}" for i in range(len(labels))] else labels


def labels_or_numbers(settings: Mapping[str, Any], weights: Arrays) -> tuple[str, ...]:
    """A name for each output of a classifier from elsewhere."""
    size, named = len(weights["classifier.bias"]), settings.get("labels") or []
    return tuple(named if len(named) == size else map(str, range(size)))


def label_tables(labels: Sequence[str]) -> dict[str, Any]:
    """As transformers' config has them."""
    return {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}
