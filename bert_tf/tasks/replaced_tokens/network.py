"""A logit for each token."""

from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.electra import DiscriminatorHead
from bert_tf.modeling.layers import Seed, Tensors
from bert_tf.tasks import layout
from bert_tf.tasks.network import Network


class ReplacedTokensNetwork(Network):
    def add_heads(self, config: BertConfig, dtype: str) -> None:
        self.discriminator = DiscriminatorHead(config, dtype)

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        logits = self.discriminator(self.encoder(layout.encoder_inputs(batch), seed=seed)["sequence_output"])
        return {
            "scores": layout.by_example(batch, ops.expand_dims(ops.sigmoid(logits), 2), 0.0)[:, :, :, 0]
        }  # [R, S, T]

    def serve(self, inputs: Tensors) -> Tensors:
        outputs = self.encoder(inputs)
        return outputs | {"logits": self.discriminator(outputs["sequence_output"])}
