"""Reads and writes the tokenizer's files in a model folder."""

import itertools
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from bert_tf import InputError, files, log
from bert_tf.checkpoints import schema, sentencepiece_model, tokenizer_options
from bert_tf.checkpoints.model_files import Locate, optional_json
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.json_tokenizer import Description, JsonTokenizer
from bert_tf.text.tokenizer import MAX_WORD_LENGTH, WordPieceTokenizer
from bert_tf.text.vocabulary import CONTINUATION, SPECIAL, as_text, read_vocabulary

VOCABULARY, OPTIONS, ADDED = "vocab.txt", "tokenizer_config.json", "added_tokens.json"
COMBINED = "tokenizer.json"  # transformers 5 saves this instead of vocab.txt
PIECES, MERGES = "vocab.json", "merges.txt"  # byte pairs, where there is no tokenizer.json
SENTENCEPIECE = "spm.model"  # DeBERTa's, where there is no tokenizer.json. It is saved as one.
_TEXT_FILES = (VOCABULARY, OPTIONS, COMBINED, ADDED, PIECES, MERGES)
NAMES = (*_TEXT_FILES, SENTENCEPIECE)
_SPECIAL_MAP = "special_tokens_map.json"  # read into the options, and saved with those
# Marks a folder whose model was trained with `model_input_names`, `truncation_side` or its lists of special tokens.
# Release 0.1.0 copied those options into its folders, but ignored them.
_HONOURED = "bert_tf_honours_options"
_MOST_GAPS = 100_000  # ids without an entry
ANY_FILE = "PreTrainedTokenizerFast"  # transformers' class that runs any tokenizer.json unchanged
_WORDPIECE_CLASSES = {"Bert", "DistilBert", "Electra", "MobileBert"}
_PYTHON_CLASSES = {"BertJapanese", "RoFormer", "Phobert", "Bertweet"}  # no tokenizer.json describes what they do
_MATCHED_ANYWHERE = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": True, "special": False}

_TOKEN: Any = schema.object_with(content=str)
_TOKEN_WITH_ID: Any = schema.object_with(content=str, id=int)
_STEP: Any = schema.object_with(precompiled_charsmap=str | None)
_OPTIONS_SCHEMA = {
    "tokenizer_class": str,
    "added_tokens_decoder": dict[schema.Digits, _TOKEN],
    "model_input_names": list[str],
    **dict.fromkeys(tokenizer_options.TOKEN_LISTS, list | dict),
    **dict.fromkeys(SPECIAL, str | _TOKEN),
}
_COMBINED_SCHEMA = {
    "model": schema.object_with(vocab=dict | list | None),
    "normalizer": schema.object_with(precompiled_charsmap=str | None, normalizers=list[_STEP] | None),
    "pre_tokenizer": dict,
    "post_processor": dict,
    "truncation": schema.object_with(direction=str | None),
    "added_tokens": list[_TOKEN_WITH_ID],
}


class TokenizerFiles(NamedTuple):
    locate: Locate
    options: dict[str, Any]
    combined: dict[str, Any]
    added: dict[int, dict[str, Any]]  # tokens by id, as tokenizer.json has them

    @property
    def named(self) -> dict[str, str]:
        tokens = {role: self.options[role] for role in SPECIAL if self.options.get(role)}
        return {role: token["content"] if isinstance(token, dict) else token for role, token in tokens.items()}

    def frame(self, id_of: Mapping[str, int], cls: str, sep: str) -> dict[str, list[Any]]:
        """Returns the tokens and ids that a post-processor puts around a text. The options override `cls` and `sep`."""
        id_of = {**id_of, **{token["content"]: index for index, token in self.added.items()}}
        tokens = {"cls": self.named.get("cls_token", cls), "sep": self.named.get("sep_token", sep)}
        if missing := [token for token in tokens.values() if token not in id_of]:
            raise InputError(f"The model's vocabulary lacks {missing[0]!r}. Copy its tokenizer's files again.")
        return {role: [token, id_of[token]] for role, token in tokens.items()}

    def description(self) -> Description:
        if not self.combined.get("model"):
            raise InputError(
                f"The model's tokenizer is not BERT's, and it has no {COMBINED}. To make one from spiece.model or the "
                "like, open the tokenizer with transformers and call save_pretrained."
            )
        return self.combined


