"""The SentencePiece tokenizer that transformers builds for ALBERT and XLM-RoBERTa, from a tokenizer.json's entries."""

from bert_tf.checkpoints.families.family import Fields
from bert_tf.checkpoints.tokenizer_files import TokenizerFiles
from bert_tf.text.json_tokenizer import Description


def unigram(found: TokenizerFiles, before: list[Fields], after: list[Fields]) -> Description:
    """Describes all but the post-processor. `before` and `after` are normalizers around SentencePiece's table."""
    entries = found.description()["model"]["vocab"]
    scheme = "always" if found.options.get("add_prefix_space", True) else "never"
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}
    return {
        "model": {"type": "Unigram", "vocab": entries, "unk_id": ids(found)[found.named.get("unk_token", "<unk>")]},
        "normalizer": {"type": "Sequence", "normalizers": [*before, *table(found), *after]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]},
        "decoder": spaces,
    }


def table(found: TokenizerFiles) -> list[Fields]:
    """Returns the normalizer that holds SentencePiece's table of characters, in a list, or an empty list."""
    normalizer = found.combined.get("normalizer") or {}
    return [step for step in normalizer.get("normalizers") or [normalizer] if step.get("precompiled_charsmap")][:1]


def ids(found: TokenizerFiles) -> dict[str, int]:
    return {token: index for index, (token, _) in enumerate(found.description()["model"]["vocab"])}
