"""ALBERT's tokenizer: a SentencePiece unigram model, which cuts each word into its likeliest pieces."""

import json
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import tokenizers

from bert_tf.text.base import BaseTokenizer, Spans
from bert_tf.text.normalizer import Normalizer, without_surrogates

SPACE = "▁"  # begins each word
_UNIT = re.compile(r"``|''|.", re.DOTALL)  # what is normalised on its own; the pairs become a double quote


class SentencePieceTokenizer(BaseTokenizer):
    """Takes each entry with its log probability, and the model's table of replacements for characters, in base64."""

    kind = "SentencePiece"
    SPECIAL = ("[CLS]", "[SEP]", "<unk>", "<pad>", "[MASK]")

    def __init__(self, entries: list[tuple[str, float]], replacements: str | None, do_lower_case: bool = True) -> None:
        self.vocabulary, self.do_lower_case = [token for token, _ in entries], do_lower_case
        self.cls_id, self.sep_id, self.unk_id, _, self.mask_id = map(self.vocabulary.index, self.SPECIAL)
        # No word has a space in it, so no text can match these.
        matchable = [(f" {token}" if token in self.SPECIAL else token, score) for token, score in entries]
        unigram = tokenizers.Tokenizer(tokenizers.models.Unigram(matchable, self.unk_id))
        unigram.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        self._unigram, self._normalized = unigram.compile(), _Normalized(replacements, do_lower_case)
        alone = Normalizer(do_lower_case=False)  # which sets apart what BERT counts as a word by itself
        self.starts_word = np.array(
            [token[:1] == SPACE or " " in alone.normalize(token[:1]) for token in self.vocabulary]
        )

    def batch_ids(self, texts: Iterable[str]) -> list[list[int]]:
        normalized = ("".join(map(self._normalized.__getitem__, _UNIT.findall(text))) for text in texts)
        marked = [" ".join(SPACE + word for word in text.split(" ") if word) for text in normalized]
        return [encoding.ids for encoding in self._unigram.encode_batch(marked)]

    def ids_and_offsets(self, text: str) -> tuple[list[int], Spans]:
        """A piece that is the mark of a word's start alone spans that word's first character."""
        ids = self.ids(text)
        spelled, sources = self._spelled(text)
        offsets, start = [], 0
        for place, index in enumerate(ids, 1):
            if index != self.unk_id:
                stop = start + len(self.vocabulary[index])
            elif place < len(ids):  # it stands for all that lies before the next piece
                following = SPACE if ids[place] == self.unk_id else self.vocabulary[ids[place]]
                stop = spelled.index(following, start + 1)
            else:
                stop = len(spelled)
            offsets.append((sources[start][0], sources[stop - 1][1]))
            start = stop
        return ids, offsets

    def readable(self, index: int) -> str:
        return self.vocabulary[index].replace(SPACE, " ")

    def _spelled(self, text: str) -> tuple[str, Spans]:
        """What the pieces spell when laid end to end, and where in the text each of those characters came from."""
        characters: list[str] = []
        sources: Spans = []
        in_word = False
        for unit in _UNIT.finditer(text):
            normalized = self._normalized[unit[0]]
            if in_word and not normalized and unicodedata.category(unit[0][0]).startswith("M"):
                sources[-1] = sources[-1][0], unit.end()  # a stripped accent belongs to its letter
            for character in normalized:
                added = "" if character == " " else character if in_word else SPACE + character
                characters += added
                sources += [unit.span()] * len(added)
                in_word = bool(added)
        return "".join(characters), sources


class _Normalized(dict[str, str]):
    """Each unit's normal form, which is worked out when it is first asked for."""

    def __init__(self, replacements: str | None, do_lower_case: bool) -> None:
        quotes = ("``", "''")
        steps: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": q}, "content": '"'} for q in quotes]
        steps += [{"type": "NFKD"}, {"type": "StripAccents"}]
        steps += [{"type": "Lowercase"}] if do_lower_case else []
        steps += [{"type": "Precompiled", "precompiled_charsmap": replacements}] if replacements else []
        # A tokenizer whose ids are the bytes of the normalised text, which the library has no other way to give.
        model = {"type": "BPE", "vocab": {f"<0x{n:02X}>": n for n in range(256)}, "merges": [], "byte_fallback": True}
        description = {"version": "1.0", "normalizer": {"type": "Sequence", "normalizers": steps}, "model": model}
        self._speller = tokenizers.Tokenizer.from_str(json.dumps(description)).compile()

    def __missing__(self, unit: str) -> str:
        normalized = bytes(self._speller.encode(without_surrogates(unit)).ids).decode()
        self[unit] = re.sub(rf"[^\S\x1c-\x1f]|{SPACE}", " ", normalized)  # only Python counts those four as spaces
        return self[unit]
