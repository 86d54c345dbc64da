"""Tokenizes a tagger's words. Each word gets at least one token, since its first token carries its tag."""

import functools
from collections.abc import Sequence

from bert_tf.text.base import BaseTokenizer, spaced
from bert_tf.text.json_tokenizer import JsonTokenizer
from bert_tf.text.tokenizer import Pieces, WordPieceTokenizer
from bert_tf.text.vocabulary import CONTINUATION, UNK

_ANCHOR = "\ue000"  # a private-use character, which no vocabulary joins to what follows it
_VISIBLE_SPACE = "_"


def alone(words: Sequence[str], tokenizer: BaseTokenizer, after_space: bool) -> list[list[int]]:
    """Tokenizes each word by itself. A word of invisible characters has no tokens, so it gets [UNK]."""
    return [ids or [tokenizer.unk_id] for ids in tokenizer.batch_ids(map(spaced, words) if after_space else words)]


def in_context(pairs: Sequence[tuple[str, str]], tokenizer: BaseTokenizer) -> list[list[int]]:
    """Tokenizes the second word of each pair. The first is the word that touches it on the left, or "".

    A part of a written word gets continuation pieces, as the model saw in pretraining: Berlin ##s, not Berlin s.
    """
    words = [word for _, word in pairs]
    if isinstance(tokenizer, WordPieceTokenizer) or (isinstance(tokenizer, JsonTokenizer) and tokenizer.is_wordpiece):
        inner = [_wordpieces(before, word, tokenizer) for before, word in pairs]
    else:
        inner = _anchored(words, tokenizer)
    space = tokenizer.ids(" ") or alone([_VISIBLE_SPACE], tokenizer, False)[0]  # for data that tags its spaces
    return [
        space if word.isspace() else inside if before and inside else first
        for (before, word), inside, first in zip(pairs, inner, alone(words, tokenizer, True), strict=True)
    ]


def _anchored(words: Sequence[str], tokenizer: BaseTokenizer) -> list[list[int]]:
    """Tokenizes each word after a dummy character, since SentencePiece and others add a space at the start."""
    anchor, anchored = tokenizer.ids(_ANCHOR), tokenizer.batch_ids(_ANCHOR + word for word in words)
    return [ids[len(anchor) :] if ids[: len(anchor)] == anchor else [] for ids in anchored]


def _wordpieces(before: str, word: str, tokenizer: WordPieceTokenizer | JsonTokenizer) -> list[int]:
    """Returns the word's ## pieces, or none if BERT begins a new word here anyway or the vocabulary lacks them."""
    parts = tokenizer.words(word)
    if len(parts) != 1 or len(tokenizer.words(before + word)) > len(tokenizer.words(before)):
        return []
    ids = list(_continuations(tokenizer)[parts[0]])
    return [] if tokenizer.unk_id in ids else ids


@functools.lru_cache(2)
def _continuations(tokenizer: BaseTokenizer) -> Pieces:
    """Returns a WordPiece lookup in which a word's first piece, too, is a ## piece."""
    inner = {token: index for index, token in enumerate(tokenizer.vocabulary) if token.startswith(CONTINUATION)}
    firsts = {token.removeprefix(CONTINUATION): index for token, index in inner.items()}
    return Pieces(firsts | inner | {UNK: tokenizer.unk_id})
