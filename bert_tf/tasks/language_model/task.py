"""Predicting each token from those before it, as GPT does, and for ELMo also from those after it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from keras import ops

from bert_tf.errors import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import MaskedLMHead, Network
from bert_tf.modeling.layers import Part, Seed, Tensor
from bert_tf.tasks.base import Task
from bert_tf.tasks.batch import Arrays, Tensors, cross_entropy, encoder_inputs
from bert_tf.tasks.examples import Examples, Row
from bert_tf.text.base import BaseTokenizer


def neighbour_weights(batch: Tensors) -> Tensor:
    """[R, T - 1]: 1.0 where a token and the next belong to one example."""
    owners = batch["slots" if "slots" in batch else "input_mask"]
    return ops.cast(ops.equal(owners[..., :-1], owners[..., 1:]) & (owners[..., 1:] > 0), "float32")


def word_losses(network: Network, states: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(targets, network.masked_lm(states, network.encoder.embeddings.words))


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModel(Task):
    name = "language_model"
    both_ways: bool = False  # for a recurrent model, whose states have a half for each direction

    def heads(self, config: BertConfig, dtype: str | None) -> dict[str, Part]:
        return {"masked_lm": MaskedLMHead(config, dtype, config.hidden_size // (1 + self.both_ways))}

    def transformers_config(self) -> dict[str, Any]:
        return {"architectures": ["BertLMHeadModel"]}

    @property
    def loss_names(self) -> tuple[str, ...]:
        return ("next_token", "previous_token") if self.both_ways else ("next_token",)

    def forward(self, network: Network, batch: Tensors, seed: Seed = None) -> Tensors:
        """Each token's loss, [R, T - 1]."""
        states, ids = network.encoder(encoder_inputs(batch), seed=seed)["sequence_output"], batch["input_ids"]
        halves = ops.split(states, len(self.loss_names), axis=2)
        outputs = {"next_token": word_losses(network, halves[0][:, :-1], ids[:, 1:])}
        if self.both_ways:
            outputs["previous_token"] = word_losses(network, halves[1][:, 1:], ids[:, :-1])
        return outputs

    def loss_weights(self, batch: Tensors) -> Tensors:
        return dict.fromkeys(self.loss_names, neighbour_weights(batch))

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return outputs

    def readout(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {}

    def metrics(self, losses: dict[str, float], readout: Arrays) -> dict[str, float]:
        return {"loss": sum(losses.values())} | {f"{name}_loss": loss for name, loss in losses.items()}

    def serve(self, network: Network, inputs: Tensors) -> Tensors:
        return network.encoder(inputs)

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        raise InputError("A language model has no answers to give. Fine-tune it first, or take its vectors.")

    def decode(self, examples: Examples, readout: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        raise NotImplementedError
