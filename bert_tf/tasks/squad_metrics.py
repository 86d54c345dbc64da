"""Exact match and F1, as the official scripts of SQuAD 1.1 and 2.0 count them, but as fractions of 1.

The scripts differ only on text that normalises to nothing, such as "." or "The". For 1.1 it shares no word with
anything, so its F1 is 0 even where it matches exactly. For 2.0 it means "no answer": such a gold answer is set aside
if there are others, and two empty texts have an F1 of 1.
"""

import re
import string
from collections import Counter
from collections.abc import Sequence

import numpy as np

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")


def scored_words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def score(prediction: str, golds: Sequence[str], version_2: bool) -> tuple[float, float]:
    """One question's exact match and F1, each against the gold answer that suits it best."""
    words, choices = scored_words(prediction), [scored_words(gold) for gold in golds]
    if version_2:
        choices = [gold for gold in choices if gold] or [[]]

    def f1(gold: list[str]) -> float:
        shared = (Counter(words) & Counter(gold)).total()
        return 2 * shared / (len(words) + len(gold)) if words or gold else float(version_2)

    return float(words in choices), max(map(f1, choices))


def summarize(predictions: Sequence[str], golds: Sequence[Sequence[str]], version_2: bool) -> dict[str, float]:
    scores = np.array([score(*question, version_2) for question in zip(predictions, golds, strict=True)])  # [N, 2]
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


def best_threshold(spans: Sequence[str], null_odds: Sequence[float], golds: Sequence[Sequence[str]]) -> float:
    """The threshold with the best F1, if a question gets its span at or below it and no answer above. 0 wins a tie.

    It lies halfway between two questions' odds. The official script returns one question's own, which the rounding
    of another batch size or device would put on either side.
    """
    gains = [score(span, gold, True)[1] - score("", gold, True)[1] for span, gold in zip(spans, golds, strict=True)]
    odds, group = np.unique(null_odds, return_inverse=True)  # questions with equal odds cannot be told apart
    totals = np.r_[0, np.bincount(group, gains).cumsum()]  # the gain from answering the first n groups
    thresholds = np.r_[0, odds[:1] - 1, (odds[:-1] + odds[1:]) / 2, odds[-1:] + 1]
    return float(thresholds[totals[np.searchsorted(odds, thresholds, side="right")].round(9).argmax()])