# For some classes, transformers rebuilds the tokenizer from its vocabulary and options, and ignores the rest.
Rebuilder = Callable[[TokenizerFiles], Description]


def read(
    locate: Locate,
    rebuilders: Mapping[str, Rebuilder],
    named_class: str | None = None,
    usual_class: str = "BertTokenizer",
    saved_by: str = "",
    reads_segments: bool = True,
) -> tuple[BaseTokenizer | None, bool]:
    """Returns the tokenizer, if any, and whether its casing was recorded.

    `named_class` and `saved_by`, the version of transformers, come from config.json. `usual_class` is the family's.
    """
    is_ours = bool(locate("bert_tf.json"))
    found = _read_files(locate, is_ours)
    options, path = found.options, locate(OPTIONS)
    if usual_class in rebuilders and locate(VOCABULARY):  # as Chinese ALBERTs have, which often name no class
        usual_class = "BertTokenizer"
    tokenizer_class = options.get("tokenizer_class") or named_class or usual_class
    family = tokenizer_class.partition("Tokenizer")[0]
    if family in _PYTHON_CLASSES or _needs_code(options):
        raise InputError(
            f"{path or 'config.json'} describes a tokenizer that needs code of its own, so bert-tf would "
            "give this model the wrong ids. Use another model."
        )
    if not is_ours:
        tokenizer_options.check_options(options, path)
    changes: dict[str, Any] = {}  # how it differs from BERT in segments and truncation
    if not is_ours or options.get(_HONOURED):
        if tokenizer_options.truncation_side(options, found.combined, path) == "left":
            changes["truncation_side"] = "left"
        if reads_segments and not tokenizer_options.gives_segments(options, family, saved_by):
            changes["model_input_names"] = ["input_ids", "attention_mask"]

    runs_file = tokenizer_class in (ANY_FILE, "TokenizersBackend")
    may_be_berts = runs_file or family in _WORDPIECE_CLASSES
    rebuild = rebuilders.get(f"{family}Tokenizer", TokenizerFiles.description)
    if may_be_berts and _has_berts_rules(found) and (not runs_file or _has_berts_steps(found.combined)):
        plain, has_casing = _read_wordpiece(found, {} if runs_file and found.combined else options, is_ours)
        if plain is None:
            return None, False
        tokens = [token["content"] for token in found.added.values()]
        tokens += tokenizer_options.special_tokens(options, plain.vocabulary)
        if not changes and set(tokens) <= set(SPECIAL.values()):
            return plain, has_casing
        # WordPieceTokenizer has no added tokens and only BERT's layout, so `tokenizers` runs this one.
        combined = json.loads(_as_combined(plain))
        added = _added_tokens({}, combined, {}) | found.added
        found = found._replace(combined=combined, added=added)
        stored = {COMBINED: json.dumps(combined | {"added_tokens": list(added.values())})}
    elif family == "DebertaV2" and not found.combined and (model := locate(SENTENCEPIECE)):
        found = _with_sentencepiece(found, sentencepiece_model.read(model))
        combined = rebuild(found) | {"added_tokens": list(found.added.values())}
        stored = {COMBINED: json.dumps(combined, ensure_ascii=False)}
    else:
        stored = {name: files.read_text(file) for name in _TEXT_FILES if (file := locate(name))}
        if not stored and not any(map(locate, ("spiece.model", "sentencepiece.bpe.model"))):
            return None, False
    return _read_json(found, rebuild, stored, ANY_FILE if may_be_berts else f"{family}Tokenizer", changes), True


