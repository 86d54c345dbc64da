"""Fills the template report.html. The page is self-contained, and users' text appears in it as text, not in plots."""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from bert_tf.evaluation import calibration, glossary, plots
from bert_tf.evaluation.scoring import Scores
from bert_tf.tasks import metrics
from bert_tf.tasks.evaluator import ClassCounts, RowResult, Span, Values
from bert_tf.tasks.examples import Row

_CONFIDENCES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_NO_ANSWER = "no answer"


class Subject(NamedTuple):
    model: str
    data: str


class Training(NamedTuple):
    """What a training run adds to the report."""

    curves: bytes  # a PNG
    suspects: Sequence[Row] = ()


class ClassScore(NamedTuple):
    label: str
    precision: float | None  # None if the class was never predicted
    recall: float | None  # None if it was never the true one
    f1: float
    true: int


def page(
    scores: Scores,
    results: dict[str, float],
    subject: Subject,
    training: Training | None = None,
    caveats: Sequence[str] = (),
    warning: str = "",
) -> str:
    """`results` is all of eval_results.txt, which may hold the scores of other sets than this one."""
    evaluation = scores.evaluation
    pairs = Counter(
        (_answer_text(true), _answer_text(predicted))
        for result in evaluation.row_results
        for true, predicted in result.pairs
    )
    return _TEMPLATES.get_template("report.html").render(
        task_name=scores.task.name,
        subject=subject,
        headline=scores.headline,
        warning=warning,
        caveats=caveats,
        entries=glossary.entries(results, scores.metric, scores.task.evaluator.meanings),
        values=[(values, _errors_in_units(values)) for values in evaluation.values],
        class_scores=_class_scores(evaluation.class_counts) if evaluation.class_counts else [],
        classes=sorted({name for pair in pairs for name in pair}),
        pairs=pairs,
        totals=Counter(true for true, _ in pairs.elements()),
        mistakes=[(*pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]],
        coverage=calibration.coverage(evaluation.row_results),
        min_confidence=(min_confidence := results.get("min_confidence")),
        target_precision=results.get("target_precision"),
        confidences=sorted({0, *_CONFIDENCES, min_confidence or 0}),
        bins=scores.reliability,
        errors=_errors(scores),
        training=training,
    )


def _errors(scores: Scores) -> list[tuple[Any, list[Any], RowResult]]:
    """Returns each wrong row's id or number, its inputs and its result, the worst first."""
    fields, errors = dict.fromkeys((*scores.task.row_format.fields, "text_pair")), []
    for number, (row, result) in enumerate(zip(scores.rows, scores.evaluation.row_results, strict=False), 1):
        if result.error:
            cells = [row[name] for name in fields if row.get(name) is not None]
            errors.append((row.get("id", row.get("row", number)), cells, result))
    return sorted(errors, key=lambda error: -error[2].error)


def _class_scores(counts: ClassCounts) -> list[ClassScore]:
    """Returns the scores of the classes that occur among the true or the predicted ones, the weakest first."""
    columns = *counts, *metrics.precision_recall_f1(*counts[1:])
    scores = [
        ClassScore(label, precision if predicted else None, recall if true else None, f1, int(true))
        for label, _, predicted, true, precision, recall, f1 in zip(*columns, strict=True)
        if predicted or true
    ]
    return sorted(scores, key=lambda score: (score.f1, -score.true))


def _errors_in_units(values: Values) -> dict[str, float]:
    errors = np.abs(values.predicted.astype(float) - values.true)
    return {
        "mean": float(errors.mean()),
        "nine_in_ten": float(np.quantile(errors, 0.9, method="inverted_cdf")),
        "of_a_constant": float(np.abs(values.true - np.median(values.true)).mean()),
    }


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
    if isinstance(answer, float):
        return f"{answer:,.0f}" if 1e3 <= abs(answer) < 1e15 else f"{answer:.4g}"
    return _NO_ANSWER if answer is None else str(answer)


_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("bert_tf", "evaluation"), autoescape=True, trim_blocks=True)
_TEMPLATES.globals.update(cut_at_spans=_cut_at_spans, plots=plots)
_TEMPLATES.filters.update(shortened=_shortened, answer_text=_answer_text)
_TEMPLATES.filters["png_url"] = lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}"
