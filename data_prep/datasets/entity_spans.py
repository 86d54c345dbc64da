"""A text with its entities' character spans, as labelling tools write it, to words and tags."""

import bisect
import dataclasses
from typing import Any, NamedTuple

from bert_tf import InputError, log
from bert_tf.tasks import spans
from bert_tf.text.normalizer import Normalizer
from data_prep.tables.cells import Row, structured, whole

FIELDS = ("entities", "spans", "annotations", "label", "labels")
_SHOWN = 5
_SPLITTER = Normalizer(do_lower_case=False)  # as `predict` splits raw text


class _Entity(NamedTuple):
    start: int
    end: int
    label: str


def holds_spans(cell: Any) -> bool:
    """Whether it is a list of anything but tags."""
    return isinstance(items := structured(cell), list) and all(isinstance(item, list | dict) for item in items)


@dataclasses.dataclass
class SpanReader:
    """Keeps what it had to change, for `report`."""

    cut: list[str] = dataclasses.field(default_factory=list)
    overlapping: list[str] = dataclasses.field(default_factory=list)
    recounted: int = 0

    def tagged(self, text: str, cell: Any, where: str) -> Row:
        words = _SPLITTER.word_spans(text)
        starts, ends = [start for start, _ in words], [end for _, end in words]
        tags = ["O"] * len(words)
        entities = self._located(text, _items(structured(cell), where), {*starts}, {*ends}, where)
        for start, end, label in sorted(dict.fromkeys(entities), key=lambda entity: entity.start - entity.end):
            first, stop = bisect.bisect_right(ends, start), bisect.bisect_left(starts, end)
            if first >= stop:
                raise InputError(f"{where}: the span [{start}, {end}] holds no word. Mend it; the end is exclusive.")
            if set(tags[first:stop]) != {"O"}:
                self.overlapping.append(f"{where}: {text[start:end]!r:.60}")
                continue
            if starts[first] < start or end < ends[stop - 1]:
                self.cut.append(f"{where}: {text[start:end]!r:.40} of {text[starts[first] : ends[stop - 1]]!r:.60}")
            tags[first:stop] = [f"B-{label}", *[f"I-{label}"] * (stop - first - 1)]
        return {"text": text, "words": [text[start:end] for start, end in words], "tags": tags}

    def _located(self, text: str, items: list[Row], starts: set[int], ends: set[int], where: str) -> list[_Entity]:
        """In code points. Spans that do not give their text are counted in the way that fits them all to words."""
        edges = [item[side] for item in items for side in ("start", "end")]
        if not any("text" in item for item in items):
            fits = (own for own in spans.readings(text, edges) if {*own[::2]} <= starts and {*own[1::2]} <= ends)
            own = next(fits, edges)
            items = [item | {"start": own[2 * i], "end": own[2 * i + 1]} for i, item in enumerate(items)]
        found = [_Entity(*spans.span(item, text, f"{where}: an entity"), item["label"]) for item in items]
        self.recounted += [edge for entity in found for edge in entity[:2]] != edges
        return found

    def report(self) -> None:
        if self.recounted:
            log.info(f"In {self.recounted:,} rows, offsets count an emoji or a line's end as two. Read them so.")
        for found, fault in (
            (self.cut, "Spans that cut a word, and now cover all of it"),
            (self.overlapping, "Spans that overlap a longer or earlier one, and are left out"),
        ):
            if found:
                log.warning("\n  ".join([f"{fault}: {len(found):,}.", *found[:_SHOWN]]))


def _items(cell: Any, where: str) -> list[Row]:
    """Each with `start`, `end`, `label` and perhaps `text`."""
    if not isinstance(cell, list):
        raise InputError(f'{where}: its spans are {cell!r:.40}. Give a list such as [[0, 4, "PER"]], or [] for none.')
    if any(isinstance(item, dict) and "result" in item for item in cell):  # Label Studio's, one for each annotator
        done = [item["result"] for item in cell if isinstance(item, dict) and not item.get("was_cancelled")]
        if not done:
            raise InputError(f"{where}: its annotation was cancelled. Label it, or remove it.")
        cell = [result["value"] for result in done[0] if "start" in result.get("value", {})]
    return [_item(item, where) for item in cell]


def _item(given: Any, where: str) -> Row:
    item = dict(zip(("start", "end", "label"), given, strict=False)) if isinstance(given, list) else given
    item = item if isinstance(item, dict) else {}
    start, end = (whole(item.get(side, item.get(f"{side}_offset"))) for side in ("start", "end"))
    label = next((item[name] for name in ("label", "labels", "type", "entity_group") if name in item), None)
    label = label[0] if isinstance(label, list) and len(label) == 1 else label
    if not (isinstance(start, int) and isinstance(end, int) and isinstance(label, str) and label.strip()):
        raise InputError(f'{where}: {given!r:.80} is no span. Give a start, an end and one name, as in [0, 4, "PER"].')
    claimed = {"text": item["text"]} if isinstance(item.get("text"), str) else {}
    return {"start": start, "end": end, "label": label.strip()} | claimed
