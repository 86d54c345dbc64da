"""Fills the template report.html. The page is self-contained, and users' text appears in it as text, not in plots."""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import jinja2

from bert_tf.evaluation import plots
from bert_tf.evaluation.scoring import Scores
from bert_tf.tasks.evaluator import Span

_MAX_ERRORS = 30


def page(scores: Scores, results: dict[str, float], curves: bytes | None, caveats: Sequence[str]) -> str:
    row_results, bins = scores.evaluation.row_results, scores.reliability
    pairs = Counter(pair for result in row_results for pair in result.pairs)
    totals = Counter(true for true, _ in pairs.elements())
    wrong = sorted((i for i, result in enumerate(row_results) if result.error), key=lambda i: -row_results[i].error)
    fields, errors = dict.fromkeys((*scores.task.row_format.fields, "text_pair")), []
    for index in wrong[:_MAX_ERRORS]:
        row = scores.rows[index]
        cells = [row[name] for name in fields if row.get(name) is not None]
        errors.append((row.get("id", row.get("row", index + 1)), cells, row_results[index]))
    return _TEMPLATES.get_template("report.html").render(
        task_name=scores.task.name,
        headline=scores.headline,
        caveats=caveats,
        scores=[(name, f"{v:,}" if isinstance(v, int) else f"{v:.4f}") for name, v in sorted(results.items())],
        curves=curves,
        classes=sorted({name for pair in pairs for name in pair}),
        pairs=pairs,
        totals=totals,
        mistakes=[(*pair, f"{n:,} of {totals[pair[0]]:,}") for pair, n in pairs.most_common() if pair[0] != pair[1]],
        bins=bins,
        errors=errors,
        error_count=len(wrong),
    )


def _cut_at_spans(text: str, spans: Sequence[Span]) -> Iterator[tuple[str, str, str]]:
    """Yields the shortened text before each span, the span's text and its name."""
    done = 0
    for start, end, name in sorted(spans):
        yield _shortened(text[done:start], 150 if done else 0, 150), text[start:end], name
        done = end


def _shortened(text: str, head: int, tail: int) -> str:
    return text if len(text) <= head + tail + 20 else f"{text[:head]} … {text[len(text) - tail :]}"


def _answer_text(answer: Any) -> str:
    if isinstance(answer, dict):
        return ", ".join(f"{name} {_answer_text(value)}" for name, value in answer.items())
    if isinstance(answer, list):
        return ", ".join(answer) or "(none)"
    return f"{answer:.4g}" if isinstance(answer, float) else str(answer)


_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("bert_tf", "evaluation"), autoescape=True, trim_blocks=True)
_TEMPLATES.globals.update(cut_at_spans=_cut_at_spans, reliability_plot=plots.reliability)
_TEMPLATES.filters.update(shortened=_shortened, answer_text=_answer_text)
_TEMPLATES.filters["png_url"] = lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}"
