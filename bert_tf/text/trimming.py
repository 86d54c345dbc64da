"""Chooses the part of a vocabulary that text like a sample needs."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bert_tf import InputError
from bert_tf.progress import Progress
from bert_tf.text import subwords
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.json_tokenizer import JsonTokenizer
from bert_tf.text.normalizer import UNREADABLE
from bert_tf.text.scripts import UNSPACED
from bert_tf.text.vocabulary import CASED, CONTINUATION

_TEXTS_AT_ONCE = 4096
_BAND = 250  # entries of neighbouring ranks, whose rates are estimated together
_LEAST_RATE = 2e-7  # of an entry, in text of its script. `benchmarks.smaller` measures what it gives
_LEAST_SHARE = 0.01  # of the sample's tokens. A rarer script is only quoted in it
_OPENING = re.compile(rf"([{UNSPACED}])\S{{,15}}|\S+")


def entries_to_keep(tokenizer: BaseTokenizer, sample: Iterable[str], also: Iterable[int] = ()) -> list[int]:
    """Returns ids, in order. With only these, the sample has the same tokens, and other text has smaller pieces."""
    vocabulary = tokenizer.vocabulary
    id_of = {token: index for index, token in enumerate(vocabulary)}
    model = tokenizer.description["model"] if isinstance(tokenizer, JsonTokenizer) else {"vocab": id_of}
    smallest = subwords.smallest_pieces(model)  # first, since it may refuse the tokenizer
    counts, after_text = _count(tokenizer, sample)
    if not counts.any():
        raise InputError("--trim_vocabulary has no text. Give a sample of what the model will read.")
    likely = _likely(tokenizer, [id_of[token] for token in subwords.ranked(model) if token in id_of], counts)
    wanted = {*np.flatnonzero(counts).tolist(), *after_text, *likely, *_reserved(tokenizer), *also}
    tokens = subwords.with_parts(model, smallest | {vocabulary[index] for index in wanted})
    return sorted(wanted | {id_of[token] for token in tokens if token in id_of})


def _reserved(tokenizer: BaseTokenizer) -> list[int]:
    """Special and added tokens stay. Those near the start keep their ids too, since programs assume [CLS]'s 101."""
    names = {*tokenizer.special.values(), CASED}
    ids = [index for index, token in enumerate(tokenizer.vocabulary) if token in names]
    leading = max((index for index in ids if index < len(tokenizer.vocabulary) / 10), default=0)
    if isinstance(tokenizer, JsonTokenizer):
        ids += [token["id"] for token in tokenizer.description.get("added_tokens", [])]
        ids += subwords.framing_ids(tokenizer.description["post_processor"])
    return [*range(leading + 1), *ids]


def _count(tokenizer: BaseTokenizer, sample: Iterable[str]) -> tuple[np.ndarray, set[int]]:
    """Counts each entry. Also returns those that begin a text when it follows another, as in a paragraph."""
    counts, texts, after_text = np.zeros(len(tokenizer.vocabulary), int), _distinct(sample), set[int]()
    progress, done = Progress("Tokenizing the sample", None), 0
    while batch := list(itertools.islice(texts, _TEXTS_AT_ONCE)):
        ids = np.fromiter(itertools.chain.from_iterable(tokenizer.batch_ids(batch)), int)
        counts += np.bincount(ids, minlength=len(counts))
        openings = {("。" if first[1] else ". ") + first[0] for first in map(_OPENING.search, batch) if first}
        after_text.update(*tokenizer.batch_ids(openings))
        progress.update(done := done + len(batch))
    return counts, after_text


def _distinct(texts: Iterable[str]) -> Iterator[str]:
    """A repeated text would make its rare entries look common, and so the sample look complete."""
    seen = set()
    for text in texts:
        if hash(text) not in seen:
            seen.add(hash(text))
            yield text


def _likely(tokenizer: BaseTokenizer, ranked: Sequence[int], counts: np.ndarray) -> Iterator[int]:
    """Yields the entries that more text of the same kind would probably use, though the sample may not.

    Entries are grouped by script and rank. By Good and Turing's estimate, the unseen entries of a group will together
    occur as often as those that were seen once. Languages share a script, so entries that are spelled like the
    sample's are grouped apart from those that are not.
    """
    spellings = {index: tokenizer.readable(index).removeprefix(CONTINUATION) for index in ranked}
    known = Counter(part for index in ranked if counts[index] for part in _trigrams(spellings[index]))
    groups, totals = defaultdict(list), Counter[str]()
    for index, spelling in spellings.items():
        is_familiar = all(known[part] > bool(counts[index]) for part in _trigrams(spelling))  # from other entries
        groups[script := _script(spelling), is_familiar].append(index)
        totals[script] += counts[index]
    for (script, _), members in groups.items():
        tokens = totals[script] if script else counts.sum()  # digits and punctuation occur in all text
        if tokens >= _LEAST_SHARE * counts.sum():
            for band in np.array_split(members, max(1, len(members) // _BAND)):
                if (counts[band] == 1).sum() >= _LEAST_RATE * tokens * (counts[band] == 0).sum():
                    yield from band.tolist()


def _trigrams(spelling: str) -> set[str]:
    return {spelling[start : start + 3].lower() for start in range(len(spelling) - 2)}


def _script(spelling: str) -> str:
    """Returns the first letter's script, as its Unicode name begins. A part of a character counts as a letter."""
    letter = next((character for character in spelling if character.isalpha() or character == UNREADABLE), None)
    return unicodedata.name(letter, "?").partition(" ")[0] if letter else ""
