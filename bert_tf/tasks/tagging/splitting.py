"""How a tagger splits raw text into words. It is learned from the training rows and stored with the model."""

import bisect
import dataclasses
from collections.abc import Iterable

from bert_tf.tasks.tagging import cuts, joints
from bert_tf.tasks.tagging.tag_schemes import OUTSIDE
from bert_tf.text.base import Spans
from bert_tf.text.normalizer import Normalizer

BERT_WORDS = Normalizer(do_lower_case=False)
LabelledSpan = tuple[int, int, str]  # in characters


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Its fields are the `Tagging` settings of the same names."""

    by_character: bool = False
    word_joints: tuple[str, ...] = ()
    word_cuts: tuple[str, ...] = ()
    cuts_characters: bool = False
    tags_spaces: bool = False
    keeps_added_tokens: bool = False

    @property
    def cuts_words(self) -> bool:
        """Whether a word may be part of a written word, and so need continuation pieces."""
        return bool(self.word_cuts or self.cuts_characters or self.tags_spaces)

    def split(self, text: str, normalizer: Normalizer = BERT_WORDS) -> Spans:
        if self.by_character:
            return [(i, i + 1) for i, character in enumerate(text) if self.tags_spaces or not character.isspace()]
        words = (BERT_WORDS if self.cuts_words else normalizer).word_spans(text)
        words = joints.joined(text, words, self.word_joints)
        words = cuts.around_characters(text, words) if self.cuts_characters else words
        return cuts.by_rules(text, words, frozenset(self.word_cuts))

    def fitted_to(self, texts: list[tuple[str, Spans]]) -> "Splitter":
        """Returns a splitter that puts a word boundary at each end of these texts' spans."""
        if self.by_character:
            return dataclasses.replace(self, cuts_characters=bool(texts))
        base = dataclasses.replace(self, cuts_characters=cuts.needs_characters(texts))
        return dataclasses.replace(base, word_cuts=cuts.learn((text, base.split(text), spans) for text, spans in texts))


def covered(words: Spans, start: int, end: int) -> range:
    """Returns the indices of the words that lie in this span, wholly or in part."""
    first = bisect.bisect_right(words, start, key=lambda word: word[1])
    return range(first, bisect.bisect_left(words, end, key=lambda word: word[0]))


def joined_within(words: Spans, tokens: Spans) -> Spans:
    continuing = {index for start, end in tokens for index in covered(words, start, end)[1:]}
    joined: Spans = []
    for index, (start, end) in enumerate(words):
        joined.append((joined.pop()[0] if index in continuing else start, end))
    return joined


def tags_for(words: Spans, entities: Iterable[LabelledSpan]) -> list[str]:
    """Returns IOB2 tags. If entities share a word, the longest entity takes the whole word."""
    tags = [OUTSIDE] * len(words)
    for start, end, label in sorted(entities, key=lambda entity: entity[0] - entity[1]):
        indices = covered(words, start, end)
        if indices and all(tags[index] == OUTSIDE for index in indices):
            tags[indices.start : indices.stop] = [f"B-{label}", *[f"I-{label}"] * (len(indices) - 1)]
    return tags
