"""Makes a stratified split of labelled rows: each side gets its share of each class, and no text is on both."""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from bert_tf.tasks.examples import Row
from bert_tf.tasks.supervised import SupervisedTask

_MOST_CLASSES = 0.75  # a guess


def _groups(task: SupervisedTask, rows: Sequence[Row], seed: int) -> list[tuple[str, list[int]]]:
    """Returns the groups of rows that must stay together, each with its rarest class. They are sorted by that class."""
    labels, groups = task.labels_in(rows), defaultdict(list)
    for index, key in enumerate(task.group_keys(rows)):
        groups[key].append(index)
    counts = Counter(label for classes in labels for label in classes)

    def rarest(group: list[int]) -> str:
        return min((label for index in group for label in labels[index]), key=counts.__getitem__, default="")

    shuffled = random.Random(seed).sample(list(groups.values()), len(groups))
    return sorted(((rarest(group), group) for group in shuffled), key=lambda pair: pair[0])


def held_out(
    task: SupervisedTask, rows: Sequence[Row], fraction: float, seed: int, seen: np.ndarray | None = None
) -> np.ndarray:
    """Returns whether each row is held out. A class always keeps a training row, so there may be none.

    `seen` marks the rows that the starting model was trained on. The fraction is taken of the others.
    """
    groups = _groups(task, rows, seed)
    left, held, owed = Counter(label for label, _ in groups), np.zeros(len(rows), bool), 0.0
    groups = [(label, group) for label, group in groups if seen is None or not seen[group].any()]
    for label, group in groups:
        owed += fraction * len(group)
        if owed >= len(group) / 2 and left[label] > 1:
            held[group], owed = True, owed - len(group)
            left[label] -= 1
    if fraction and not held.any():
        held[min((group for label, group in groups if left[label] > 1), key=len, default=[])] = True
    return held


def has_most_classes(task: SupervisedTask, rows: Sequence[Row], held: np.ndarray) -> bool:
    """Whether the held-out rows have most of the classes. If not, their score would hide how the other classes do."""
    labels = task.labels_in(rows)
    held_classes, classes = (set().union(*side) for side in (itertools.compress(labels, held), labels))
    return len(held_classes) >= _MOST_CLASSES * len(classes)


def folds(task: SupervisedTask, rows: Sequence[Row], count: int, seed: int) -> np.ndarray:
    numbers = np.zeros(len(rows), int)
    for place, (_, group) in enumerate(_groups(task, rows, seed)):
        numbers[group] = place % count
    return numbers
