"""Converts a text with character spans, as labelling tools write them, to words and tags."""

import dataclasses
import unicodedata
from typing import Any, NamedTuple

from bert_tf import InputError, log
from bert_tf.data.tables.cells import Row, structured, whole
from bert_tf.tasks import spans
from bert_tf.tasks.tagging import cuts
from bert_tf.tasks.tagging.splitting import BERT_WORDS, covered, tags_for
from bert_tf.tasks.tagging.tag_words import FROM_SPANS

FIELDS = ("entities", "spans", "annotations", "label", "labels")
_PAIRS = ("span", "offsets", "offset", "pos")  # fields that hold [start, end]
_SHOWN = 5


class _Entity(NamedTuple):
    start: int
    end: int
    label: str


def holds_spans(cell: Any) -> bool:
    """Whether the cell is a list of lists or objects, and not of tags."""
    return isinstance(items := structured(cell), list) and all(isinstance(item, list | dict) for item in items)


@dataclasses.dataclass
class SpanReader:
    """Counts the spans that it drops or recounts, for `report`."""

    overlapping: list[str] = dataclasses.field(default_factory=list)
    recounted: int = 0

    def tagged(self, text: str, cell: Any, where: str) -> Row:
        """Returns a row of BERT's words and their tags. A word is split where a span's edge is inside it."""
        words = BERT_WORDS.word_spans(text)
        parts = cuts.around_characters(text, words)  # without spaces, a span fits wherever it ends
        starts, ends = {start for start, _ in parts}, {end for _, end in parts}
        entities = self._located(text, _items(structured(cell), where), starts, ends, where)
        kept, taken = [], bytearray(len(text))
        for start, end, label in sorted(dict.fromkeys(entities), key=lambda entity: entity.start - entity.end):
            if not (inside := covered(words, start, end)):
                raise InputError(f"{where}: the span [{start}, {end}] holds no word. Mend it; the end is exclusive.")
            start, end = max(start, words[inside[0]][0]), min(end, words[inside[-1]][1])  # without the spaces around it
            if _splits_a_letter(text, start) or _splits_a_letter(text, end):
                raise InputError(
                    f"{where}: the span [{start}, {end}] parts a letter from its accent, so it was probably counted "
                    "before the text was decomposed. Save the text in Unicode's form NFC, or mend the span."
                )
            if taken.find(1, start, end) >= 0:
                self.overlapping.append(f"{where}: {text[start:end]!r:.60}")
                continue
            taken[start:end] = b"\1" * (end - start)
            kept.append(_Entity(start, end, label))
        words = cuts.at(words, (edge for entity in kept for edge in entity[:2]))
        tags = tags_for(words, kept)
        return {"text": text, "words": [text[start:end] for start, end in words], "tags": tags, FROM_SPANS: True}

    def _located(self, text: str, items: list[Row], starts: set[int], ends: set[int], where: str) -> list[_Entity]:
        """Returns spans in code points. If none quotes its text, uses the offset unit that fits all to word edges."""
        edges = [item[side] for item in items for side in ("start", "end")]
        if not any("text" in item for item in items):
            fits = (at for at in spans.readings(text, edges) if {*at[::2]} <= starts and {*at[1::2]} <= ends)
            offsets = next(fits, edges)
            items = [item | {"start": offsets[2 * i], "end": offsets[2 * i + 1]} for i, item in enumerate(items)]
        found = [_Entity(*spans.span(item, text, f"{where}: an entity"), item["label"]) for item in items]
        self.recounted += [edge for entity in found for edge in entity[:2]] != edges
        return found

    def report(self) -> None:
        if self.recounted:
            log.info(f"In {self.recounted:,} rows, offsets count an emoji or a line's end as two. Read them so.")
        if self.overlapping:
            fault = f"Spans that overlap a longer or earlier one, and are left out: {len(self.overlapping):,}."
            log.warning("\n  ".join([fault, *self.overlapping[:_SHOWN]]))


def _splits_a_letter(text: str, edge: int) -> bool:
    return 0 < edge < len(text) and len(unicodedata.normalize("NFC", text[edge - 1 : edge + 1])) == 1


def _items(cell: Any, where: str) -> list[Row]:
    """Returns each span as `start`, `end`, `label` and perhaps `text`."""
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
    pair = next((item[name] for name in _PAIRS if isinstance(item.get(name), list) and len(item[name]) == 2), None)
    start, end = map(whole, pair or [item.get(side, item.get(f"{side}_offset")) for side in ("start", "end")])
    label = next((item[name] for name in ("label", "labels", "type", "entity_group") if name in item), None)
    label = label[0] if isinstance(label, list) and len(label) == 1 else label
    if not (isinstance(start, int) and isinstance(end, int) and isinstance(label, str) and label.strip()):
        raise InputError(f'{where}: {given!r:.80} is no span. Give a start, an end and one name, as in [0, 4, "PER"].')
    text = item.get("text", item.get("name") if pair else None)
    claimed = {"text": text} if isinstance(text, str) else {}
    return {"start": start, "end": end, "label": label.strip()} | claimed
