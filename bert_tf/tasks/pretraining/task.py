"""BERT's two pretraining objectives: guess the masked tokens, and tell whether the second text follows the first.

Besides the usual fields, a batch has, for up to P masked tokens in each example:

    masked_lm_positions                 [R, S, P]   counted from the example's [CLS]
    masked_lm_ids, masked_lm_weights    [R, S, P]   the hidden tokens; weight 0 marks an unused place
    next_sentence_labels                [R, S]      1 means that the second text is a random one
    span_before, span_after             [R, S, P]   for SpanBERT: the positions just outside each token's span
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from keras import ops

from bert_tf.errors import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead, MaskedLMHead, Network, SpanBoundaryHead
from bert_tf.modeling.layers import Part, Seed, Tensor
from bert_tf.tasks.base import Task
from bert_tf.tasks.batch import Arrays, Tensors, cross_entropy, encoder_inputs, is_example
from bert_tf.tasks.examples import Examples, Row, text_field
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.vocabulary import MASK

GUESSES_PER_MASK = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining(Task):
    name = "pretraining"
    next_sentence: bool = True  # ALBERT has the same head tell the order of two texts
    span_boundary: bool = False  # SpanBERT: also guess each masked token from the two ends of its span

    @classmethod
    def recognize(cls, settings: Mapping[str, Any], weights: Arrays, max_length: int) -> Self | None:
        next_sentence = {"next_sentence.bias", "encoder.pooler.dense.bias"} <= weights.keys()
        return cls(max_seq_length=max_length, next_sentence=next_sentence) if "masked_lm.bias" in weights else None

    @property
    def uses_pooler(self) -> bool:
        return self.next_sentence

    def heads(self, config: BertConfig, dtype: str | None) -> dict[str, Part]:
        heads: dict[str, Part] = {"masked_lm": MaskedLMHead(config, dtype)}
        if self.next_sentence:
            heads["next_sentence"] = LinearHead(config, 2)
        if self.span_boundary:
            heads["span_boundary"] = SpanBoundaryHead(config, dtype)
        return heads

    def transformers_config(self) -> dict[str, Any]:
        return {"architectures": ["BertForPreTraining" if self.next_sentence else "BertForMaskedLM"]}

    def forward(self, network: Network, batch: Tensors, seed: Seed = None) -> Tensors:
        ends = ["span_before", "span_after"] if self.span_boundary and "span_before" in batch else []
        starts, words = ops.expand_dims(batch["starts"], 2), network.encoder.embeddings.words
        positions = ops.concatenate([starts, *(starts + batch[name] for name in ("masked_lm_positions", *ends))], 2)
        inputs = encoder_inputs(batch, ops.reshape(positions, (ops.shape(positions)[0], -1)))
        states = network.encoder(inputs, seed=seed)["sequence_output"]
        states = ops.reshape(states, (*ops.shape(positions), states.shape[-1]))
        masked, *outside = ops.split(states[:, :, 1:], 1 + len(ends), axis=2)  # each [R, S, P, H]

        outputs = {"masked_lm": network.masked_lm(masked, words)}
        if outside:
            place = batch["masked_lm_positions"] - batch["span_before"]
            outputs["span_boundary"] = network.span_boundary(*outside, place, words)
        if self.next_sentence:
            outputs["next_sentence"] = network.next_sentence(network.encoder.pooler(states[:, :, 0]))
        return outputs

    @property
    def loss_names(self) -> tuple[str, ...]:
        return ("masked_lm", *(name for name in ("next_sentence", "span_boundary") if getattr(self, name)))

    def _targets(self, batch: Tensors, name: str) -> Tensor:
        return batch["next_sentence_labels" if name == "next_sentence" else "masked_lm_ids"]

    def loss_weights(self, batch: Tensors) -> Tensors:
        if "masked_lm_ids" not in batch:
            return {}
        return {
            name: is_example(batch) if name == "next_sentence" else batch["masked_lm_weights"]
            for name in self.loss_names
        }

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {name: cross_entropy(self._targets(batch, name), logits) for name, logits in outputs.items()}

    def readout(self, batch: Tensors, outputs: Tensors) -> Tensors:
        if "masked_lm_ids" not in batch:
            scores, ids = ops.top_k(ops.softmax(outputs["masked_lm"][:, :, 0]), GUESSES_PER_MASK)
            return {"scores": scores, "ids": ids}
        readout: Tensors = {}
        for name, weights in self.loss_weights(batch).items():
            right = ops.equal(ops.argmax(outputs[name], axis=-1), self._targets(batch, name))
            readout |= {f"{name}_right": ops.cast(right, "float32") * weights, f"{name}_weights": weights}
        return readout

    def metrics(self, losses: dict[str, float], readout: Arrays) -> dict[str, float]:
        """Under the original's names."""
        metrics = {"loss": sum(losses.values())}
        for name, loss in losses.items():
            accuracy = readout[f"{name}_right"].sum(dtype=float) / readout[f"{name}_weights"].sum(dtype=float)
            metrics |= {f"{name}_loss": loss, f"{name}_accuracy": float(accuracy)}
        return metrics

    def serve(self, network: Network, inputs: Tensors) -> Tensors:
        outputs = network.encoder(inputs)
        outputs["logits"] = network.masked_lm(outputs["sequence_output"], network.encoder.embeddings.words)
        if self.next_sentence:
            outputs["next_sentence_logits"] = network.next_sentence(outputs["pooled_output"])
        return outputs

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        """An example for each [MASK], so that in a long text every mask has the tokens around it."""
        room = self.max_seq_length - 2
        texts, positions, notes = [], [], []
        for number, row in enumerate(rows, 1):
            text = text_field(row, "text", number)
            *before, last = text.split(MASK)
            ids, *rest = tokenizer.batch_ids([*map(str.rstrip, before), last])  # a hidden word has its space in it
            if not rest and text.strip():
                raise InputError(f"This model fills masks, but there is no {MASK} in {text[:60]!r}. Put one in.")
            masks = []
            for part in rest:
                masks.append(len(ids))
                ids += [tokenizer.mask_id, *part]
            for mask in masks or [-1]:  # a blank line still needs an example, to get its row of output
                first = max(0, min(mask - room // 2, len(ids) - room))
                texts.append([ids[first : first + room]])
                positions.append([1 + mask - first])
                notes.append((number, len(masks), len(ids) > room))
        return Examples.from_ids(tokenizer, texts, {"masked_lm_positions": np.array(positions, np.int32)}, notes)

    def decode(self, examples: Examples, readout: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        def token(index: int) -> str:  # the word table may have spare rows
            return tokenizer.readable(index) if index < len(tokenizer.vocabulary) else f"[{index}]"

        guesses = (
            [{"token": token(i), "score": score} for i, score in zip(ids, scores, strict=True)]
            for ids, scores in zip(readout["ids"].tolist(), readout["scores"].tolist(), strict=True)
        )
        return [
            {"masks": [next(guesses) for _ in group][:count], **({"truncated": True} if truncated else {})}
            for (_, count, truncated), group in itertools.groupby(examples.notes)
        ]
