"""Every family, by its `model_type`."""

from bert_tf import InputError
from bert_tf.checkpoints.families.albert import Albert
from bert_tf.checkpoints.families.bert import Bert, UnknownToTransformers
from bert_tf.checkpoints.families.deberta import Deberta
from bert_tf.checkpoints.families.distilbert import DistilBert
from bert_tf.checkpoints.families.electra import Electra
from bert_tf.checkpoints.families.family import Family, Fields
from bert_tf.checkpoints.families.modernbert import ModernBert
from bert_tf.checkpoints.families.mpnet import MPNet
from bert_tf.checkpoints.families.roberta import Roberta
from bert_tf.checkpoints.families.xlm_roberta import XlmRoberta
from bert_tf.checkpoints.tokenizer_files import Rebuilder
from bert_tf.modeling.config import BertConfig

_ALL = Bert, Roberta, XlmRoberta, Albert, DistilBert, MPNet, Electra, ModernBert, Deberta, UnknownToTransformers
FAMILIES: dict[str, Family] = {family.model_type: family() for family in _ALL}


def named_in(fields: Fields, path: str) -> Family:
    if (name := str(fields.get("model_type") or "bert")) not in FAMILIES:
        known = ", ".join(other for other in FAMILIES if other != UnknownToTransformers.model_type)
        raise InputError(f"{path} has model_type {name!r}, which bert-tf would run wrongly. Use one of {known}.")
    return FAMILIES[name]


def tokenizer_rebuilders() -> dict[str, Rebuilder]:
    return {name: build for family in FAMILIES.values() for name, build in family.tokenizer_rebuilders.items()}


def for_new_model(config: BertConfig) -> Family:
    """Chooses the family of a model that was pretrained here, or whose format names none."""
    if type(config) is not BertConfig:
        return next(family for family in FAMILIES.values() if family.config_class is type(config))
    if not config.embedding_size and not config.share_blocks:
        return Bert()
    is_albert = config.embedding_size and config.share_blocks and config.is_bidirectional
    return Albert() if is_albert else UnknownToTransformers()
