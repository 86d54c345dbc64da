"""Every family, by its `model_type`."""

from bert_tf import InputError
from bert_tf.checkpoints.families.albert import Albert
from bert_tf.checkpoints.families.bert import Bert, UnknownToTransformers
from bert_tf.checkpoints.families.family import Family, Fields
from bert_tf.checkpoints.families.roberta import Roberta
from bert_tf.checkpoints.tokenizer_files import Reader
from bert_tf.modeling.config import BertConfig

FAMILIES: dict[str, Family] = {
    family.model_type: family for family in (Bert(), Roberta(), Albert(), UnknownToTransformers())
}


def named_in(fields: Fields, path: str) -> Family:
    if (kind := str(fields.get("model_type") or "bert")) not in FAMILIES:
        known = ", ".join(name for name in FAMILIES if name != UnknownToTransformers.model_type)
        raise InputError(f"{path} has model_type {kind!r}, which bert-tf would run wrongly. Use one of {known}.")
    return FAMILIES[kind]


def tokenizer_readers() -> dict[str, Reader]:
    """By class, for all but WordPiece."""
    own = (family for family in FAMILIES.values() if family.tokenizer_class != Bert.tokenizer_class)
    return {family.tokenizer_class: family.read_tokenizer for family in own}


def for_new_model(config: BertConfig) -> Family:
    """For one that was pretrained here, or that comes from a format without families."""
    if not config.embedding_size and not config.share_blocks:
        return Bert()
    is_albert = config.embedding_size and config.share_blocks and config.attends_both_ways
    return Albert() if is_albert else UnknownToTransformers()
