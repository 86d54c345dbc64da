"""The tokenizer's part of a model folder."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from bert_tf import InputError, files, log
from bert_tf.checkpoints import forms
from bert_tf.checkpoints.model_files import Locate, optional_json
from bert_tf.files import limits
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.tokenizer import WordPieceTokenizer
from bert_tf.text.vocabulary import CLS, CONTINUATION, SEP, UNK, read_vocabulary, write_vocabulary

VOCABULARY, OPTIONS, ADDED = "vocab.txt", "tokenizer_config.json", "added_tokens.json"
COMBINED = "tokenizer.json"  # transformers 5 saves this instead of vocab.txt
PIECES, MERGES = "vocab.json", "merges.txt"  # byte pairs, where there is no tokenizer.json
NAMES = (VOCABULARY, OPTIONS, COMBINED, ADDED, PIECES, MERGES)
_MOST_GAPS = 100_000  # ids without an entry
_ROLES = ("cls_token", "sep_token", "unk_token", "pad_token", "mask_token")  # in the order of a tokenizer's SPECIAL
_WORDPIECE_CLASSES = {"Bert", "DistilBert", "Electra", "MobileBert", "PreTrainedTokenizerFast", "TokenizersBackend"}

_TOKEN = {"content": str, "id": int}
_NORMALIZER = {"precompiled_charsmap": str}
_OPTIONS_FORM = {
    "tokenizer_class": str,
    "added_tokens_decoder": forms.by_number(_TOKEN),
    **dict.fromkeys(_ROLES, (str, _TOKEN)),
}
_COMBINED_FORM = {
    "model": {"vocab": dict[str, int] | list[list[str | float]], "merges": list[str | list[str]]},
    "normalizer": _NORMALIZER | {"normalizers": forms.list_of(_NORMALIZER)},
    "pre_tokenizer": dict,
    "added_tokens": forms.list_of(_TOKEN),
}


class TokenizerFiles(NamedTuple):
    locate: Locate
    options: dict[str, Any]
    combined: dict[str, Any]
    added: dict[int, str]  # tokens by id

    def check_size(self, entries: int) -> None:
        limits.check(entries, limits.VOCABULARY, "The model's vocabulary", "Check its tokenizer's files.", "entries")


Reader = Callable[[TokenizerFiles], BaseTokenizer]


def read(
    locate: Locate, readers: Mapping[str, Reader], named_class: str | None = None, usual_class: str = "BertTokenizer"
) -> tuple[BaseTokenizer | None, bool]:
    """The tokenizer, if any, and whether its casing was recorded. config.json may name a class; a family has one."""
    options, combined = optional_json(locate, OPTIONS, _OPTIONS_FORM), optional_json(locate, COMBINED, _COMBINED_FORM)
    added = forms.checked(optional_json(locate, ADDED), dict[str, int], ADDED)
    found = TokenizerFiles(locate, options, combined, _added_entries(options, combined, added))
    # Chinese ALBERTs have a vocab.txt, and often do not name the class that reads it.
    kind = options.get("tokenizer_class") or named_class or ("BertTokenizer" if locate(VOCABULARY) else usual_class)
    family = kind.partition("Tokenizer")[0]
    if (own_class := f"{family}Tokenizer") in readers:
        relative = _read_relative(own_class, readers[own_class], found)
        return relative, relative is not None
    if not {kind, family} & _WORDPIECE_CLASSES or not _has_berts_rules(options, combined):
        raise InputError(
            f"{locate(OPTIONS) or locate(COMBINED) or 'config.json'} describes a tokenizer other than BERT's, "
            "RoBERTa's or ALBERT's, so bert-tf would give this model the wrong ids. Use another model."
        )
    return _read_wordpiece(*found)


def _has_berts_rules(options: dict[str, Any], combined: dict[str, Any]) -> bool:
    model = combined.get("model", {})
    return (
        model.get("type", "WordPiece") == "WordPiece"
        and model.get("continuing_subword_prefix", CONTINUATION) == CONTINUATION
        and (combined.get("normalizer") or {"type": "BertNormalizer"}).get("type") == "BertNormalizer"
        and (combined.get("pre_tokenizer") or {"type": "BertPreTokenizer"}).get("type") == "BertPreTokenizer"
        and not {"word_tokenizer_type", "subword_tokenizer_type"} & options.keys()
        and options.get("do_basic_tokenize", True)
    )


def _read_wordpiece(
    locate: Locate, options: dict[str, Any], combined: dict[str, Any], added: dict[int, str]
) -> tuple[WordPieceTokenizer | None, bool]:
    if path := locate(VOCABULARY):
        vocabulary = read_vocabulary(path)
    elif combined:
        entries = forms.checked(combined["model"]["vocab"], dict, COMBINED, "vocab")
        vocabulary = _in_order({index: token for token, index in entries.items()}, 0)
    else:
        return None, False
    _refuse_own_tokens(_renamed(options, (CLS, SEP, UNK)))
    if later := _in_order(added, len(vocabulary)):
        log.warning(
            f"This model has {len(later)} added tokens, such as {later[0]!r}. bert-tf treats them as WordPiece "
            "entries, which match from the start of a word; transformers matches them anywhere in the text."
        )
    normalizer = combined.get("normalizer") or {}
    lower_case = options.get("do_lower_case", normalizer.get("lowercase"))
    tokenizer = WordPieceTokenizer(
        vocabulary + later,
        lower_case,
        strip_accents=options.get("strip_accents", normalizer.get("strip_accents")),
        split_chinese=options.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True)),
    )
    return tokenizer, lower_case is not None


def _read_relative(own_class: str, reader: Reader, found: TokenizerFiles) -> BaseTokenizer | None:
    """It keeps its files, to be saved again as they came."""
    stored = {name: files.read_text(path) for name in NAMES if (path := found.locate(name))}
    if not stored and not found.locate("spiece.model"):
        return None
    try:
        tokenizer = reader(found)
    except InputError:
        raise
    except ValueError as error:  # from the tokenizers library, or a pair that is none
        raise InputError(f"The model's tokenizer files do not fit together ({error}). Copy them again.") from error
    added = [token for token in found.added.values() if token not in tokenizer.SPECIAL]
    _refuse_own_tokens(_renamed(found.options, tokenizer.SPECIAL) + added)
    tokenizer.stored_files = stored | {OPTIONS: json.dumps(found.options | {"tokenizer_class": own_class})}
    return tokenizer


def _renamed(options: dict[str, Any], special: tuple[str, ...]) -> list[str]:
    """The tokens that the model has in place of the usual ones."""
    named = (options.get(role) or usual for role, usual in zip(_ROLES, special, strict=False))
    tokens = (token["content"] if isinstance(token, dict) else token for token in named)
    return [token for token, usual in zip(tokens, special, strict=True) if token != usual]


def _refuse_own_tokens(tokens: list[str]) -> None:
    if tokens:
        raise InputError(
            f"The model's tokenizer has added or special tokens of its own, such as {tokens[0]!r}, so bert-tf would "
            "give it the wrong ids. Use another model."
        )


def _added_entries(options: dict[str, Any], combined: dict[str, Any], added: dict[str, Any]) -> dict[int, str]:
    entries = {index: token for token, index in added.items()}
    entries |= {token["id"]: token["content"] for token in combined.get("added_tokens", [])}
    entries |= {int(index): token["content"] for index, token in options.get("added_tokens_decoder", {}).items()}
    return entries


def _in_order(entries: dict[int, str], first: int) -> list[str]:
    if (last := max(entries, default=0)) > first + len(entries) + _MOST_GAPS:
        raise InputError(f"The model's entry or added token {entries[last]!r} has the id {last:,}, far past the rest.")
    return [_as_a_line(entries.get(index, ""), index) for index in range(first, last + 1)]


def _as_a_line(entry: str, index: int) -> str:
    """No word matches an entry with white space. In the vocab.txt that we save, one with a line end would move every
    later id, and " the" would be read as "the".
    """
    if entry.strip() in ("", CONTINUATION):  # as in the Chinese vocab.txt
        return entry.strip()
    return f"[entry {index}]" if re.search(r"^\s|\s$|[\r\n]", entry) else entry


def write(folder: str, tokenizer: BaseTokenizer, max_length: int) -> None:
    if not isinstance(tokenizer, WordPieceTokenizer):
        options = json.loads(tokenizer.stored_files[OPTIONS]) | {"model_max_length": max_length}
        for name, text in {**tokenizer.stored_files, OPTIONS: json.dumps(options, indent=2)}.items():
            files.write_text(files.join(folder, name), text)
        return
    write_vocabulary(files.join(folder, VOCABULARY), tokenizer.vocabulary)
    options = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": tokenizer.do_lower_case,
        "strip_accents": tokenizer.strip_accents,
        "tokenize_chinese_chars": tokenizer.split_chinese,
        "model_max_length": max_length,
    }
    files.write_json(files.join(folder, OPTIONS), options)
