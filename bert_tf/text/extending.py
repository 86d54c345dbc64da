"""Chooses the words to add to a trained model's vocabulary."""

from collections.abc import Iterable, Mapping

from bert_tf.errors import InputError
from bert_tf.text.normalizer import UNREADABLE
from bert_tf.text.tokenizer import MAX_WORD_LENGTH, WordPieceTokenizer


def named_words(tokenizer: WordPieceTokenizer, words: Iterable[str]) -> list[str]:
    """Those that the vocabulary lacks, spelled as the tokenizer will see them."""
    entries = []
    for word in words:
        parts = tokenizer.words(word)
        if len(parts) > 1:
            raise InputError(
                f"{word!r} could never match: BERT splits it into {' '.join(parts)} before it looks in the "
                "vocabulary. Add the parts that it lacks."
            )
        entries += parts
    known = set(tokenizer.vocabulary)
    return [entry for entry in dict.fromkeys(entries) if entry not in known]


def useful_words(tokenizer: WordPieceTokenizer, counts: Mapping[str, int]) -> list[str]:
    """The words of a text that have no entry of their own, commonest first. Numbers are better left in pieces."""
    known = set(tokenizer.vocabulary)
    usable = (word for word in counts if len(word) <= MAX_WORD_LENGTH and UNREADABLE not in word)
    return sorted((word for word in usable if word not in known and not word.isdigit()), key=lambda w: (-counts[w], w))
