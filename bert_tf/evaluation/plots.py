"""Draws a run folder's plots as PNG."""

import io
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager, ft2font
from matplotlib.figure import Figure

from bert_tf.evaluation.calibration import Coverage

_MOST_CLASSES = 40  # that a confusion matrix can show legibly


def learning_curves(history: Sequence[dict[str, Any]], metric: str) -> bytes:
    def plot(axes: Any, split: str, name: str, **style: Any) -> None:
        rows = [row for row in history if row["split"] == split and name in row]
        if rows:
            axes.plot([row["step"] for row in rows], [row[name] for row in rows], **style)

    has_metric = any(metric in row for row in history)
    figure = Figure(figsize=(5 + 4 * has_metric, 3.5), layout="constrained")
    losses, *others = figure.subplots(1, 1 + has_metric, squeeze=False, sharex=True)[0]
    plot(losses, "train", "loss", label="train")
    plot(losses, "eval", "eval_loss", label="dev", marker="o", color="C1")
    losses.set(xlabel="step", ylabel="loss")
    losses.legend()
    for axes in others:
        plot(axes, "eval", metric, marker="o", color="C1")
        axes.set(xlabel="step", ylabel=f"dev {metric.removeprefix('eval_')}")
    return _png(figure)


def reliability(counts: np.ndarray, confidence: np.ndarray, accuracy: np.ndarray) -> bytes:
    figure = Figure(figsize=(4, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot((0, 1), (0, 1), color="0.7")
    axes.scatter(confidence, accuracy, 10 + 300 * counts / counts.max(), zorder=2)
    axes.set(xlabel="confidence", ylabel="accuracy")
    return _png(figure)


def precision_against_coverage(coverage: Coverage, min_confidence: float | None, target: float | None) -> bytes:
    figure = Figure(figsize=(4, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot(coverage.answered, coverage.precision, marker="." if len(coverage.answered) < 50 else None)
    if target:
        axes.axhline(target, color="0.5", linestyle="--", label=f"target_precision {target:g}")
    if min_confidence is not None and (point := coverage.at(min_confidence)):
        axes.plot(*point, "o", color="C1", label=f"min_confidence {min_confidence:.3g}")
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    axes.set(xlabel="coverage: the share of rows answered", ylabel="precision: the share of answers right")
    axes.set(xlim=(0, 1.02), ylim=(None, 1.005))
    return _png(figure)


def true_against_predicted(true: np.ndarray, predicted: np.ndarray) -> bytes:
    figure = Figure(figsize=(4, 3.8), layout="constrained")
    axes = figure.subplots()
    ends = min(true.min(), predicted.min()), max(true.max(), predicted.max())
    axes.plot(ends, ends, color="0.7")
    axes.scatter(true, predicted, 12, alpha=float(np.clip(300 / len(true), 0.1, 0.8)), linewidths=0, zorder=2)
    axes.locator_params(nbins=4)  # long numbers would overlap
    axes.set(xlabel="true", ylabel="predicted")
    return _png(figure)


def confusion_matrix(counts: np.ndarray, labels: Sequence[str]) -> bytes:
    """`counts` is [true, predicted]. Colours are normalized by row, so that rare classes show too."""
    shown = np.sort(np.argsort(-counts.sum(1), kind="stable")[:_MOST_CLASSES])
    shares = (counts / np.maximum(1, counts.sum(1, keepdims=True)))[np.ix_(shown, shown)]
    figure = Figure(figsize=(3.5 + 0.45 * len(shown),) * 2, layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(shares):
        count, colour = counts[shown[row], shown[column]], "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour, in_layout=False)

    names = short_names([labels[index] for index in shown], shown + 1)
    font, title = _font_for("".join(names)), []
    if font is None:  # numbers say more than empty boxes
        names = [f"#{index + 1}" for index in shown]
        title.append("numbered as in the class report")
    if len(shown) < len(labels):
        title.append(f"the {len(shown)} commonest of {len(labels)} classes")
    style: dict[str, Any] = {"fontproperties": font_manager.FontProperties(fname=font), "parse_math": False}
    axes.set_xticks(range(len(shown)), names, rotation=45, ha="right", **style)
    axes.set_yticks(range(len(shown)), names, **style)
    axes.set(xlabel="predicted", ylabel="true", title="\n".join(title))
    return _png(figure)


def short_names(labels: Sequence[str], numbers: Iterable[int]) -> list[str]:
    """Cuts the middle out of long labels. Labels that then collide get their numbers from the class report."""
    names = [label if len(label) <= 28 else f"{label[:13]}…{label[-14:]}" for label in labels]
    return [name if names.count(name) == 1 else f"{name} #{n}" for name, n in zip(names, numbers, strict=True)]


def _font_for(text: str) -> str | None:
    """Finds a font that has all these characters. Matplotlib's default has no Chinese."""
    for path in [font_manager.findfont("DejaVu Sans"), *sorted(font_manager.findSystemFonts())]:
        try:
            font = ft2font.FT2Font(path)
        except (RuntimeError, OSError):
            continue
        if all(font.get_char_index(ord(character)) for character in text if character.isprintable()):
            return str(path)
    return None


def _png(figure: Figure) -> bytes:
    with io.BytesIO() as stream, warnings.catch_warnings(action="ignore"):
        figure.savefig(stream, format="png", dpi=110)
        return stream.getvalue()
