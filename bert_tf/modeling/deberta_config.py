"""DeBERTa's config, kept apart from its layers so that it loads without Keras."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from bert_tf import InputError
from bert_tf.modeling.config import ACTIVATIONS, BertConfig

if TYPE_CHECKING:
    from bert_tf.modeling.encoder import Architecture

_TERMS = ("", "c2p", "p2c", "c2p|p2c")


@dataclasses.dataclass(frozen=True)
class DebertaConfig(BertConfig):
    """The defaults are transformers', which turn off most of what the released models use."""

    hidden_size: int = 1536
    num_hidden_layers: int = 24
    num_attention_heads: int = 24
    intermediate_size: int = 6144
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-7

    takes_any_positions: ClassVar[bool] = False

    has_segments: bool = False  # if not, it takes segment ids and ignores them
    position_biased_input: bool = True  # whether the embeddings include absolute positions
    relative_attention: bool = False
    pos_att_type: str = ""  # the terms of a score besides content to content: "c2p", "p2c" or "c2p|p2c"
    max_relative_positions: int = 512  # greater distances all look alike
    position_buckets: int | None = None  # in each direction; None gives each distance an embedding of its own
    norm_rel_ebd: str = "none"  # or "layer_norm", for the distances' embeddings
    share_att_key: bool = False  # whether distances use the same query and key layers as tokens
    conv_kernel_size: int | None = None  # of a convolution beside the first block
    conv_act: str = "tanh"
    pooler_hidden_act: str = "gelu"

    def __post_init__(self) -> None:
        buckets, width = self.position_buckets, self.conv_kernel_size
        if buckets is not None and not (type(buckets) is int and 2 <= buckets // 2 < self.max_relative_positions - 1):
            raise InputError(
                f"position_buckets is {buckets!r}. It must be at least 4, and half of it must be well below "
                f"max_relative_positions ({self.max_relative_positions})."
            )
        if width is not None and not (type(width) is int and width > 0 and width % 2):
            raise InputError(f"conv_kernel_size is {width!r}. It must be an odd number above 0.")
        choices = {"pos_att_type": _TERMS, "norm_rel_ebd": ("none", "layer_norm")}
        for name, allowed in (choices | dict.fromkeys(("conv_act", "pooler_hidden_act"), ACTIVATIONS)).items():
            if (value := getattr(self, name)) not in allowed:
                raise InputError(f"{name} is {value!r}. It must be one of {', '.join(map(repr, allowed))}.")
        if self.relative_attention and not self.terms:
            raise InputError("relative_attention needs a pos_att_type, such as 'c2p|p2c'.")
        super().__post_init__()

    @property
    def terms(self) -> list[str]:
        return self.pos_att_type.split("|") if self.pos_att_type else []

    @property
    def span(self) -> int:
        """The number of distance embeddings in each direction."""
        return self.position_buckets or self.max_relative_positions

    @property
    def size(self) -> int:
        rows = 2 * self.max_relative_positions + (self.conv_kernel_size or 0) * self.hidden_size
        return super().size + rows * self.hidden_size

    @property
    def reads_segments(self) -> bool:  # type: ignore[override]
        return self.has_segments

    @property
    def has_plain_attention(self) -> bool:  # type: ignore[override]
        """Zero query and key layers cancel the distances' terms too, if distances go through those layers."""
        return self.share_att_key or not self.relative_attention

    def architecture(self) -> "Architecture":
        from bert_tf.modeling import deberta

        return deberta.ARCHITECTURE
