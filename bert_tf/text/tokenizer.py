"""Text to WordPiece ids, the same as the original BERT's, and to where in the text each came from."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import tokenizers

from bert_tf import InputError, files, log
from bert_tf.text.base import BaseTokenizer, Spans
from bert_tf.text.normalizer import UNREADABLE, Normalizer
from bert_tf.text.vocabulary import CLS, CONTINUATION, MASK, SEP, UNK, check_vocabulary, looks_cased, read_vocabulary

MAX_WORD_LENGTH = 200  # a longer word is one [UNK]
_HIGH_UNKNOWN_RATE = 0.02


class WordPieceTokenizer(BaseTokenizer):
    """Splits text into words, and each word into the longest pieces that the vocabulary has, from the left.

    Args:
        vocab_file: the path of a vocab.txt, or its entries.
        do_lower_case: by default, whether the vocabulary lacks capitals.
        strip_accents: by default, the same as `do_lower_case`.
        split_chinese: whether each CJK ideograph is a word.
    """

    kind = "WordPiece"

    def __init__(
        self,
        vocab_file: files.PathLike | list[str],
        do_lower_case: bool | None = None,
        *,
        strip_accents: bool | None = None,
        split_chinese: bool = True,
    ) -> None:
        if isinstance(vocab_file, list):
            self.vocabulary, self._name = list(vocab_file), "The vocabulary"
            check_vocabulary(self.vocabulary, "The list of tokens")
        else:
            self.vocabulary, self._name = read_vocabulary(vocab_file), str(vocab_file)
        cased = looks_cased(self.vocabulary)
        if cased and do_lower_case:
            raise InputError(
                f"{self._name} is cased, so its model expects text with capitals, but do_lower_case is true. "
                "Leave --do_lower_case out, or set it to False."
            )
        self.do_lower_case = not cased if do_lower_case is None else do_lower_case
        self.normalizer = Normalizer(self.do_lower_case, strip_accents, split_chinese)
        self.strip_accents, self.split_chinese = self.normalizer.strip_accents, split_chinese

        self._id_of = {token: index for index, token in enumerate(self.vocabulary)}  # of duplicates, the last wins
        self.unk_id, self.cls_id, self.sep_id = self._id_of[UNK], self._id_of[CLS], self._id_of[SEP]
        self._wordpiece = compile_wordpiece(self._id_of)
        self.starts_word = np.array([not token.startswith(CONTINUATION) for token in self.vocabulary])
        self._lengths = np.array([len(token.removeprefix(CONTINUATION)) for token in self.vocabulary])

    @functools.cached_property
    def mask_id(self) -> int:  # type: ignore[override]
        if MASK not in self._id_of:
            raise InputError(f"{self._name} has no {MASK} entry, which masking needs. Use a vocabulary that has one.")
        return self._id_of[MASK]

    def with_vocabulary(self, vocabulary: list[str]) -> "WordPieceTokenizer":
        options = {"strip_accents": self.strip_accents, "split_chinese": self.split_chinese}
        return WordPieceTokenizer(vocabulary, self.do_lower_case, **options)

    def ids(self, text: str) -> list[int]:
        return self._wordpiece.encode(self.normalizer.normalize(text)).ids

    def batch_ids(self, texts: Iterable[str]) -> list[list[int]]:
        normalized = [self.normalizer.normalize(text) for text in texts]
        return [encoding.ids for encoding in self._wordpiece.encode_batch(normalized)]

    def ids_and_offsets(self, text: str) -> tuple[list[int], Spans]:
        # The pieces, laid end to end, spell the words. So their lengths give their places among the words'
        # characters, and the normalizer knows where each of those came from.
        ids = self.ids(text)
        indices = np.array(ids, np.intp)
        lengths = self._lengths[indices]
        if self.unk_id in ids:  # which is as long as the word that it stands for
            word_lengths = np.array([len(word) for word in self.words(text)])
            word_of_piece = self.starts_word[indices].cumsum() - 1
            lengths = np.where(indices == self.unk_id, word_lengths[word_of_piece], lengths)
        stops = lengths.cumsum()
        starts, ends = self.normalizer.sources(text)
        return ids, list(zip(starts[stops - lengths].tolist(), ends[stops - 1].tolist(), strict=True))

    def words(self, text: str) -> list[str]:
        """The normalised words and punctuation marks that WordPiece splits further."""
        return self.normalizer.words(text)

    def unknown_words(self, texts: Iterable[str]) -> Counter[str]:
        """The words that become [UNK], with how often they occur."""
        counts = Counter(word for text in texts for word in self.words(text))
        return Counter({word: n for word, n in counts.items() if self._wordpiece.encode(word).ids == [self.unk_id]})


def require_wordpiece(tokenizer: BaseTokenizer, what: str, fix: str = "Use a BERT for this.") -> WordPieceTokenizer:
    if not isinstance(tokenizer, WordPieceTokenizer):
        raise InputError(f"{what} needs a WordPiece vocabulary, but this model has {tokenizer.kind}. {fix}")
    return tokenizer


def compile_wordpiece(id_of: dict[str, int]) -> tokenizers.CompiledTokenizer:
    """The library's greedy longest match, for text that is normalised already."""
    matchable = {token: index for token, index in id_of.items() if UNREADABLE not in token}
    wordpiece = tokenizers.Tokenizer(
        tokenizers.models.WordPiece(matchable, unk_token=UNK, max_input_chars_per_word=MAX_WORD_LENGTH)
    )
    wordpiece.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return wordpiece.compile()


def warn_of_unknowns(unknown: int, total: int, commonest: Callable[[], Counter[str]]) -> None:
    """Warns if `unknown` of `total` tokens is many. Only then is `commonest` called, so it may be slow."""
    if unknown <= _HIGH_UNKNOWN_RATE * total:
        return
    words = [word for word, _ in commonest().most_common(10)]
    if 2 * sum(word != word.lower() for word in words) > len(words):
        fix = "Most have capitals: if the vocabulary is uncased, set --do_lower_case=True."
    else:
        fix = "Check the text's encoding, and use a vocabulary made for its language; `bert-tf vocab` learns one."
    shown = ", ".join(repr(word if len(word) <= 20 else word[:20] + "...") for word in words)
    log.warning(f"{unknown / total:.1%} of the tokens are {UNK}, most often {shown}. {fix}")
