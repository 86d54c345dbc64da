"""report.html: one page that needs nothing from elsewhere. Users' text is set by the browser, never in a picture."""

import base64
import html
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from bert_tf.evaluation import plots
from bert_tf.evaluation.scoring import Scores
from bert_tf.tasks.evaluator import RowResult, Span
from bert_tf.tasks.examples import Row

_ERRORS, _MATRIX_CLASSES, _CONFUSIONS, _CHARACTERS = 30, 12, 20, 1500
_HEAD = """<!doctype html><html><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>bert-tf report</title><style>
body { font: 15px/1.6 system-ui, sans-serif; color: #1c1c1c; background: white; max-width: 62em; margin: 2em auto;
  padding: 0 1em }
h2 { margin-top: 1.8em } img { max-width: 100% } table { border-collapse: collapse }
th, td { padding: .3em .8em; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top }
td { overflow-wrap: break-word; max-width: 38em } td p { margin: 0 0 .3em; white-space: pre-wrap }
td > div { min-width: min(24em, 45vw) } td:has(div) ~ td { overflow-wrap: anywhere; min-width: 5em }
.matrix td { text-align: right } small { color: #666 } .lead { font-size: 1.2em }
mark { padding: 0 .15em; border-radius: .2em } mark small { margin-left: .3em; color: #333 }
.true { background: #c5ecc9 } .predicted { background: #ffd9a8 }
</style></head><body>
"""


class Html(str):
    """Markup of ours. Anything else is escaped when it goes into a tag."""


def _tag(name: str, *parts: object, **attributes: str) -> Html:
    inner = "".join(part if isinstance(part, Html) else html.escape(str(part)) for part in parts)
    own = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{own}>" if name == "img" else f"<{name}{own}>{inner}</{name}>")


def _table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    lines = (_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows)
    return _tag("table", _tag("tr", *(_tag("th", cell) for cell in header)), *lines)


def _picture(png: bytes, description: str) -> Html:
    return _tag("img", src=f"data:image/png;base64,{base64.b64encode(png).decode()}", alt=description)


def page(assessment: Scores, results: dict[str, float], curves: bytes | None, notes: Sequence[str]) -> str:
    verdicts, bins = assessment.evaluation.row_results, assessment.reliability
    scores = (
        (name, f"{value:,}" if isinstance(value, int) else f"{value:.4f}") for name, value in sorted(results.items())
    )
    parts = [
        _tag("h1", assessment.task.name.replace("_", " ").capitalize()),
        _tag("p", f"{assessment.headline}.", class_="lead"),
        *(_tag("p", note) for note in notes),
        _tag("h2", "Scores"),
        _table(("name", "value"), scores),
    ]
    if curves:
        parts += [_tag("h2", "Learning curves"), _picture(curves, "The loss and the score against the step")]
    if pairs := Counter(pair for verdict in verdicts for pair in verdict.pairs):
        parts += [_tag("h2", "Confusions"), _confusions(pairs)]
    if bins:
        gap = f"Confidence and accuracy differ by {bins.error:.3f} on average. Below the line, the model is too sure."
        parts += [_tag("h2", "Calibration"), _tag("p", gap), _picture(plots.reliability(*bins), "Reliability")]
    if wrong := sorted((index for index, own in enumerate(verdicts) if own.error), key=lambda i: -verdicts[i].error):
        shown = (_error(assessment.rows[i], verdicts[i], assessment.task.row_format.fields, i) for i in wrong[:_ERRORS])
        header = ("row", "text") if verdicts[wrong[0]].has_spans else ("row", "text", "true", "predicted")
        parts += [
            _tag("h2", "Worst errors"),
            _tag("p", f"{min(len(wrong), _ERRORS)} of {len(wrong):,}."),
            _table(header, shown),
        ]
    return _HEAD + "\n".join(parts) + "\n</body></html>\n"


def _confusions(pairs: Counter[tuple[str, str]]) -> Html:
    """A matrix for a few classes, and otherwise the commonest mistakes."""
    totals: Counter[str] = Counter()
    for (true, _), count in pairs.items():
        totals[true] += count
    if len(classes := sorted({name for pair in pairs for name in pair})) > _MATRIX_CLASSES:
        mistakes = [(*pair, f"{n:,} of {totals[pair[0]]:,}") for pair, n in pairs.most_common() if pair[0] != pair[1]]
        return _table(("true", "predicted", "times"), mistakes[:_CONFUSIONS])

    def cell(true: str, predicted: str) -> Html:
        share = pairs[true, predicted] / max(1, totals[true])
        return _tag("td", pairs[true, predicted] or "", style=f"background: rgba(60, 130, 220, {0.6 * share:.2f})")

    header = _tag("tr", _tag("th", _tag("small", "true ↓ predicted →")), *(_tag("th", name) for name in classes))
    lines = (_tag("tr", _tag("th", true), *(cell(true, other) for other in classes)) for true in classes)
    return _tag("table", header, *lines, class_="matrix")


def _error(row: Row, verdict: RowResult, fields: Sequence[str], index: int) -> list[object]:
    names = [name for name in dict.fromkeys((*fields, "text_pair")) if row.get(name) is not None]
    number = row.get("id", row.get("row", index + 1))
    if not verdict.has_spans:
        cells = [verdict.text] if verdict.text else [row[name] for name in names]
        texts = _tag("div", *(_tag("p", line) for cell in cells for line in _lines(cell)))
        return [number, texts, _plain(verdict.true), _plain(verdict.predicted)]
    others = (
        _tag("p", _tag("b", row[name])) for name in names if isinstance(row[name], str) and row[name] != verdict.text
    )
    marked = (
        _tag("p", _tag("small", f"{kind}: "), *_marked(verdict.text, spans, kind))
        for kind, spans in (("true", verdict.true_spans), ("predicted", verdict.predicted_spans))
    )
    return [number, _tag("div", *others, *marked)]


def _marked(text: str, spans: Sequence[Span], kind: str) -> Iterable[object]:
    """With up to 150 characters on either side of each span."""
    done = 0
    for start, end, name in sorted(spans):
        yield _shortened(text[done:start], 150 * bool(done), 150)
        yield _tag("mark", text[start:end], *[_tag("small", name)] * bool(name), class_=kind)
        done = end
    yield _shortened(text[done:], 150, 0) if spans else _tag("i", "nothing")


def _lines(cell: Any) -> list[str]:
    if isinstance(cell, str):
        return [_shortened(cell, _CHARACTERS // 2, _CHARACTERS // 2)]
    return [f"{number}. {item}" for number, item in enumerate(cell)]


def _shortened(text: str, start: int, end: int) -> str:
    return text if len(text) <= start + end + 20 else f"{text[:start]} … {text[len(text) - end :]}"


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_plain(own)}" for name, own in value.items())
    if isinstance(value, list):
        return ", ".join(value) or "(none)"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
