"""Two logits for each token: that the answer starts there, and that it ends there."""

from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import LinearHead
from bert_tf.modeling.layers import Seed, Tensor, Tensors
from bert_tf.tasks import layout
from bert_tf.tasks.network import HeadNetwork, cross_entropy


class SpanNetwork(HeadNetwork):
    targets = "answer_positions"
    output_layer = "span"

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        self.span = LinearHead(config, 2, self.state_size)

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        logits = self.span(self.token_states(batch, seed))  # [R, T, 2]
        # Split by example, so that padding and packed neighbours stay out of the softmax.
        return {"logits": layout.by_example(batch, logits, pad_value=-1e9)}  # [R, S, T, 2]

    def target_weights(self, batch: Tensors) -> Tensor:
        return batch["answer_weights"]

    def target_losses(self, batch: Tensors, outputs: Tensors) -> Tensor:
        losses = cross_entropy(batch["answer_positions"], ops.swapaxes(outputs["logits"], 2, 3))  # [R, S, 2]
        return ops.mean(losses, axis=2)

    def serve(self, inputs: Tensors) -> Tensors:
        logits = self.span(self.token_states(inputs, None))
        return {"start_logits": logits[:, :, 0], "end_logits": logits[:, :, 1]}