def _read_files(locate: Locate, is_ours: bool) -> TokenizerFiles:
    options = optional_json(locate, OPTIONS, _OPTIONS_SCHEMA)
    combined = optional_json(locate, COMBINED, _COMBINED_SCHEMA)
    tokenizer_options.check_steps(combined, locate(COMBINED))
    if is_ours and not options.get(_HONOURED):
        for name in (*tokenizer_options.TOKEN_LISTS, "split_special_tokens"):
            options.pop(name, None)
    added = schema.checked(optional_json(locate, ADDED), dict[str, int], ADDED)
    has_map = not is_ours and "added_tokens_decoder" not in options
    special = optional_json(locate, _SPECIAL_MAP, _OPTIONS_SCHEMA) if has_map else {}
    tokenizer_options.check_options(special, _SPECIAL_MAP)
    # As in transformers, the map's `additional_special_tokens` come too late to change how added tokens are matched.
    in_time = {name: value for name, value in special.items() if name != "additional_special_tokens"}
    tokens = _added_tokens(options | in_time, combined, added)
    return TokenizerFiles(locate, options | {name: _typed(value) for name, value in special.items()}, combined, tokens)


def _with_sentencepiece(found: TokenizerFiles, model: sentencepiece_model.SentencePieceModel) -> TokenizerFiles:
    """Puts the model in place of a tokenizer.json. A special token that it lacks, such as [MASK], takes the next id."""
    id_of = {piece: index for index, (piece, _) in enumerate(model.entries)}
    id_of |= {token["content"]: index for index, token in found.added.items()}
    named = SPECIAL | found.named
    roles = [named[f"{role}_token"] for role in ("cls", "sep", "unk", "pad", "mask")]  # in transformers' order
    new_ids, added = itertools.count(1 + max(id_of.values())), {}
    for token in dict.fromkeys([*roles, *(model.entries[index][0] for index in model.control_ids)]):
        index = id_of[token] if token in id_of else next(new_ids)
        added[index] = _MATCHED_ANYWHERE | {"id": index, "content": token, "normalized": False, "special": True}
    combined = {
        "model": {"vocab": model.entries},
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": model.character_map},
    }
    options = found.options | {"unk_id": model.unk_id}
    return TokenizerFiles(found.locate, options, combined, dict(sorted((added | found.added).items())))


def _typed(value: Any) -> Any:
    """Converts tokens of special_tokens_map.json to the format of tokenizer_config.json."""
    if isinstance(value, list):
        return list(map(_typed, value))
    return value | {"__type": "AddedToken"} if isinstance(value, dict) and "content" in value else value


def _needs_code(options: dict[str, Any]) -> bool:
    has_custom_steps = {"word_tokenizer_type", "subword_tokenizer_type"} & options.keys()
    return bool(has_custom_steps or options.get("auto_map") or not options.get("do_basic_tokenize", True))


def _has_berts_rules(found: TokenizerFiles) -> bool:
    combined, model = found.combined, found.combined.get("model", {})
    required = ("cls_token", "sep_token", "unk_token")
    return (
        model.get("type", "WordPiece") == "WordPiece"
        and model.get("continuing_subword_prefix", CONTINUATION) == CONTINUATION
        and (combined.get("normalizer") or {"type": "BertNormalizer"}).get("type") == "BertNormalizer"
        and (combined.get("pre_tokenizer") or {"type": "BertPreTokenizer"}).get("type") == "BertPreTokenizer"
        and all(found.named.get(role, SPECIAL[role]) == SPECIAL[role] for role in required)
    )


