"""Uses the masked-LM head to predict the token after each one, or before it."""

from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import MaskedLMHead
from bert_tf.modeling.layers import Seed, Tensor, Tensors
from bert_tf.tasks import layout
from bert_tf.tasks.language_model.task import LanguageModel
from bert_tf.tasks.network import Network, word_cross_entropy


class LanguageModelNetwork(Network):
    task: LanguageModel

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        self.masked_lm = MaskedLMHead(config, dtype, config.hidden_size // len(self.loss_names))

    @property
    def loss_names(self) -> tuple[str, ...]:
        return ("next_token", "previous_token") if self.task.both_ways else ("next_token",)

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        """Returns each token's loss, [R, T - 1]."""
        states, ids = self.encoder(layout.encoder_inputs(batch), seed=seed)["sequence_output"], batch["input_ids"]
        halves = ops.split(states, len(self.loss_names), axis=2)
        outputs = {"next_token": word_losses(self, halves[0][:, :-1], ids[:, 1:])}
        if self.task.both_ways:
            outputs["previous_token"] = word_losses(self, halves[1][:, 1:], ids[:, :-1])
        return outputs

    def loss_weights(self, batch: Tensors) -> Tensors:
        return dict.fromkeys(self.loss_names, layout.has_next(batch))

    def predictions(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {}


def word_losses(network: Network, states: Tensor, targets: Tensor) -> Tensor:
    return word_cross_entropy(targets, network.masked_lm(states, network.encoder.embeddings.words))
