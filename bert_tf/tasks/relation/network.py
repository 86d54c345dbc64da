"""A linear head on the states of the two markers that open the entities, at `entity_starts` [R, S, 2]."""

from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead
from bert_tf.modeling.layers import Seed, Tensor, Tensors, fork
from bert_tf.tasks import layout
from bert_tf.tasks.classification.network import weights_by_class
from bert_tf.tasks.network import HeadNetwork, cross_entropy
from bert_tf.tasks.relation.task import Relation


class RelationNetwork(HeadNetwork):
    task: Relation

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        self.classifier = LinearHead(config, len(self.task.labels), 2 * self.state_size)
        self.sought_ids = self.task.marker_ids

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        encoder_seed, head_seed = fork(seed, 2)
        positions = layout.in_row(batch, batch["entity_starts"])
        rows, slots, _ = ops.shape(positions)
        states = self.states(batch, encoder_seed, ops.reshape(positions, (rows, 2 * slots)))
        both = ops.reshape(states, (rows, slots, 2 * self.state_size))
        return {"logits": self.classifier(self.dropout(both, head_seed))}

    def target_weights(self, batch: Tensors) -> Tensor:
        return weights_by_class(batch, self.task.class_weights)

    def target_losses(self, batch: Tensors, outputs: Tensors) -> Tensor:
        return cross_entropy(batch["targets"], outputs["logits"])

    def serve(self, inputs: Tensors) -> Tensors:
        ids = inputs["input_ids"]
        places = ops.arange(ops.shape(ids)[1]) * inputs["input_mask"]  # [B, T]
        # The last place that has the id, since [CLS] serves as a marker in some vocabularies.
        found = [ops.max(places * ops.cast(ops.equal(ids, marker), "int32"), 1) for marker in self.sought_ids[::2]]
        return super().serve(inputs | {"entity_starts": ops.expand_dims(ops.stack(found, 1), 1)})