def _has_berts_steps(combined: dict[str, Any]) -> bool:
    """Whether a tokenizer.json has all of BERT's steps. transformers skips any step that the file omits."""
    if not combined:
        return True
    processor, entries = combined.get("post_processor", {}), combined["model"].get("vocab")
    cls, sep = SPECIAL["cls_token"], SPECIAL["sep_token"]
    frame = {token: entries.get(token) for token in (cls, sep)} if isinstance(entries, dict) else {}

    def item(name: str, segment: int) -> dict[str, Any]:
        return {"SpecialToken" if name in frame else "Sequence": {"id": name, "type_id": segment}}

    single = [item(name, 0) for name in (cls, "A", sep)]
    template = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, item("B", 1), item(sep, 1)],
        "special_tokens": {token: {"id": token, "ids": [i], "tokens": [token]} for token, i in frame.items()},
    }
    berts = {"type": "BertProcessing", "cls": [cls, frame.get(cls)], "sep": [sep, frame.get(sep)]}
    has_steps = combined.get("pre_tokenizer") and combined.get("normalizer", {}).get("clean_text")
    has_limit = combined["model"].get("max_input_chars_per_word", 100) in (100, MAX_WORD_LENGTH)
    return bool(has_steps) and has_limit and processor in (template, berts)


def _read_wordpiece(
    found: TokenizerFiles, options: dict[str, Any], is_ours: bool
) -> tuple[WordPieceTokenizer | None, bool]:
    """Builds BERT's tokenizer, with no added tokens but the five special ones."""
    combined, path = found.combined, found.locate(VOCABULARY)
    vocabulary = read_vocabulary(path) if path else []
    if combined and not (is_ours and path):
        entries = schema.checked(combined["model"], {"vocab": dict[str, int]}, COMBINED)["vocab"]
        is_same = len(vocabulary) <= max(entries.values(), default=0) + 1 and all(
            vocabulary[index : index + 1] == [token.strip()] for token, index in entries.items()
        )
        if not is_same:
            if path:
                log.warning(f"{path} differs from {COMBINED}, which is used, as in transformers. Delete the wrong one.")
            vocabulary = _in_order({index: token for token, index in entries.items()}, 0)
    if not vocabulary:
        return None, False
    later = _in_order({index: token["content"] for index, token in found.added.items()}, len(vocabulary))
    later = list(itertools.takewhile(lambda token: token in SPECIAL.values(), later))
    normalizer = combined.get("normalizer") or {}
    lower_case = options.get("do_lower_case", normalizer.get("lowercase"))
    tokenizer = WordPieceTokenizer(
        vocabulary + later,
        lower_case,
        strip_accents=options.get("strip_accents", normalizer.get("strip_accents")),
        split_chinese=options.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True)),
    )
    return tokenizer, lower_case is not None


def _read_json(
    found: TokenizerFiles, rebuild: Rebuilder, stored: dict[str, str], class_name: str, changes: dict[str, Any]
) -> JsonTokenizer:
    """Builds a JsonTokenizer, which keeps the `stored` files so that they can be saved unchanged."""
    try:
        description = rebuild(found)
        description = {**description, "added_tokens": _with_special_tokens(found, description["model"]["vocab"])}
        tokenizer = JsonTokenizer(description, found.named)
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a Rust panic in `tokenizers` is not an Exception
        raise InputError(f"The model's tokenizer files do not fit together ({error}). Copy them again.") from error
    others = {token["content"] for token in description["added_tokens"] if token["special"]}
    if found.options.get("split_special_tokens") and (others := others - set(tokenizer.special.values())):
        raise InputError(
            f"{found.locate(OPTIONS)} sets split_special_tokens, but bert-tf would keep {min(others)!r} whole. "
            "To have it so, delete that setting from a copy of the model."
        )
    if not tokenizer.second_segment:  # it has no segment ids to turn off
        changes = {name: value for name, value in changes.items() if name != "model_input_names"}
    elif "model_input_names" in changes:
        tokenizer.second_segment = 0
    tokenizer.truncation_side = changes.get("truncation_side", "right")
    options = {**tokenizer.special, **{name: value for name, value in found.options.items() if value is not None}}
    options |= {"tokenizer_class": class_name} | changes
    if changes or any(map(options.get, tokenizer_options.TOKEN_LISTS)):
        options[_HONOURED] = True
    tokenizer.stored_files = stored | {OPTIONS: json.dumps(options)}
    return tokenizer


