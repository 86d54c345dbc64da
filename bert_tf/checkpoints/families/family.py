"""All that a `model_type` of transformers has of its own: config fields, weight names, tokenizer, heads and classes."""

from typing import Any, ClassVar

from bert_tf.checkpoints.standard_heads import FINE_TUNING_HEADS, StandardHead
from bert_tf.checkpoints.tokenizer_files import TokenizerFiles
from bert_tf.checkpoints.weight_names import NameTable, Weights
from bert_tf.modeling.config import BertConfig
from bert_tf.text.base import BaseTokenizer

Fields = dict[str, Any]  # of config.json
ENDS = {"kernel": "weight", "bias": "bias", "gamma": "weight", "beta": "bias"}  # of PyTorch's names


class Family:
    """`tensors` have transformers' names. The methods suit a family that differs from BERT only in its names."""

    model_type: ClassVar[str]
    class_prefix: ClassVar[str]  # "Bert", as in BertForMaskedLM
    heads: ClassVar[tuple[str, ...]] = FINE_TUNING_HEADS  # the kinds that it has a class for
    names: ClassVar[NameTable]
    encoder_prefix: ClassVar[str]  # how the names of the encoder's tensors start, in a file that has heads too
    masked_lm_prefix: ClassVar[str] = "cls.predictions."  # and those of that head's
    tokenizer_class: ClassVar[str] = "BertTokenizer"  # where a model names none
    config_class: ClassVar[type[BertConfig]] = BertConfig

    def read_tokenizer(self, found: TokenizerFiles) -> BaseTokenizer:
        """For a `tokenizer_class` of its own. Any model that names that class is read with it."""
        raise NotImplementedError

    def sole_values(self, fields: Fields) -> Fields:
        """The fields for which we run just one value, with that value."""
        return {"position_embedding_type": "absolute", "is_decoder": False, "pruned_heads": {}}

    def read_fields(self, fields: Fields) -> Fields:
        """Under the config's names."""
        return fields

    def read_tensors(self, tensors: Weights, fields: Fields) -> Weights:
        """As `names` expects them."""
        return tensors

    def write(self, tensors: Weights, fields: Fields, tokenizer: BaseTokenizer | None) -> tuple[Weights, Fields]:
        """Undoes the two above."""
        return tensors, fields

    def runs(self, head: StandardHead, config: BertConfig) -> bool:
        """Whether one of its classes gives our answers. If not, transformers gets the encoder alone."""
        return head.kind in self.heads

    def saved_as(self, head: StandardHead, config: BertConfig, tokenizer: BaseTokenizer | None) -> "Family":
        return self
