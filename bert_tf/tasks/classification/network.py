"""A linear head on a whole text's vector, and the loss of each problem."""

import math
from collections.abc import Mapping
from typing import Any, cast

import keras
import numpy as np
from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead, MaskedLMHead
from bert_tf.modeling.layers import Seed, Tensor, Tensors, fork, gather_positions, initialize
from bert_tf.tasks import layout, metrics
from bert_tf.tasks.classification.regression import PerOutput, Regression
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.classification.whole_text import WholeTextTask
from bert_tf.tasks.embedding import dense
from bert_tf.tasks.embedding.network import pooled_by
from bert_tf.tasks.examples import Arrays
from bert_tf.tasks.facts import EXPORT_OBSTACLE
from bert_tf.tasks.language_model.network import word_losses
from bert_tf.tasks.network import HeadNetwork, TextSignature, class_losses
from bert_tf.tasks.supervised import HeadTask


class PoolingNetwork(HeadNetwork):
    """Runs its `classifier` on one vector for each example. Regression and multiple choice build on it too."""

    @staticmethod
    def uses_pooler(task: HeadTask) -> bool:
        return not task.reads_layers

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        encoder_seed, head_seed = fork(seed, 2)
        return self.classify(self.text_vectors(batch, encoder_seed), head_seed)

    def text_vectors(self, batch: Tensors, seed: Seed) -> Tensor:
        if self.task.reads_layers:  # only the last block's [CLS] is trained to stand for the text
            return self.pooled_states(batch, seed, "mean")
        return self.encoder.pooler(self.pooled_states(batch, seed, self.config.pooling))

    def classify(self, pooled: Tensor, seed: Seed) -> Tensors:
        return {"logits": self.classifier(self.dropout(pooled, seed))}  # [R, S, outputs]


