"""The tokenizer as TensorFlow ops, so that an export takes raw text and produces the same ids as training.

tensorflow-text's BertTokenizer folds case and splits words differently from BERT. RE2 and ICU each follow a different
Unicode version, so the character classes and the lower-case table here come from Python. Only NFD comes from ICU,
since a character's decomposition never changes once it is assigned.
"""

import functools
import itertools
import sys
import unicodedata
from collections.abc import Iterable, Mapping

import tensorflow as tf

from bert_tf.modeling.layers import Tensors
from bert_tf.text.normalizer import UNREADABLE, Normalizer
from bert_tf.text.tokenizer import MAX_WORD_LENGTH, WordPieceTokenizer
from bert_tf.text.vocabulary import UNK


class GraphTokenizer(tf.Module):
    def __init__(self, tokenizer: WordPieceTokenizer) -> None:
        import tensorflow_text  # here, since it is optional

        super().__init__()
        self._normalize = tensorflow_text.normalize_utf8
        self._source, self._classes = tokenizer, _character_classes(tokenizer.split_chinese)
        # The last duplicate wins. No entry may match UNREADABLE, which replaces a word that must become [UNK].
        id_of = {token: index for index, token in enumerate(tokenizer.vocabulary) if UNREADABLE not in token}
        self._ids = _table(id_of, tf.constant(-1, tf.int64))
        self._lower_case = _table({c: c.lower() for c in _characters() if c != c.lower()}, tf.constant(""))
        longest = max(map(len, id_of))
        self._wordpiece = tensorflow_text.WordpieceTokenizer(
            self._ids, max_bytes_per_word=4 * MAX_WORD_LENGTH, max_chars_per_token=longest, unknown_token=UNK
        )

    def words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """[B] -> [B, (words)], as `Normalizer.words`."""
        # Invalid bytes become U+FFFD, which is among the dropped characters.
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")
        texts = self._replace(texts, "[{dropped}]", "")
        if self._source.do_lower_case:
            texts = self._lower(texts)
        if self._source.strip_accents:
            texts = self._replace(self._normalize(texts, "NFD"), "[{accent}]", "")
        texts = self._replace(texts, "[{space}]", " ")
        return tf.strings.split(self._replace(texts, "[{alone}]", r" \0 "))

    def ids(self, texts: tf.Tensor, limit: int | None) -> tf.RaggedTensor:
        """[B] -> [B, (up to `limit` ids)], without [CLS] and [SEP]."""
        words = self.words(texts)[:, :limit]  # a word is at least one token, so later ones cannot count
        too_long = tf.strings.length(words.values, unit="UTF8_CHAR") > MAX_WORD_LENGTH
        pieces = self._wordpiece.tokenize(tf.where(too_long, UNREADABLE, words.values))  # [words, (pieces)]
        return tf.cast(words.with_values(pieces).merge_dims(1, 2)[:, :limit], tf.int32)

    def encode(self, texts: list[tf.Tensor], max_length: int) -> Tensors:
        """One text or a pair, each [B] -> the encoder's inputs, cut as by `truncate` and padded to the longest."""
        room = max_length - 1 - len(texts)
        parts = [self.ids(text, room) for text in texts]
        lengths = [part.row_lengths() for part in parts]
        if len(parts) == 2:
            first = tf.minimum(lengths[0], tf.maximum(room - lengths[1], (room + 1) // 2))
            lengths = [first, tf.minimum(lengths[1], room - first)]
        return self.joined(parts, room, lengths)

    def joined(self, parts: list[tf.RaggedTensor], room: int, lengths: list[tf.Tensor] | None = None) -> Tensors:
        lengths = lengths or [part.row_lengths() for part in parts]
        ones = tf.ones([parts[0].nrows(), 1], tf.int32)
        columns, kept = [ones * self._source.cls_id], [ones > 0]
        for part, length in zip(parts, lengths, strict=True):
            columns += [part.to_tensor(shape=[None, room]), ones * self._source.sep_id]
            kept += [tf.sequence_mask(length, room), ones > 0]
        ids = tf.ragged.boolean_mask(tf.concat(columns, 1), tf.concat(kept, 1))  # [B, (tokens)]

        longest = tf.maximum(tf.reduce_max(ids.row_lengths()), 1)  # even an empty batch needs a place for [CLS]
        mask = tf.sequence_mask(ids.row_lengths(), longest, tf.int32)
        return {
            "input_ids": ids.to_tensor(shape=tf.shape(mask)),
            "input_mask": mask,
            "segment_ids": mask - tf.sequence_mask(lengths[0] + 2, longest, tf.int32),
        }

    def _lower(self, texts: tf.Tensor) -> tf.Tensor:
        # Σ is the one letter whose lower case depends on its neighbours: it is ς at the end of a word.
        final_sigma = "([{cased}][{ignorable}]*)Σ([{ignorable}]*(?:[^{cased}{ignorable}]|$))"
        texts = self._replace(texts, final_sigma, r"\1ς\2")
        characters = tf.strings.unicode_split(texts, "UTF-8")  # [B, (characters)]
        lower = self._lower_case.lookup(characters.values)
        lower = tf.where(lower == "", characters.values, lower)
        return tf.strings.unsorted_segment_join(lower, characters.value_rowids(), characters.nrows())

    def _replace(self, texts: tf.Tensor, pattern: str, replacement: str) -> tf.Tensor:
        return tf.strings.regex_replace(texts, pattern.format_map(self._classes), replacement)


def _table(entries: Mapping[str, int | str], default: tf.Tensor) -> tf.lookup.StaticHashTable:
    values = tf.constant(list(entries.values()), default.dtype)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(list(entries), values), default)


@functools.cache
def _characters() -> str:
    """Returns every character, except the unassigned and private-use ones past the ideograph blocks."""
    unused = ("Cn", "Co")
    codes = itertools.chain(range(0xD800), range(0xE000, sys.maxunicode + 1))  # UTF-8 has no surrogates
    return "".join(c for c in map(chr, codes) if c < "\U00030000" or unicodedata.category(c) not in unused)


@functools.cache
def _character_classes(split_chinese: bool) -> dict[str, str]:
    """Classifies each character by trying the normalizer and `str.lower` on it, so that the rules exist once."""
    normalizer = Normalizer(do_lower_case=False, split_chinese=split_chinese)
    becomes = {c: normalizer.normalize(c) for c in _characters()}
    cased = {c for c in becomes if f"{c}Σ".lower().endswith("ς")}
    return {
        "dropped": _ranges(c for c in becomes if becomes[c] == ""),
        "space": _ranges(c for c in becomes if becomes[c] == " "),
        "alone": _ranges(c for c in becomes if becomes[c] == f" {c} "),  # punctuation and ideographs
        "accent": _ranges(c for c in becomes if unicodedata.category(c) == "Mn"),
        "cased": _ranges(cased),
        "ignorable": _ranges(c for c in becomes if c not in cased and f"a{c}Σ".lower().endswith("ς")),
    }


def _ranges(characters: Iterable[str]) -> str:
    """Returns the inside of an RE2 character class."""
    codes = set(map(ord, characters))
    firsts, lasts = (sorted(code for code in codes if code + step not in codes) for step in (-1, 1))
    return "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in zip(firsts, lasts, strict=True))
