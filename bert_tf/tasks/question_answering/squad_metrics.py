"""Exact match and F1, as the official scripts of SQuAD 1.1, 2.0 and CMRC 2018 count them, but as fractions of 1.

The two SQuAD scripts differ only on text that normalizes to nothing, such as "." or "The". In 1.1 its F1 is 0, even
if it matches exactly. In 2.0 it means "no answer": such a gold answer is ignored if there are others, and two empty
texts have an F1 of 1.

The CMRC script, for Chinese, counts each ideograph as a word, and credits only the longest run of shared words.
In other writing without spaces, such as kana, Thai and Hangul, each character counts as a word.
"""

import difflib
import enum
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from bert_tf.text.scripts import UNSPACED, UNSPACED_LETTERS

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")

_IDEOGRAPH = "[\u4e00-\u9fa5]"
_NO_CMRC_PUNCTUATION = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
# CMRC's script hands the text between ideographs to NLTK, which splits off these marks, but not those in 3.5 or 1,000.
_CMRC_WORD_ALONE = re.compile(
    rf"""{_IDEOGRAPH}|[;@#$%&?!()\[\]{{}}<>"«»‘„\u2012-\u2015]|,(?!\d)|\.\.+|\.(?=[\s)\]}}>"']*(?:{_IDEOGRAPH}|$))"""
)
_UNSPACED, _UNSPACED_LETTER = re.compile(f"[{UNSPACED}]"), re.compile(f"[{UNSPACED_LETTERS}]")
_QUOTED_SHARE = 0.05  # Chinese passages quote a few names in kana, where Japanese has more kana than ideographs


class Rules(enum.Enum):
    """The values are for the log."""

    SQUAD = "words, as SQuAD's script does"
    CMRC = "characters, as CMRC 2018's script does"
    CHARACTERS = "characters, in passages whose script has no spaces"


def rules_for(passages: Sequence[str]) -> list[Rules]:
    """Returns each passage's rules, since a set may mix languages. A mostly Chinese set gets CMRC's throughout."""
    text = " ".join(distinct := set(passages))
    ideographs = len(re.findall(_IDEOGRAPH, text))
    words, letters = len(re.sub(_IDEOGRAPH, "", text).split()), len(_UNSPACED_LETTER.findall(text))
    if ideographs > words and letters < _QUOTED_SHARE * ideographs:
        return [Rules.CMRC] * len(passages)
    is_unspaced = {p: len(_UNSPACED.findall(p)) > len(_UNSPACED.sub("", p).split()) for p in distinct}
    return [Rules.CHARACTERS if is_unspaced[passage] else Rules.SQUAD for passage in passages]


def squad_text(text: str) -> str:
    return " ".join(_ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def score(prediction: str, golds: Sequence[str], version_2: bool, rules: Rules = Rules.SQUAD) -> tuple[float, float]:
    normalize = {Rules.SQUAD: squad_text, Rules.CMRC: _cmrc_text, Rules.CHARACTERS: _spaced_characters}[rules]
    chinese = rules is Rules.CMRC
    overlap = _longest_shared_run if chinese else _shared_words
    text, choices = normalize(prediction), [normalize(gold) for gold in golds]
    if version_2:
        choices = [gold for gold in choices if gold] or [""]

    def f1(gold: str) -> float:
        ours, theirs = ((_CMRC_WORD_ALONE.sub(r" \g<0> ", one) if chinese else one).split() for one in (text, gold))
        return 2 * overlap(ours, theirs) / (len(ours) + len(theirs)) if ours or theirs else float(version_2)

    return float(text in choices), max(map(f1, choices))


def _cmrc_text(text: str) -> str:
    return text.lower().strip().translate(_NO_CMRC_PUNCTUATION)


def _spaced_characters(text: str) -> str:
    """Drops punctuation and puts spaces around characters. Numbers and words in Latin letters stay whole."""
    kept = "".join(c for c in text.lower().translate(_NO_PUNCTUATION) if not unicodedata.category(c).startswith("P"))
    return " ".join(_UNSPACED.sub(r" \g<0> ", kept).split())


def _shared_words(ours: list[str], theirs: list[str]) -> int:
    return (Counter(ours) & Counter(theirs)).total()


def _longest_shared_run(ours: list[str], theirs: list[str]) -> int:
    return difflib.SequenceMatcher(None, ours, theirs, autojunk=False).find_longest_match().size


def summarize(
    predictions: Sequence[str], golds: Sequence[Sequence[str]], version_2: bool, rules: Sequence[Rules] = ()
) -> dict[str, float]:
    cases = zip(predictions, golds, rules or [Rules.SQUAD] * len(golds), strict=True)
    scores = np.array([score(text, gold, version_2, rule) for text, gold, rule in cases])  # [N, 2]
    parts = {"": scores}
    if version_2:
        answerable = np.array([bool(answers) for answers in golds])
        parts |= {"has_answer_": scores[answerable], "no_answer_": scores[~answerable]}
    return {
        prefix + name: float(mean)
        for prefix, part in parts.items()
        if len(part)
        for name, mean in zip(("exact_match", "f1"), part.mean(axis=0), strict=True)
    }


def best_threshold(
    spans: Sequence[str], null_odds: Sequence[float], golds: Sequence[Sequence[str]], rules: Sequence[Rules] = ()
) -> float:
    """Returns the threshold on the null odds, above which no answer is given, with the best F1. 0 wins a tie.

    It lies halfway between two questions' odds. The official script returns one question's odds exactly, so rounding on
    another device or batch size could flip that question.
    """
    cases = zip(spans, golds, rules or [Rules.SQUAD] * len(golds), strict=True)
    gains = [score(span, gold, True, rule)[1] - score("", gold, True, rule)[1] for span, gold, rule in cases]
    odds, group = np.unique(null_odds, return_inverse=True)  # questions with equal odds cannot be told apart
    totals = np.r_[0, np.bincount(group, gains).cumsum()]  # the gain from answering the first n groups
    thresholds = np.r_[0, odds[:1] - 1, (odds[:-1] + odds[1:]) / 2, odds[-1:] + 1]
    return float(thresholds[totals[np.searchsorted(odds, thresholds, side="right")].round(9).argmax()])