class WholeTextNetwork(PoolingNetwork):
    task: WholeTextTask

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        self.classifier = LinearHead(config, len(self.task.outputs), self.state_size)
        if self.task.language_model_weight:
            self.masked_lm = MaskedLMHead(config, dtype)
        self.windows = self.task.windows
        self.export_obstacle = EXPORT_OBSTACLE if self.task.knowledge_file else None

    def text_vectors(self, batch: Tensors, seed: Seed) -> Tensor:
        if self.task.mean_pooling:
            return self.encoder.pooler(layout.mean_pooled_states(batch, self.states(batch, seed), self.config))
        return super().text_vectors(batch, seed)

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        if self.windows and "in_window" in batch:  # an export's batch has plain rows instead
            return self._pool_windows(batch, seed, self.windows.width, self.windows.sharpness)
        if self.task.language_model_weight and self.targets in batch:
            return self._with_next_token_loss(batch, seed, self.task.language_model_weight)
        return super().forward(batch, seed)

    def _pool_windows(self, batch: Tensors, seed: Seed, width: int, sharpness: float) -> Tensors:
        """Scores each of a row's W windows, and pools the logits of each example. See windows.py."""
        names = {"input_ids": "input_ids", "segment_ids": "segment_ids", "input_mask": "in_window"}
        windows = {name: ops.reshape(batch[source], (-1, width)) for name, source in names.items()}  # [R × W, width]
        outputs, rows = super().forward(layout.as_batch(windows), seed), ops.shape(batch["input_ids"])[0]
        logits = outputs.pop("logits")
        logits = ops.reshape(logits, (rows, 1, -1, logits.shape[-1]))  # [R, 1, W, K]

        belongs = ops.expand_dims(layout.slot_mask(batch)[:, :, ::width], 3)  # [R, S, W, 1]
        count, left_out = ops.maximum(ops.sum(belongs, 2), 1), (belongs - 1) * 1e4
        highest = {name: ops.max(ops.reshape(v, (rows, 1, -1)) + left_out[..., 0], 2) for name, v in outputs.items()}
        if not sharpness:
            return highest | {"logits": ops.sum(belongs * logits, 2) / count}
        return highest | {"logits": (ops.logsumexp(sharpness * logits + left_out, 2) - ops.log(count)) / sharpness}

    def _with_next_token_loss(self, batch: Tensors, seed: Seed, weight: float) -> Tensors:
        encoder_seed, head_seed = fork(seed, 2)
        states = self.states(batch, encoder_seed)
        outputs = self.classify(self.encoder.pooler(gather_positions(states, layout.last_tokens(batch))), head_seed)
        return outputs | {"next_token": weight * word_losses(self, states[:, :-1], batch["input_ids"][:, 1:])}

    @property
    def loss_names(self) -> tuple[str, ...]:
        return (self.task.name, "next_token") if self.task.language_model_weight else (self.task.name,)

    def loss_weights(self, batch: Tensors) -> Tensors:
        weights = super().loss_weights(batch)
        has_next_token_loss = weights and self.task.language_model_weight
        return weights | {"next_token": layout.has_next(batch)} if has_next_token_loss else weights

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return outputs | super().loss_terms(batch, outputs)

    def predictions(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {name: values for name, values in outputs.items() if name != "next_token"}

    def text_signature(self) -> TextSignature:
        inputs = {"serving_text": self.task.row_format.fields}
        # An imported model does not say whether it reads pairs, and a signature cannot have an optional input.
        if self.task.pairs is None and self.config.type_vocab_size > 1:
            inputs["serving_text_pair"] = ("text", "text_pair")
        return TextSignature(inputs, self.text_outputs, self.text_difference)


class ClassSimilarity(keras.layers.Layer):
    """The cosine between a whitened vector and the nearest class's mean. It is fitted after training, not trained."""

    def __init__(self, size: int, classes: int) -> None:
        super().__init__(dtype="float32")
        self.whitening = self.add_weight(shape=(size, size), initializer="zeros", trainable=False)
        self.means = self.add_weight(shape=(size, classes), initializer="zeros", trainable=False)
        self.built = True

    def call(self, vectors: Tensor) -> Tensor:
        whitened = ops.matmul(ops.cast(vectors, "float32"), self.whitening)
        lengths = ops.sqrt(ops.maximum(ops.sum(ops.square(whitened), -1), 1e-24))
        return ops.max(ops.matmul(whitened, self.means), -1) / lengths


class ClassificationNetwork(WholeTextNetwork):
    task: Classification

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        super().add_heads(config, dtype)
        if self.task.min_similarity is not None:
            self.similarity = ClassSimilarity(self.state_size, len(self.task.labels))

    def classify(self, pooled: Tensor, seed: Seed) -> Tensors:
        outputs = super().classify(pooled, seed)
        return outputs if self.task.min_similarity is None else outputs | {"similarity": self.similarity(pooled)}

    def _known_targets(self, batch: Tensors) -> Tensor:
        """A dev row of no class has a target past the last class, if the model was not trained on such rows."""
        return ops.minimum(batch["targets"], len(self.task.labels) - 1)

    def target_weights(self, batch: Tensors) -> Tensor:
        weights = weights_by_class(batch | {"targets": self._known_targets(batch)}, self.task.class_weights)
        return weights * ops.cast(batch["targets"] < len(self.task.labels), "float32")

    def target_losses(self, batch: Tensors, outputs: Tensors) -> Tensor:
        return class_losses(batch, self._known_targets(batch), outputs["logits"])

    def text_outputs(self, served: Tensors, inputs: Tensors) -> Tensors:
        outputs = {name: values for name, values in served.items() if name != "logits"}
        return self._with_label(outputs | {"probabilities": ops.softmax(served["logits"])})

    def _with_label(self, outputs: Tensors) -> Tensors:
        """A signature has no null, so a text that gets no label has an empty string."""
        best, confidence = ops.argmax(outputs["probabilities"], 1), ops.max(outputs["probabilities"], 1)
        is_answered = self.task.rule.answers(best, confidence, outputs.get("similarity", 1))
        return outputs | {"label": _names(("", *self.task.labels), ops.where(is_answered, best + 1, 0))}

    def text_difference(self, outputs: Arrays, predictions: Arrays) -> float:
        expected = {"probabilities": metrics.softmax(predictions["logits"])}
        expected |= {name: values for name, values in predictions.items() if name != "logits"}
        return _difference(outputs, self._with_label(outputs), expected)


class HeadVectorsNetwork(ClassificationNetwork):
    def classify(self, pooled: Tensor, seed: Seed) -> Tensors:
        return {"vector": ops.cast(pooled, "float32")}


class MultiLabelNetwork(WholeTextNetwork):
    task: MultiLabel

    def target_losses(self, batch: Tensors, outputs: Tensors) -> Tensor:
        targets, logits = batch["targets"], outputs["logits"]
        weights = ops.array(self.task.class_weights) if self.task.class_weights else 1.0
        return ops.mean(weights * targets * ops.softplus(-logits) + (1 - targets) * ops.softplus(logits), -1)

    def text_outputs(self, served: Tensors, inputs: Tensors) -> Tensors:
        return self._with_labels(ops.sigmoid(served["logits"]))

    def _with_labels(self, probabilities: Tensor) -> Tensors:
        """A signature's outputs are rectangular, so a label that does not apply is an empty string."""
        numbers = ops.where(probabilities > 0.5, 1 + ops.arange(len(self.task.labels)), 0)
        return {"labels": _names(("", *self.task.labels), numbers), "probabilities": probabilities}

    def text_difference(self, outputs: Arrays, predictions: Arrays) -> float:
        expected = {"probabilities": metrics.sigmoid(predictions["logits"])}
        return _difference(outputs, self._with_labels(outputs["probabilities"]), expected)


class RegressionNetwork(WholeTextNetwork):
    task: Regression

    @staticmethod
    def uses_pooler(task: Any) -> bool:
        return not (task.reads_layers or task.head_pooling)

    @property
    def state_size(self) -> int:
        """The size of the vector that the classifier reads."""
        return (self._pooled_size, *self.task.dense_sizes)[-1] if self.task.head_pooling else super().state_size

    @property
    def _pooled_size(self) -> int:
        return self.config.hidden_size * len(self.task.head_pooling.split("+"))

    def text_vectors(self, batch: Tensors, seed: Seed) -> Tensor:
        if not (pooling := self.task.head_pooling):
            return super().text_vectors(batch, seed)
        if pooling == "cls":  # the last block then runs only at [CLS]
            pooled = ops.cast(self.pooled_states(batch, seed, "cls"), "float32")
        else:
            pooled = pooled_by(pooling, batch, ops.cast(self.states(batch, seed), "float32"))
        return dense.run(self.dense, self.task.dense_activations, pooled)

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        """The head's weights are in the units of the targets, so a new head starts at their mean and on their scale."""
        super().add_heads(config, dtype)
        self.dense = dense.new_layers(config, self._pooled_size, self.task.dense_sizes, self.task.dense_activations)
        kernel, usual = self.classifier.kernel, self.classifier.kernel.deferred_initializer
        kernel.deferred_initializer = lambda shape: usual(shape) * np.array(self.task.target_scale, np.float32)
        initialize(kernel)
        cast(Tensor, self.classifier.bias).assign(np.full(len(self.task.outputs), self.task.target_mean, np.float32))

    @property
    def weight_scales(self) -> Mapping[str, PerOutput]:
        return {f"classifier.{name}": self.task.target_scale for name in ("kernel", "bias")}

    def _values(self, logits: Tensor) -> Tensor:
        activation = {"sigmoid": ops.sigmoid, "tanh": ops.tanh}.get(self.task.activation, lambda x: x)
        return activation(logits if self.task.target_names else logits[..., 0])

    def target_losses(self, batch: Tensors, outputs: Tensors) -> Tensor:
        logits, targets = outputs["logits"], batch["targets"]
        if self.task.binary_labels:
            return ops.binary_crossentropy(targets, logits[..., 0], from_logits=True)
        squares = ops.square((self._values(logits) - targets) / self.task.target_scale)
        return ops.mean(squares, -1) if self.task.target_names else squares

    @property
    def _field(self) -> str:
        return "values" if self.task.target_names else "value"

    def text_outputs(self, served: Tensors, inputs: Tensors) -> Tensors:
        return {self._field: self._values(served["logits"])}

    def text_difference(self, outputs: Arrays, predictions: Arrays) -> float:
        return float(np.abs(outputs[self._field] - self.task.values(predictions["logits"])).max())


def weights_by_class(batch: Tensors, class_weights: tuple[float, ...] | None) -> Tensor:
    return layout.is_example(batch) * (ops.take(ops.array(class_weights), batch["targets"]) if class_weights else 1.0)


def _names(labels: tuple[str, ...], indices: Tensor) -> Tensor:
    return ops.take(ops.convert_to_tensor(labels, "string"), indices, axis=0)


def _difference(outputs: Arrays, relabelled: Tensors, expected: Arrays) -> float:
    """Checks the labels against the signature's own numbers, since rounding may break a near tie either way."""
    if not all(np.all(outputs[name] == values) for name, values in relabelled.items()):
        return math.inf
    return max(float(np.abs(outputs[name] - values).max()) for name, values in expected.items())
