"""Reads a question's gold answers, locates them in the passage, and reports those that cannot be used."""

import numbers
import re
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from bert_tf import InputError, log
from bert_tf.tasks.examples import Row
from bert_tf.tasks.spans import readings

_NEAR = 3  # characters by which an offset may miss and still single out one of several occurrences
_LISTED_ROWS = 20
_MANY_LONG_ANSWERS = 0.02


class Gold(TypedDict):
    text: str
    answer_start: int | None


def gold_answers(row: Row, where: str) -> list[Gold] | None:
    """Returns the answers in SQuAD's format: [] if the question has none, and None if the row is unlabelled."""
    if row.get("is_impossible") in (True, "true", "True"):
        return []
    if "answers" not in row and "answer" not in row:
        return None
    start = row.get("start", row.get("answer_start"))
    answers = row["answers"] if "answers" in row else [{"text": row["answer"], "answer_start": start}]
    if isinstance(answers, Mapping) and _is_list(answers.get("text")):  # Hugging Face's and TFDS's two lists
        texts = answers["text"]
        starts = answers.get("answer_start", [None] * len(texts))
        if _is_list(starts) and len(starts) == len(texts):
            answers = [{"text": text, "answer_start": start} for text, start in zip(texts, starts, strict=True)]
    if not _is_list(answers) or not all(isinstance(answer, Mapping) and "text" in answer for answer in answers):
        raise InputError(
            f'{where}: "answers" is {answers!r:.80}. Write a list such as [{{"text": "Oslo", "answer_start": 17}}], '
            "or [] if the passage holds no answer."
        )
    golds = [_gold(answer["text"], answer.get("answer_start"), where) for answer in answers]
    return [gold for gold in golds if gold["text"].strip()]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _gold(text: Any, start: Any, where: str) -> Gold:
    text, start = ("" if _is_absent(value) else value for value in (text, start))
    if isinstance(text, bool) or not isinstance(text, str | numbers.Real):  # some of CMRC 2018's answers are numbers
        raise InputError(f"{where}: the answer {text!r:.80} is not text. Write it as it stands in the passage.")
    if not re.fullmatch(r"(-?\d+(\.0)?)?", str(start)):
        raise InputError(f"{where}: the answer's start is {start!r:.80}. Give a count of characters, or leave it out.")
    return {"text": str(text), "answer_start": None if start == "" else int(float(start))}


def _is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, float) and np.isnan(value))  # pandas reads an empty cell as NaN


def locate(gold: Gold, context: str) -> int | None:
    """Returns the stripped answer's start: at its offset, however that was counted, near it, or at its only match."""
    text, start = gold["text"], gold["answer_start"]
    if start is not None and start >= 0 and context.startswith(text, start):
        return start + len(text) - len(text.lstrip())
    for (place,) in readings(context, [start]) if start else ():
        if context.startswith(text, place):
            return place + len(text) - len(text.lstrip())
    found = [match.start() for match in re.finditer(f"(?={re.escape(text.strip())})", context)]  # overlapping ones too
    if len(found) > 1 and start is not None and start >= 0:  # -1 is a common way to write "unknown"
        found = [place for place in found if abs(place - start) <= _NEAR]
    return found[0] if len(found) == 1 else None


def report_offsets(repaired: int, lost: list[str], unseen: int) -> None:
    if repaired:
        log.info(f"Repaired the offsets of {repaired:,} answers.")
    if lost:
        more = f" and {len(lost) - _LISTED_ROWS:,} more (--verbose_logging)" if len(lost) > _LISTED_ROWS else ""
        log.warning(
            f"Left {len(lost):,} questions out of training, since the answer is not at its offset and the passage has "
            f"it several times or never. Correct answer_start in: {', '.join(lost[:_LISTED_ROWS])}{more}."
        )
        if more:
            log.debug(f"The others: {', '.join(lost[_LISTED_ROWS:])}.")
    if unseen:
        log.info(f"{unseen:,} answers fit in no single window, so their windows are trained as having no answer.")


def report_long_answers(lengths: list[int], max_answer_length: int, training: bool) -> None:
    """Logs if many of the `lengths`, in tokens, exceed the limit. The limit of `--auto` fits the training answers."""
    long = sum(length > max_answer_length for length in lengths)
    if long > _MANY_LONG_ANSWERS * len(lengths):
        enough = np.quantile(lengths, 0.99, method="higher")
        (log.warning if training else log.info)(
            f"{long / len(lengths):.0%} of the {'training' if training else 'dev'} answers are longer than "
            f"--max_answer_length={max_answer_length} tokens, so the model cannot give them whole. "
            f"--max_answer_length={enough} allows 99%."
        )
