"""ModernBERT's config, kept apart from its layers so that it loads without Keras."""

import dataclasses
from typing import TYPE_CHECKING, Self

from bert_tf import InputError
from bert_tf.modeling.config import BertConfig

if TYPE_CHECKING:
    from bert_tf.modeling.encoder import Architecture

_SHARED_WITH_BERT = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "initializer_range")


@dataclasses.dataclass(frozen=True)
class ModernBertConfig(BertConfig):
    num_hidden_layers: int = 22
    intermediate_size: int = 1152
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.0
    attention_probs_dropout_prob: float = 0.0
    max_position_embeddings: int = 8192
    layer_norm_eps: float = 1e-5

    global_attn_every_n_layers: int = 3  # from the first; the others are local
    local_attention: int = 128  # the width of the sliding window
    global_rope_theta: int | float = 160_000.0
    local_rope_theta: int | float = 10_000.0
    classifier_pooling: str = "cls"

    reads_segments, has_biases, has_final_norm = False, False, True
    has_plain_attention = False
    heads_with_pooler = ("ForTokenClassification", "ForQuestionAnswering")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.classifier_pooling not in ("cls", "mean"):
            raise InputError(f"classifier_pooling is {self.classifier_pooling!r}. It must be cls or mean.")
        for name in ("global_rope_theta", "local_rope_theta"):
            if not (isinstance(theta := getattr(self, name), int | float) and theta > 1):
                raise InputError(f"{name} is {theta!r}. It must be a number above 1.")
        if self.hidden_size // self.num_attention_heads % 2 or self.local_attention < 2:
            raise InputError("ModernBERT needs heads of an even size, and a local_attention of at least 2.")

    @classmethod
    def like(cls, bert: BertConfig) -> Self:
        """Matches a BERT's size. The gated network has three matrices for BERT's two, so it is a third narrower."""
        same = {name: getattr(bert, name) for name in _SHARED_WITH_BERT}
        intermediate_size = 64 * max(1, round(bert.intermediate_size * 2 / 3 / 64))
        return cls(**same, intermediate_size=intermediate_size, classifier_pooling="mean")

    @property
    def size(self) -> int:
        block = 4 * self.hidden_size + 3 * self.intermediate_size
        return self.hidden_size * (self.vocab_size + block * self.num_hidden_layers)

    @property
    def pooling(self) -> str:
        return self.classifier_pooling

    def architecture(self) -> "Architecture":
        from bert_tf.modeling import modernbert

        return modernbert.architecture(self)
