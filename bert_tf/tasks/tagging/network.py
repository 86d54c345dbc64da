"""A linear head on each token's state, optionally after a BiLSTM."""

from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead
from bert_tf.modeling.layers import Seed, Tensor, Tensors, fork
from bert_tf.modeling.recurrent import BiLSTM
from bert_tf.tasks import layout
from bert_tf.tasks.facts import EXPORT_OBSTACLE
from bert_tf.tasks.network import HeadNetwork, class_losses
from bert_tf.tasks.tagging.task import Tagging


class TaggingNetwork(HeadNetwork):
    task: Tagging

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        task, size = self.task, 2 * self.task.lstm_size if self.task.lstm_layers else self.state_size
        if task.lstm_layers:
            self.lstm = BiLSTM(config, self.state_size, task.lstm_size, task.lstm_layers, dtype)
        self.classifier = LinearHead(config, len(task.labels), size)
        self.export_obstacle = EXPORT_OBSTACLE if task.knowledge_file else None

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        encoder_seed, lstm_seed, head_seed = fork(seed, 3)
        states = self.token_states(batch, encoder_seed)
        if self.task.lstm_layers:
            states = self.lstm(states, layout.text_slots(batch), seed=lstm_seed)
        return {"logits": self.classifier(self.dropout(states, head_seed))}  # [R, T, labels]

    def target_weights(self, batch: Tensors) -> Tensor:
        return ops.cast(batch["targets"] > 0, "float32")

    def target_losses(self, batch: Tensors, outputs: Tensors) -> Tensor:
        return class_losses(batch, ops.maximum(batch["targets"] - 1, 0), outputs["logits"])

    def predictions(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """Returns each example's best labels from its [CLS] on, [R, S, T], and for labelled examples the logits too."""
        best = ops.expand_dims(ops.argmax(outputs["logits"], axis=2), 2)  # [R, T, 1]
        logits = {"logits": layout.by_example(batch, outputs["logits"], 0.0)} if self.targets in batch else {}
        return {"best": layout.by_example(batch, best, pad_value=0)[:, :, :, 0]} | logits

    def serve(self, inputs: Tensors) -> Tensors:
        return self.forward(inputs)
