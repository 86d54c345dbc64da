"""Reduces an answer to a table's `prediction` and `confidence` cells."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Row
from bert_tf.tasks.tagging.tag_schemes import marks_entities


class Summary(NamedTuple):
    prediction: str | float | None  # a list is spelled as JSON
    confidence: float | None  # None if the answer has no probability


def summarize(task: Task, row: Row, answer: Row) -> Summary:
    """If an answer consists of several decisions, its confidence is the lowest of theirs."""
    match answer:
        case {"label": label, "scores": scores}:
            return Summary(label, max(scores.values()))
        case {"labels": labels, "scores": scores}:
            return Summary(_json(labels), _least_sure(scores.values()))
        case {"answer": text, "score": score}:
            return Summary(text, float(score))
        case {"choice": index, "scores": scores}:  # its text, since tables number their choices from 0, 1 or A
            return Summary(row["choices"][index], scores[index])
        case {"entities": entities} if marks_entities(task.settings()["labels"]):
            return Summary(_json(entities), None)
        case {"words": words, "tags": tags}:
            return Summary(_json([{"text": word, "label": tag} for word, tag in zip(words, tags, strict=True)]), None)
        case {"masks": masks}:
            best = [guesses[0] for guesses in masks]
            return Summary(" ".join(one["token"] for one in best), min((one["score"] for one in best), default=None))
        case {"tokens": tokens}:
            replaced = [one["token"] for one in tokens if one["replaced"] > 0.5]
            return Summary(_json(replaced), _least_sure(one["replaced"] for one in tokens))
    # A regression's number, or the answer of a task that has no case above.
    fields = {name: value for name, value in answer.items() if name not in ("id", "truncated")}
    value = next(iter(fields.values())) if len(fields) == 1 else fields
    return Summary(value if isinstance(value, str | int | float) else _json(value), None)


def _least_sure(probabilities: Iterable[float]) -> float | None:
    """Returns the lowest confidence of binary decisions, given each one's probability of yes."""
    return min((max(yes, 1 - yes) for yes in probabilities), default=None)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
