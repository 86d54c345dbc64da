"""A family is one `model_type` of transformers, with its config fields, weight names, tokenizer and heads."""

from collections.abc import Mapping
from typing import Any, ClassVar

from bert_tf.checkpoints.standard_heads import FINE_TUNING_HEADS, NO_HEAD, StandardHead
from bert_tf.checkpoints.tokenizer_files import Rebuilder
from bert_tf.checkpoints.weight_names import NameTable, Weights
from bert_tf.modeling.config import BertConfig
from bert_tf.text.base import BaseTokenizer

Fields = dict[str, Any]  # of config.json
SOLE_VALUES: Fields = {  # in every family
    **dict.fromkeys(("is_decoder", "is_causal", "is_encoder_decoder", "add_cross_attention"), False),
    **{name: {} for name in ("pruned_heads", "per_layer_config", "fusion_config")},
    "transformers_weights": "model.safetensors",
    "configuration_files": [],
}


class Family:
    """The defaults suit a family that differs from BERT only in its names. `tensors` have transformers' names."""

    model_type: ClassVar[str]
    class_prefix: ClassVar[str]  # "Bert", as in BertForMaskedLM
    heads: ClassVar[tuple[str, ...]] = FINE_TUNING_HEADS  # the heads that transformers has a class for
    recipe: ClassVar[str] = "bert"  # for further pretraining, if `takes_pairs` is true

    names: ClassVar[NameTable]
    encoder_prefix: ClassVar[str]  # of the encoder's tensors, in a file that has heads too
    decoder_prefix: ClassVar[str] = "cls.predictions.decoder."  # of the masked-LM head's last layer
    masked_lm_act: ClassVar[str | None] = None  # that head's activation, if it ignores `hidden_act`
    # For each head, the layers that its class names differently from `names`.
    moved: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    bare_pooler: ClassVar[bool] = True  # whether the class that has no head has a pooler

    config_class: ClassVar[type[BertConfig]] = BertConfig
    # Maps our config fields to the family's. None marks a field that it lacks, which keeps its default.
    field_names: ClassVar[Mapping[str, str | None]] = {}
    other_fields: ClassVar[tuple[str, ...]] = ()  # further fields of config.json that it reads, or that are harmless

    tokenizer_class: ClassVar[str] = "BertTokenizer"  # for a model that names none
    tokenizer_rebuilders: ClassVar[Mapping[str, Rebuilder]] = {}  # used for any model that names the class

    def sole_values(self, fields: Fields) -> Fields:
        """Returns the fields of which we support only one value, each with that value."""
        return SOLE_VALUES | {"position_embedding_type": "absolute"}

    def check_tokenizer(self, tokenizer: BaseTokenizer, fields: Fields, path: str) -> None:
        """Refuses a tokenizer with which transformers' model would compute something that ours does not."""

    def read_fields(self, fields: Fields) -> Fields:
        """Renames the fields of config.json to those of `config_class`."""
        found = {ours: fields[theirs] for ours, theirs in self.field_names.items() if theirs and theirs in fields}
        return {name: value for name, value in fields.items() if name not in self.field_names} | found

    def read_tensors(self, tensors: Weights, fields: Fields) -> Weights:
        """Renames tensors to what `names` expects."""
        for layers in self.moved.values():
            tensors = renamed(tensors, {elsewhere: usual for usual, elsewhere in layers.items()})
        return tensors

    def write(self, tensors: Weights, fields: Fields, tokenizer: BaseTokenizer | None) -> tuple[Weights, Fields]:
        """Undoes `read_tensors` and `read_fields`."""
        kind = fields["architectures"][0].removeprefix(self.class_prefix)
        config = {theirs: value for name, value in fields.items() if (theirs := self.field_names.get(name, name))}
        return renamed(tensors, self.moved.get(kind, {})), config

    def runs(self, head: StandardHead, config: BertConfig) -> bool:
        """Whether transformers can run this head as we do. If not, it gets the encoder alone."""
        return head.kind in self.heads and (head.kind != "ForMaskedLM" or self.has_our_masked_lm(config))

    def has_our_masked_lm(self, config: BertConfig) -> bool:
        return self.masked_lm_act in (None, config.hidden_act)

    def stores(self, name: str, head: StandardHead) -> bool:
        """Whether transformers' class for `head` has a place for this weight."""
        is_bare = name.startswith("encoder.") and (self.bare_pooler or not name.startswith("encoder.pooler."))
        return self.names.knows(name) and (is_bare or head != NO_HEAD)

    def saved_as(self, head: StandardHead, config: BertConfig, tokenizer: BaseTokenizer | None) -> "Family":
        return self

    def takes_pairs(self, tokenizer: BaseTokenizer | None) -> bool:
        """Whether it has a next-sentence head, and lays out a pair as pretraining records do."""
        as_berts = tokenizer is None or (tokenizer.separators, tokenizer.second_segment) == (1, 1)
        return "ForPreTraining" in self.heads and as_berts


def renamed(tensors: Weights, layers: Mapping[str, str]) -> Weights:
    """Renames layers by {old: new}, without `.weight` or `.bias`. A renamed layer replaces one of its new name."""
    parts = sorted(((name.rpartition("."), value) for name, value in tensors.items()), key=lambda p: p[0][0] in layers)
    return {layers.get(layer, layer) + dot + leaf: value for (layer, dot, leaf), value in parts}
