"""RoBERTa's and ALBERT's tokenizers in a model folder."""

from typing import Any

from bert_tf import files
from bert_tf.checkpoints.model_files import Locate
from bert_tf.errors import InputError
from bert_tf.files import limits
from bert_tf.text.byte_pairs import ALPHABET, BytePairTokenizer
from bert_tf.text.sentence_pieces import SentencePieceTokenizer

NAMES = PIECES, MERGES = "vocab.json", "merges.txt"  # RoBERTa's, where there is no tokenizer.json


def read_roberta(
    locate: Locate, options: dict[str, Any], combined: dict[str, Any], added: dict[int, str]
) -> BytePairTokenizer:
    model = combined.get("model", {})
    if not model and (pieces := locate(PIECES)) and (merges := locate(MERGES)):
        lines = [line for line in files.read_text(merges).split("\n") if line.strip() and line[:8] != "#version"]
        model = {"vocab": files.read_json(pieces), "merges": lines}
    if "merges" not in model:
        raise InputError(f"The model has no tokenizer.json of RoBERTa's, nor {PIECES} and {MERGES}. Copy them to it.")
    entries = {index: token for token, index in model["vocab"].items()} | added
    _check_size(max(entries))
    vocabulary = [entries.get(index, "") for index in range(max(entries) + 1)]
    if missing := sorted(ALPHABET.union(BytePairTokenizer.SPECIAL) - set(vocabulary)):
        raise InputError(f"The model's vocabulary lacks {missing[0]!r}, so it is not RoBERTa's. Use another model.")
    listed = (pair.split() if isinstance(pair, str) else pair for pair in model["merges"])
    pairs = [(left, right) for left, right in listed]
    return BytePairTokenizer(vocabulary, pairs, bool(options.get("add_prefix_space")))


def read_albert(options: dict[str, Any], combined: dict[str, Any]) -> SentencePieceTokenizer:
    if not isinstance(entries := combined.get("model", {}).get("vocab"), list):
        raise InputError(
            "The model has no tokenizer.json of ALBERT's. To make one from spiece.model, open the tokenizer with "
            "transformers and call save_pretrained."
        )
    _check_size(len(entries))
    if options.get("keep_accents") or not options.get("add_prefix_space", True):
        raise InputError(
            "The model's tokenizer has keep_accents on or add_prefix_space off, so bert-tf would give it the wrong "
            "ids. Use another model."
        )
    normalizer = combined.get("normalizer") or {}
    tables = (step.get("precompiled_charsmap") for step in normalizer.get("normalizers", [normalizer]))
    scored = [(token, score) for token, score in entries]
    return SentencePieceTokenizer(scored, next(filter(None, tables), None), options.get("do_lower_case", True))


def _check_size(size: int) -> None:
    limits.check(size, limits.VOCABULARY, "The model's vocabulary", "Check its tokenizer's files.", "entries")
