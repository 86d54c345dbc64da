"""RoBERTa's tokenizer, which is GPT-2's: byte-pair encoding of the text's UTF-8, spaces and all."""

import re
from collections.abc import Iterable

import numpy as np
import tokenizers

from bert_tf.text.base import BaseTokenizer, Spans
from bert_tf.text.normalizer import without_surrogates

_WORD = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"  # no piece crosses these
# An entry has a character for each byte: its own if that is visible, and otherwise one from U+0100 on. Ġ is a space.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {256 + rank: byte for rank, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))}
ALPHABET = frozenset(map(chr, [*_VISIBLE, *_BYTE_OF]))
# A letter or digit, or a byte within a character. Of those beyond ASCII, E2 to E9 and EF begin punctuation and CJK.
_WITHIN_WORD = re.compile(rb"[0-9A-Za-z\x80-\xc1\xc3-\xe1\xea-\xed]")


class BytePairTokenizer(BaseTokenizer):
    """A pair is `<s> first </s> </s> second </s>`, all in one segment."""

    kind = "byte-level BPE"
    separators, second_segment = 2, 0
    do_lower_case = False
    SPECIAL = ("<s>", "</s>", "<unk>", "<pad>", "<mask>")

    def __init__(self, vocabulary: list[str], merges: list[tuple[str, str]], add_prefix_space: bool = False) -> None:
        self.vocabulary, self._add_prefix_space = vocabulary, add_prefix_space
        id_of = {token: index for index, token in enumerate(vocabulary) if token}
        self.cls_id, self.sep_id, self.unk_id, self.pad_id, self.mask_id = (id_of[token] for token in self.SPECIAL)
        pairs = tokenizers.Tokenizer(tokenizers.models.BPE(id_of, merges, byte_level=True))
        pairs.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(_WORD))
        self._pairs = pairs.compile()
        self._bytes = [token.translate(_BYTE_OF).encode("latin-1", "replace") for token in vocabulary]
        self.starts_word = np.array([not _WITHIN_WORD.match(piece) for piece in self._bytes])

    def batch_ids(self, texts: Iterable[str]) -> list[list[int]]:
        prepared = [self._prefix(text) + without_surrogates(text) for text in texts]
        return [encoding.ids for encoding in self._pairs.encode_batch(prepared)]

    def ids_and_offsets(self, text: str) -> tuple[list[int], Spans]:
        """A piece spans every character that it has a byte of, but for the spaces that it begins with."""
        ids = self.ids(text)
        pieces = [self._bytes[index] for index in ids]  # laid end to end, they spell the text
        stops = np.cumsum([len(piece) for piece in pieces], dtype=np.intp) - len(self._prefix(text))
        firsts = stops - np.array([len(piece.lstrip(b" ")) for piece in pieces], np.intp)
        encoded = np.frombuffer(without_surrogates(text).encode(), np.uint8)
        bounds = np.append(np.flatnonzero(encoded >> 6 != 2), len(encoded))  # the bytes at which characters begin
        starts, ends = bounds.searchsorted(firsts, "right") - 1, bounds.searchsorted(stops)
        return ids, list(zip(starts.tolist(), ends.tolist(), strict=True))

    def readable(self, index: int) -> str:
        return self._bytes[index].decode(errors="replace")

    def _prefix(self, text: str) -> str:
        return " " if self._add_prefix_space and text and text[0] != " " else ""
