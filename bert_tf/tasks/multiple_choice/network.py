"""A logit for each of a question's C choices, which are its example's branches."""

from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead
from bert_tf.modeling.layers import Seed, Tensor, Tensors
from bert_tf.tasks import layout
from bert_tf.tasks.classification.network import PoolingNetwork
from bert_tf.tasks.network import cross_entropy


class MultipleChoiceNetwork(PoolingNetwork):
    def add_heads(self, config: BertConfig, dtype: str) -> None:
        self.classifier = LinearHead(config, 1, self.state_size)

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        starts = batch["choice_starts"]  # [R, S, C]
        outputs = super().forward(layout.branches_as_examples(batch, starts), seed)
        logits = ops.reshape(outputs["logits"], ops.shape(starts))
        exists = ops.arange(ops.shape(starts)[2]) < ops.expand_dims(batch["choice_counts"], 2)
        return {"logits": ops.where(exists, logits, -1e9)}  # not minus infinity, which would make filler NaN

    def target_losses(self, batch: Tensors, outputs: Tensors) -> Tensor:
        return cross_entropy(batch["targets"], outputs["logits"])

    def serve(self, inputs: Tensors) -> Tensors:
        """Takes a row for each choice, and returns [B, 1]. The caller takes the softmax over a question's rows."""
        return {"logits": super().forward(layout.as_batch(inputs))["logits"][:, 0]}
