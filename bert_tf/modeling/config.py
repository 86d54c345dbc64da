"""The numbers that define an encoder."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from bert_tf import InputError

if TYPE_CHECKING:
    from bert_tf.modeling.encoder import Architecture

# (blocks, hidden size): base and large from Devlin et al. 2019, the rest from Turc et al. 2019.
SIZES = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}
CONTEXTS = ("bidirectional", "left_to_right", "recurrent")
RELATIVES_FIELDS = ("embedding_size", "share_blocks", "context")
ACTIVATIONS = ("gelu", "gelu_new", "relu", "silu", "tanh", "linear")
# A wrong digit in a config would otherwise fill the memory before any weight could show it wrong.
MAX_BLOCKS, MAX_PARAMETERS = 1000, 5 * 10**9

# In a mean-pooled head, how far the mean outweighs [CLS]. Much more would overflow float16.
MEAN_WEIGHT = 64.0

Layer = int | str  # as in the original, 0 is the first block and -1 the last; or "embeddings"


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """An encoder's shape, under the field names that Google and Hugging Face share. The defaults are BERT-Base.

    Args:
        vocab_size, type_vocab_size, max_position_embeddings: The numbers of token, segment and position embeddings.
        hidden_size, intermediate_size: The widths of the hidden states and of the feed-forward layers.
        num_hidden_layers, num_attention_heads: The numbers of blocks, and of attention heads in each.
        hidden_act: As in transformers, "gelu" is the erf form, and "gelu_new" the tanh form of Google's code.
        hidden_dropout_prob, attention_probs_dropout_prob, initializer_range, layer_norm_eps: As in transformers.
        embedding_size, share_blocks: ALBERT's factorized embeddings and cross-layer weight sharing.
        context: "bidirectional", "left_to_right" (causal, as in GPT) or "recurrent" (as in ELMo).

    >>> config = bert_tf.BertConfig(vocab_size=8000, num_hidden_layers=6)
    """

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu_new"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    embedding_size: int | None = None
    share_blocks: bool = False
    context: str = "bidirectional"

    # A family's subclass overrides these, for the heads and the checkpoint formats.
    reads_segments: ClassVar[bool] = True
    has_biases: ClassVar[bool] = True
    has_final_norm: ClassVar[bool] = False
    has_plain_attention: ClassVar[bool] = True  # zero queries give a mean over the tokens, whatever their positions
    takes_any_positions: ClassVar[bool] = True  # if not, attention ignores `position_ids`
    heads_with_pooler: ClassVar[tuple[str, ...]] = ()  # transformers' head classes that always need a pooler

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            is_size = field.type is int or (field.name == "embedding_size" and value is not None)
            if is_size and not (type(value) is int and value > 0):
                raise InputError(f"{field.name} is {value!r}. It must be a whole number above 0.")
            if field.type is float and not (isinstance(value, int | float) and 0 <= value < 1):
                raise InputError(f"{field.name} is {value!r}. It must be at least 0 and below 1.")
            if field.type is bool and not isinstance(value, bool):
                raise InputError(f"{field.name} is {value!r}. It must be true or false.")
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"hidden_size ({self.hidden_size}) must be a multiple of "
                f"num_attention_heads ({self.num_attention_heads})."
            )
        if self.size > MAX_PARAMETERS or self.num_hidden_layers > MAX_BLOCKS:
            raise InputError(
                f"This shape has {self.num_hidden_layers:,} blocks and about {self.size:,} parameters, but the "
                f"limits are {MAX_BLOCKS:,} and {MAX_PARAMETERS:,}. Check its sizes for a wrong digit."
            )
        if self.hidden_act not in ACTIVATIONS:
            raise InputError(f"hidden_act is {self.hidden_act!r}. It must be one of {', '.join(ACTIVATIONS)}.")
        if self.context not in CONTEXTS:
            raise InputError(f"context is {self.context!r}. It must be one of {', '.join(CONTEXTS)}.")
        if type(self) is not BertConfig and (self.share_blocks or not self.is_bidirectional):
            raise InputError("Only BERT's blocks can be shared, causal or recurrent. Choose another recipe or config.")
        if self.is_recurrent and (2 * self.word_size != self.hidden_size or self.share_blocks):
            raise InputError("A recurrent model needs an embedding_size of half its hidden_size, and shares no blocks.")

    def architecture(self) -> "Architecture":
        """Returns the encoder's parts. A family with other parts overrides this in a subclass."""
        from bert_tf.modeling import relatives  # here, since a config needs no Keras

        return relatives.architecture(self)

    @property
    def is_causal(self) -> bool:
        """Whether attention is left-to-right, so that only the last token sees the whole text."""
        return self.context == "left_to_right"

    @property
    def pooling(self) -> str:
        return "lasttoken" if self.is_causal else "cls"

    @property
    def is_recurrent(self) -> bool:
        return self.context == "recurrent"

    @property
    def is_bidirectional(self) -> bool:
        return self.context == "bidirectional"

    @property
    def allows_mean_pooling(self) -> bool:
        """Whether one more block can average the tokens for transformers; see `checkpoints.pooling_block`."""
        return self.has_plain_attention and self.is_bidirectional and not self.share_blocks

    def depth_of(self, layer: Layer) -> int:
        """Returns how many blocks lie below a layer's output."""
        blocks = self.num_hidden_layers
        if layer == "embeddings":
            return 0
        if not isinstance(layer, int) or not -blocks <= layer < blocks:
            raise InputError(
                f"There is no layer {layer!r}: this model has {blocks} layers. "
                f"Choose from 0 to {blocks - 1}, from -1 to -{blocks} to count from the last, or embeddings."
            )
        return layer % blocks + 1

    @property
    def size(self) -> int:
        """The approximate number of parameters."""
        rows = self.vocab_size + self.max_position_embeddings + self.type_vocab_size
        block = self.hidden_size * (4 * self.hidden_size + 2 * self.intermediate_size)
        return rows * self.word_size + block * (1 if self.share_blocks else self.num_hidden_layers)

    @property
    def word_size(self) -> int:
        """The width of the embedding tables."""
        return self.embedding_size or self.hidden_size

    @property
    def is_plain(self) -> bool:
        """Whether it is BERT's own shape, and not a relative's."""
        return type(self) is BertConfig and not self.fields().keys() & set(RELATIVES_FIELDS)

    def fields(self) -> dict[str, Any]:
        unused = [name for name in RELATIVES_FIELDS if getattr(self, name) == getattr(BertConfig, name)]
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in unused}

    @classmethod
    def named(cls, size: str, **changes: Any) -> Self:
        """Looks up one of BERT's published sizes.

        Args:
            size: "tiny", "mini", "small", "medium", "base" or "large".
            changes: Fields to override.

        Returns:
            The config of that size.

        >>> bert_tf.BertConfig.named("tiny", vocab_size=8000).hidden_size
        128
        """
        if size not in SIZES:
            raise InputError(f"There is no size {size!r}. Choose one of {', '.join(SIZES)}.")
        layers, hidden = SIZES[size]
        config = cls(hidden_size=hidden, num_hidden_layers=layers, num_attention_heads=hidden // 64)
        changes.setdefault("intermediate_size", 4 * hidden)
        return dataclasses.replace(config, **changes)

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any], source: str) -> Self:
        if "vocab_size" not in fields:
            raise InputError(f"{source} has no vocab_size, so it is not a BERT config. Name the model's config file.")
        if fields.get("embedding_size") == fields.get("hidden_size") and not fields.get("share_blocks"):
            fields = {**fields, "embedding_size": None}  # some plain BERTs have the key, and nothing to widen
        try:
            return cls(**{field.name: fields[field.name] for field in dataclasses.fields(cls) if field.name in fields})
        except InputError as error:
            raise InputError(f"{source}: {error}") from error


def parse_layers(names: Sequence[str]) -> tuple[Layer, ...]:
    try:
        return tuple(name if name == "embeddings" else int(name) for name in names)
    except ValueError:
        raise InputError(f"--layers is {','.join(names)}, but a layer is a number such as -1, or embeddings.") from None