def _with_special_tokens(found: TokenizerFiles, entries: dict[str, int] | list[Any]) -> list[dict[str, Any]]:
    """Returns the added tokens, plus those that only the options name. A new token takes the next id."""
    added = {token["content"]: token for token in found.added.values()}
    id_of = entries if isinstance(entries, dict) else {token: index for index, (token, _) in enumerate(entries)}
    new_ids = itertools.count(1 + max([*id_of.values(), *found.added]))
    for token in tokenizer_options.special_tokens(found.options, id_of):
        if token not in added and token not in found.named.values():
            index = id_of[token] if token in id_of else next(new_ids)
            added[token] = _MATCHED_ANYWHERE | {"id": index, "content": token, "normalized": False, "special": True}
    return sorted(added.values(), key=lambda token: token["id"])


def _added_tokens(options: dict[str, Any], combined: dict[str, Any], added: dict[str, int]) -> dict[int, Any]:
    special = set(tokenizer_options.special_tokens(options, added))
    tokens: dict[int, Any] = {
        index: {"content": token, "normalized": token not in special, "special": token in special}
        for token, index in added.items()
    }
    tokens |= {token["id"]: token for token in combined.get("added_tokens", [])}
    tokens |= {int(index): token for index, token in options.get("added_tokens_decoder", {}).items()}
    return {
        index: {name: token.get(name, usual) for name, usual in _MATCHED_ANYWHERE.items()}
        | {"id": index, "content": token["content"]}
        for index, token in sorted(tokens.items())
    }


def _in_order(entries: dict[int, str], first: int) -> list[str]:
    if (last := max(entries, default=0)) > first + len(entries) + _MOST_GAPS:
        raise InputError(f"The model's entry or added token {entries[last]!r} has the id {last:,}, far past the rest.")
    return [_as_a_line(entries.get(index, ""), index) for index in range(first, last + 1)]


def _as_a_line(entry: str, index: int) -> str:
    """Replaces an entry that whitespace would corrupt in vocab.txt. No word can match such an entry anyway."""
    if entry.strip() in ("", CONTINUATION):  # as in the Chinese vocab.txt
        return entry.strip()
    return f"[entry {index}]" if re.search(r"^\s|\s$|[\r\n]", entry) else entry


def texts(tokenizer: BaseTokenizer, **changes: Any) -> dict[str, str]:
    if isinstance(tokenizer, WordPieceTokenizer):
        stored = {VOCABULARY: as_text(tokenizer.vocabulary)}
        options = {
            "tokenizer_class": "BertTokenizer",
            "do_lower_case": tokenizer.do_lower_case,
            "strip_accents": tokenizer.strip_accents,
            "tokenize_chinese_chars": tokenizer.split_chinese,
        }
    else:
        stored, options = dict(tokenizer.stored_files), json.loads(tokenizer.stored_files[OPTIONS])
    return stored | {OPTIONS: json.dumps(options | changes, indent=2) + "\n"}


def write(folder: str, tokenizer: BaseTokenizer, max_length: int, combined: bool = False, **changes: Any) -> None:
    """Saves the tokenizer. With `combined`, WordPiece also gets a tokenizer.json, which only transformers reads."""
    if combined and isinstance(tokenizer, WordPieceTokenizer):
        files.write_text(files.join(folder, COMBINED), _as_combined(tokenizer))
        changes |= tokenizer.special
    for name, text in texts(tokenizer, model_max_length=max_length, **changes).items():
        files.write_text(files.join(folder, name), text)


def _as_combined(tokenizer: WordPieceTokenizer) -> str:
    from tokenizers.implementations import BertWordPieceTokenizer

    rules: dict[str, Any] = {"lowercase": tokenizer.do_lower_case, "strip_accents": tokenizer.strip_accents}
    entries = {token: index for index, token in enumerate(tokenizer.vocabulary)}
    return BertWordPieceTokenizer(entries, handle_chinese_chars=tokenizer.split_chinese, **rules).to_str()
