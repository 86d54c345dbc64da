"""Runs any tokenizer but BERT's from its tokenizer.json, with the `tokenizers` library."""

import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tokenizers

from bert_tf import InputError
from bert_tf.files import limits
from bert_tf.text.base import BaseTokenizer, Spans
from bert_tf.text.normalizer import UNREADABLE, Normalizer, without_surrogates

Description = dict[str, Any]  # the content of a tokenizer.json
_USUAL = {"unk_token": ("[UNK]", "<unk>"), "pad_token": ("[PAD]", "<pad>"), "mask_token": ("[MASK]", "<mask>")}
_LEAD_BYTES = "âãäåæçèéï"  # E2 to E9 and EF as byte-level BPE spells them, which begin punctuation and CJK
_ANOTHER_LAYOUT = (
    "The model's tokenizer does not put a token before a text and one after it, as BERT's does (see post_processor "
    "in its tokenizer.json), so bert-tf would give it the wrong ids. Use another model."
)


class JsonTokenizer(BaseTokenizer):
    """`named` maps transformers' keys to the model's special tokens, as in {"mask_token": "<mask>"}."""

    kind = "a tokenizer.json with other rules than BERT's, or with added tokens"

    def __init__(self, description: Description, named: Mapping[str, str]) -> None:
        self._arguments, self.vocabulary = (description, named), _entries(description)
        id_of = {token: index for index, token in enumerate(self.vocabulary)}
        self.cls_id, *between, self.sep_id = (frame := _frame(description)).ids
        self.separators, self.second_segment = len(between), frame.type_ids[-1]
        self.special = {"cls_token": self.vocabulary[self.cls_id], "sep_token": self.vocabulary[self.sep_id]}
        for role, usual in _USUAL.items():
            if token := next((token for token in (named.get(role), *usual) if token and token in id_of), None):
                self.special[role] = token
        if "unk_token" not in self.special:
            raise InputError("The model's tokenizer has no unknown token. Name it in tokenizer_config.json: unk_token.")
        self.unk_id = id_of[self.special["unk_token"]]

        self._library = _runnable(description, set(self.special.values()))
        added_tokens = self._library.get_added_tokens_decoder()
        self._added_ids = {index for index, added in added_tokens.items() if not added.special}
        for index, added in added_tokens.items():
            if self.vocabulary[index : index + 1] != [added.content]:
                raise InputError(f"The model's added token {added.content!r} has a wrong id. Copy its files again.")
        normalizer = self._library.normalizer
        self.do_lower_case = bool(normalizer and normalizer.normalize_str("A").endswith("a"))
        self._check_layout()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the arguments, since the library's pickle loses `encode_special_tokens`."""
        return type(self), self._arguments, {"stored_files": dict(self.stored_files), **self._layout}

    @property
    def _layout(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("second_segment", "truncation_side", "max_length")}

    @property
    def description(self) -> Description:
        return self._arguments[0]

    def with_description(self, description: Description) -> "JsonTokenizer":
        """Returns a tokenizer with the same special tokens and layout. It has no `stored_files` yet."""
        other = JsonTokenizer(description, self._arguments[1])
        vars(other).update(self._layout)
        return other

    def _check_layout(self) -> None:
        for pair in (None, "b c"):
            expected = self._library.encode("a", pair)
            if self.joined(self.batch_ids(filter(None, ("a", pair)))) != (expected.ids, expected.type_ids):
                raise InputError(_ANOTHER_LAYOUT)

    def _batch_ids(self, texts: Iterable[str]) -> list[list[int]]:
        encodings = self._library.encode_batch_fast(list(map(without_surrogates, texts)), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def ids_and_offsets(self, text: str) -> tuple[list[int], Spans]:
        # As a batch, since `encode` holds the GIL, which would stall a server's other threads.
        (encoding,) = self._library.encode_batch([without_surrogates(text)], add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def added_token_spans(self, text: str) -> Spans:
        if not self._added_ids:
            return []
        return [span for index, span in zip(*self.ids_and_offsets(text), strict=True) if index in self._added_ids]

    @property
    def is_wordpiece(self) -> bool:
        return isinstance(self._library.model, tokenizers.models.WordPiece)

    def words(self, text: str) -> list[str]:
        normalizer, splitter = self._library.normalizer, self._library.pre_tokenizer
        text = normalizer.normalize_str(without_surrogates(text)) if normalizer else without_surrogates(text)
        return [word for word, _ in splitter.pre_tokenize_str(text)] if splitter else [text]

    def readable(self, index: int) -> str:
        token, decoder = self.vocabulary[index], self._library.decoder
        return decoder.decode(["a", token]).removeprefix("a") if decoder else token  # alone, it would lose its space

    @functools.cached_property
    def starts_word(self) -> np.ndarray:  # type: ignore[override]
        """A token starts a word if it begins with a space, or with a character that BERT splits off."""
        berts_rules, starts = Normalizer(do_lower_case=False), []
        for index, token in enumerate(self.vocabulary):
            first = self.readable(index)[:1]
            starts.append(token[0] in _LEAD_BYTES if first == UNREADABLE else " " in berts_rules.normalize(first))
        return np.array(starts)


def _entries(description: Description) -> list[str]:
    """Returns the tokens in order of id. A unigram model stores [token, score] pairs, and the others {token: id}."""
    vocab = description["model"]["vocab"]
    entries = {i: t for t, i in vocab.items()} if isinstance(vocab, dict) else dict(enumerate(e[0] for e in vocab))
    entries |= {token["id"]: token["content"] for token in description.get("added_tokens", [])}
    limits.check(max(entries), limits.VOCABULARY, "The model's vocabulary", "Check its tokenizer's files.", "entries")
    return [entries.get(index, "") for index in range(max(entries) + 1)]


def _frame(description: Description) -> tokenizers.Encoding:
    """Returns the special tokens that the post-processor puts around two empty texts."""
    model = {"type": "BPE", "vocab": {}, "merges": []}
    bare = {"version": "1.0", "model": model, "post_processor": description.get("post_processor")}
    if len((frame := tokenizers.Tokenizer.from_str(json.dumps(bare)).encode("", "")).ids) < 3:
        raise InputError(_ANOTHER_LAYOUT)
    return frame


def _runnable(description: Description, special: set[str]) -> tokenizers.Tokenizer:
    """Builds the tokenizer without truncation, padding or dropout. It matches no `special` token in a text."""
    model = description["model"] | ({"dropout": None} if description["model"].get("dropout") else {})
    added = [token | {"special": token["content"] in special} for token in description.get("added_tokens", [])]
    if isinstance(model["vocab"], list):  # a unigram model would match them itself, but no word has a space in it
        added = [token for token in added if not token["special"] or token["id"] >= len(model["vocab"])]
        model["vocab"] = [[f" {token}" if token in special else token, score] for token, score in model["vocab"]]
    changes = {"model": model, "added_tokens": added, "truncation": None, "padding": None}
    library = tokenizers.Tokenizer.from_str(json.dumps(description | changes))
    library.encode_special_tokens = True
    return library
