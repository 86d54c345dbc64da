"""The WordPiece tokenizer, which gives the original BERT's ids, and each token's offsets."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tokenizers

from bert_tf import InputError, files, log
from bert_tf.text.base import BaseTokenizer, Spans
from bert_tf.text.normalizer import UNREADABLE, Normalizer
from bert_tf.text.vocabulary import CLS, CONTINUATION, SEP, SPECIAL, UNK, check_vocabulary, looks_cased, read_vocabulary

MAX_WORD_LENGTH = 200  # a longer word is one [UNK]
_HIGH_UNKNOWN_RATE = 0.02
_REMEMBERED_WORDS = 1 << 17  # about 30 MB


class WordPieceTokenizer(BaseTokenizer):
    """Splits text into words, and each word into the longest pieces that the vocabulary has, from the left.

    `bert_tf.Tokenizer` describes the arguments.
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
            self.vocabulary = list(vocab_file)
            check_vocabulary(self.vocabulary, "The list of tokens")
        else:
            self.vocabulary, self.name = read_vocabulary(vocab_file), str(vocab_file)
        cased = looks_cased(self.vocabulary)
        if cased and do_lower_case:
            raise InputError(
                f"{self.name} is cased, so its model expects text with capitals, but do_lower_case is true. "
                "Leave --do_lower_case out, or set it to False."
            )
        self.do_lower_case = not cased if do_lower_case is None else do_lower_case
        self.normalizer = Normalizer(self.do_lower_case, strip_accents, split_chinese)
        self.strip_accents, self.split_chinese = self.normalizer.strip_accents, split_chinese

        id_of = {token: index for index, token in enumerate(self.vocabulary)}  # of duplicates, the last wins
        self.unk_id, self.cls_id, self.sep_id = id_of[UNK], id_of[CLS], id_of[SEP]
        self.special = {role: token for role, token in SPECIAL.items() if token in id_of}
        self._pieces = Pieces(id_of)
        self.starts_word = np.array([not token.startswith(CONTINUATION) for token in self.vocabulary])
        self._lengths = np.array([len(token.removeprefix(CONTINUATION)) for token in self.vocabulary])

    @property
    def has_usual_rules(self) -> bool:
        """Whether the original BERT, whose only option is casing, tokenizes the same."""
        return self.strip_accents == self.do_lower_case and self.split_chinese

    def with_vocabulary(self, vocabulary: list[str]) -> "WordPieceTokenizer":
        options = {"strip_accents": self.strip_accents, "split_chinese": self.split_chinese}
        return WordPieceTokenizer(vocabulary, self.do_lower_case, **options)

    def ids(self, text: str) -> list[int]:
        return list(itertools.chain.from_iterable(map(self._pieces.__getitem__, self.words(text))))

    def _batch_ids(self, texts: Iterable[str]) -> list[list[int]]:
        return list(map(self.ids, texts))

    def ids_and_offsets(self, text: str) -> tuple[list[int], Spans]:
        ids = self.ids(text)
        indices = np.array(ids, np.intp)
        lengths = self._lengths[indices]
        if self.unk_id in ids:  # [UNK] is as long as the word that it replaces
            word_lengths = np.array([len(word) for word in self.words(text)])
            word_of_piece = self.starts_word[indices].cumsum() - 1
            lengths = np.where(indices == self.unk_id, word_lengths[word_of_piece], lengths)
        return ids, self.normalizer.spans(text, lengths)

    def token_starts(self, lines: Sequence[str]) -> list[int]:
        return [start for start, _ in self.ids_and_offsets("\n".join(lines))[1]]  # faster than line by line

    def words(self, text: str) -> list[str]:
        return self.normalizer.words(text)

    def unknown_words(self, texts: Iterable[str]) -> Counter[str]:
        counts = Counter(word for text in texts for word in self.words(text))
        return Counter({word: n for word, n in counts.items() if self._pieces[word] == (self.unk_id,)})


def require_wordpiece(tokenizer: BaseTokenizer, what: str, fix: str = "Use a BERT for this.") -> WordPieceTokenizer:
    if not isinstance(tokenizer, WordPieceTokenizer):
        raise InputError(f"{what} needs a WordPiece vocabulary, but this model has {tokenizer.kind}. {fix}")
    return tokenizer


class Pieces(dict[str, tuple[int, ...]]):
    """Maps a normalized word to its ids by greedy longest match, and caches the result."""

    def __init__(self, id_of: dict[str, int]) -> None:
        self._unknown = (id_of[UNK],)
        self._model = tokenizers.models.WordPiece(id_of, unk_token=UNK, max_input_chars_per_word=MAX_WORD_LENGTH)

    def __missing__(self, word: str) -> tuple[int, ...]:
        if len(word) > MAX_WORD_LENGTH or UNREADABLE in word:
            return self._unknown
        if len(self) >= _REMEMBERED_WORDS:
            self.clear()
        self[word] = ids = tuple(piece.id for piece in self._model.tokenize(word))
        return ids


def warn_of_unknowns(unknown: int, total: int, commonest: Callable[[], Counter[str]]) -> None:
    """Warns if many tokens are [UNK]. `commonest` is called only then, so it may be slow."""
    if unknown <= _HIGH_UNKNOWN_RATE * total:
        return
    words = [word for word, _ in commonest().most_common(10)]
    if 2 * sum(word != word.lower() for word in words) > len(words):
        fix = "Most have capitals: if the vocabulary is uncased, set --do_lower_case=True."
    else:
        fix = "Check the text's encoding, and use a vocabulary made for its language; `bert-tf vocab` learns one."
    shown = ", ".join(repr(word if len(word) <= 20 else word[:20] + "...") for word in words)
    log.warning(f"{unknown / total:.1%} of the tokens are {UNK}, most often {shown}. {fix}")
