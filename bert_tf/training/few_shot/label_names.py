"""Turns a class's name and description into a text that can be trained on, as if it were a row of that class."""

import re
from collections.abc import Mapping, Sequence

from bert_tf import InputError
from bert_tf.text.labels import find_label

# Words that name no subject, as in LABEL_0, "class A" or "yes".
_EMPTY_WORDS = {
    *("label", "class", "category", "type", "group", "cluster", "topic", "intent", "yes", "no", "true", "false"),
    *("标签", "类别", "分类", "类", "是", "否"),
}


def as_words(name: str) -> str:
    """Returns "card arrival" for card_arrival, card-arrival or CardArrival, and "" for a name that says nothing."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name)
    words = re.sub(r"[_/.:|-]+", " ", spaced).casefold().split()
    return " ".join(words) if any(map(_has_meaning, words)) else ""


def _has_meaning(word: str) -> bool:
    """Codes such as 7, B or AB12 have none. A single Chinese character does."""
    if word.isascii():
        return len(re.findall("[a-z]", word)) > 1 and not re.search(r"\d", word) and word not in _EMPTY_WORDS
    letters = re.sub(r"[\d\s]|^[a-z]|[a-z]$", "", word)
    return bool(letters) and letters not in _EMPTY_WORDS


def class_texts(labels: Sequence[str], named: Sequence[str], descriptions: Mapping[str, str]) -> dict[str, str]:
    """Returns a text for each class that has a description, or that is among `named` and whose name says something."""
    described = {find_label(str(label), labels) or str(label): text for label, text in descriptions.items()}
    if unknown := sorted(described.keys() - set(labels)):
        raise InputError(
            f"--label_descriptions describes {unknown[:10]}, but the labels are {list(labels[:20])}. Mend the "
            "spelling, or list every class in --labels."
        )
    parts = {label: (as_words(label) if label in named else "", described.get(label, "").strip()) for label in labels}
    return {label: ": ".join(filter(None, pair)) for label, pair in parts.items() if any(pair)}
