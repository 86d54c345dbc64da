"""The masked-LM head, turned to predict each token's neighbour."""

from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import MaskedLMHead
from bert_tf.modeling.layers import Seed, Tensor, Tensors, fork, gather_positions
from bert_tf.tasks import layout
from bert_tf.tasks.language_model.task import LanguageModel, WithNextTokenLoss
from bert_tf.tasks.network import Network, TextSignature, word_cross_entropy


class LanguageModelNetwork(Network):
    task: LanguageModel

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        self.masked_lm = MaskedLMHead(config, dtype, config.hidden_size // len(self.loss_names))

    @property
    def loss_names(self) -> tuple[str, ...]:
        return ("next_token", "previous_token") if self.task.both_ways else ("next_token",)

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        """Each token's loss, [R, T - 1]."""
        states, ids = self.encoder(layout.encoder_inputs(batch), seed=seed)["sequence_output"], batch["input_ids"]
        halves = ops.split(states, len(self.loss_names), axis=2)
        outputs = {"next_token": _word_losses(self, halves[0][:, :-1], ids[:, 1:])}
        if self.task.both_ways:
            outputs["previous_token"] = _word_losses(self, halves[1][:, 1:], ids[:, :-1])
        return outputs

    def loss_weights(self, batch: Tensors) -> Tensors:
        return dict.fromkeys(self.loss_names, layout.has_next(batch))

    def predictions(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {}


class NextTokenLossNetwork(Network):
    """Goes around a `PoolingNetwork`, and takes both losses from one pass of the encoder."""

    task: WithNextTokenLoss
    exports_vectors = False

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        self._inner = self.task.task.network(self.encoder)
        self.classifier, self.masked_lm = self._inner.classifier, MaskedLMHead(config, dtype)

    @property
    def loss_names(self) -> tuple[str, ...]:
        return (*self._inner.loss_names, "next_token")

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        if self._inner.targets not in batch:
            return self._inner.forward(batch, seed)
        encoder_seed, head_seed = fork(seed, 2)
        states = self._inner.states(batch, encoder_seed)
        outputs = self._inner.classify(
            self.encoder.pooler(gather_positions(states, layout.last_tokens(batch))), head_seed
        )
        losses = _word_losses(self, states[:, :-1], batch["input_ids"][:, 1:])
        return outputs | {"next_token": self.task.language_model_weight * losses}

    def loss_weights(self, batch: Tensors) -> Tensors:
        weights = self._inner.loss_weights(batch)
        return weights | {"next_token": layout.has_next(batch)} if weights else {}

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return outputs | self._inner.loss_terms(batch, outputs)

    def predictions(self, batch: Tensors, outputs: Tensors) -> Tensors:
        return {"logits": outputs["logits"]}

    def serve(self, inputs: Tensors) -> Tensors:
        return self._inner.serve(inputs)

    def text_signature(self) -> TextSignature | None:
        return self._inner.text_signature()


def _word_losses(network: Network, states: Tensor, targets: Tensor) -> Tensor:
    return word_cross_entropy(targets, network.masked_lm(states, network.encoder.embeddings.words))
