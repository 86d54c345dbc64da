"""The masked-LM and next-sentence heads, and SpanBERT's.

Besides the usual fields, a batch has, for up to P masked tokens in each example:

    masked_lm_positions                 [R, S, P]   counted from the example's [CLS]
    masked_lm_ids, masked_lm_weights    [R, S, P]   the hidden tokens; weight 0 marks an unused place
    next_sentence_labels                [R, S]      1 means that the second text is a random one
    span_before, span_after             [R, S, P]   for SpanBERT: the positions just outside each token's span
"""

from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead, MaskedLMHead, SpanBoundaryHead
from bert_tf.modeling.layers import Seed, Tensor, Tensors
from bert_tf.tasks import layout
from bert_tf.tasks.embedding.network import dense_layers
from bert_tf.tasks.network import Network, word_cross_entropy
from bert_tf.tasks.pretraining.task import GUESSES_PER_MASK, Pretraining


class PretrainingNetwork(Network):
    task: Pretraining

    @staticmethod
    def uses_pooler(task: Pretraining) -> bool:
        return task.next_sentence

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        self.masked_lm = MaskedLMHead(config, dtype)
        if self.task.next_sentence:
            self.next_sentence = LinearHead(config, 2)
        if self.task.span_boundary:
            self.span_boundary = SpanBoundaryHead(config, dtype)
        if self.task.vectors:  # its Dense layers are only carried into the saved model
            self.dense = dense_layers(self.task.vectors, config)
            for layer in self.dense:
                layer.trainable = False

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        ends = ["span_before", "span_after"] if self.task.span_boundary and "span_before" in batch else []
        words, cls = self.encoder.embeddings.words, ops.expand_dims(layout.first_tokens(batch), 2)
        positions = ops.concatenate([cls, *(layout.in_row(batch, batch[n]) for n in ("masked_lm_positions", *ends))], 2)
        inputs = layout.encoder_inputs(batch, ops.reshape(positions, (ops.shape(positions)[0], -1)))
        states = self.encoder(inputs, seed=seed)["sequence_output"]
        states = ops.reshape(states, (*ops.shape(positions), states.shape[-1]))
        masked, *outside = ops.split(states[:, :, 1:], 1 + len(ends), axis=2)  # each [R, S, P, H]

        outputs = {"masked_lm": self.masked_lm(masked, words)}
        if outside:
            place = batch["masked_lm_positions"] - batch["span_before"]
            outputs["span_boundary"] = self.span_boundary(*outside, place, words)
        if self.task.next_sentence:
            outputs["next_sentence"] = self.next_sentence(self.encoder.pooler(states[:, :, 0]))
        return outputs

    @property
    def loss_names(self) -> tuple[str, ...]:
        return ("masked_lm", *(name for name in ("next_sentence", "span_boundary") if getattr(self.task, name)))

    def _targets(self, batch: Tensors, name: str) -> Tensor:
        return batch["next_sentence_labels" if name == "next_sentence" else "masked_lm_ids"]

    def loss_weights(self, batch: Tensors) -> Tensors:
        if "masked_lm_ids" not in batch:
            return {}
        return {
            name: layout.is_example(batch) if name == "next_sentence" else batch["masked_lm_weights"]
            for name in self.loss_names
        }

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {name: word_cross_entropy(self._targets(batch, name), logits) for name, logits in outputs.items()}

    def predictions(self, batch: Tensors, outputs: Tensors) -> Tensors:
        if "masked_lm_ids" not in batch:
            scores, ids = ops.top_k(ops.softmax(outputs["masked_lm"][:, :, 0]), GUESSES_PER_MASK)
            return {"scores": scores, "ids": ids}
        predictions: Tensors = {}
        for name, weights in self.loss_weights(batch).items():
            right = ops.equal(ops.argmax(outputs[name], axis=-1), self._targets(batch, name))
            predictions |= {f"{name}_right": ops.cast(right, "float32") * weights, f"{name}_weights": weights}
        return predictions

    def serve(self, inputs: Tensors) -> Tensors:
        outputs = self.encoder(inputs)
        outputs["logits"] = self.masked_lm(outputs["sequence_output"], self.encoder.embeddings.words)
        if self.task.next_sentence:
            outputs["next_sentence_logits"] = self.next_sentence(outputs["pooled_output"])
        return outputs
