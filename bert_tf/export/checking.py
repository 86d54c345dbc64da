"""Measures how far an export's outputs are from the model's, on sample text."""

import dataclasses
import math
from collections.abc import Callable, Iterator

import numpy as np

from bert_tf.runtime.model import Model
from bert_tf.tasks.examples import Arrays, Row, encode_texts, padded

_SAMPLES = (
    ("The film was slow at first, but its café scenes won me over by the end.", "Was the film good?"),
    ("南京的秋天很好，只是雨水太多。", "南京好吗？"),
    ("Bad.", "差"),
    (
        "Unbelievably, 3 of the 12 trains to 北京 left EARLY.",
        "Nobody on the platform had expected that, or complained.",
    ),
)
_LONGEST = 512  # tokens. A batch of ModernBERT's 8,192 would take tens of GB.


@dataclasses.dataclass(frozen=True)
class Difference:
    """Rounding errors grow with the numbers, so tolerances apply to the relative errors."""

    largest: float  # absolute error
    largest_relative: float  # that error / max(1, the output's largest value)
    rms_relative: float  # RMS error / max(0.1, the output's RMS)
    scale: float  # max(1, the largest value of any output)


def compare(model: Model, run: Callable[[Arrays], Arrays]) -> Difference:
    """Returns the worst errors over all outputs and batches. A missing or misshapen output's error is infinite."""
    measures = []
    for inputs in _sample_batches(model):
        outputs = run(inputs)
        for name, expected in runner(model)(inputs).items():
            if name not in outputs or outputs[name].shape != expected.shape:
                return Difference(math.inf, math.inf, math.inf, 1)
            found, real = outputs[name], inputs["input_mask"] > 0
            if expected.shape[:2] == real.shape:  # nothing reads the padding's states, which rounding can move far
                found, expected = found[real], expected[real]
            error, scale = np.abs(found - expected), max(1, np.abs(expected).max())
            measures.append((error.max(), error.max() / scale, _rms(error) / max(0.1, _rms(expected)), scale))
    return Difference(*np.max(measures, axis=0).tolist())  # np.max keeps a NaN, which then fails every tolerance


def runner(model: Model) -> Callable[[Arrays], Arrays]:
    return lambda inputs: {name: np.asarray(value) for name, value in model.network.serve(inputs).items()}


def sample_rows(model: Model) -> list[Row]:
    pairs = model.config.type_vocab_size > 1
    passage = "".join(f"{text} " for text, _ in _SAMPLES)  # over 24 words, so `too_long` exceeds two windows
    too_long = passage * (model.task.max_seq_length // 12 + 1), "and again"
    return [{"text": text, "text_pair": pair} if pairs else {"text": text} for text, pair in (*_SAMPLES, too_long)]


def encode(model: Model, rows: list[Row]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    examples = encode_texts(rows, model.tokenizer, model.task.max_seq_length, pairs=None)
    return examples.split("input_ids"), examples.split("segment_ids")


def _sample_batches(model: Model) -> Iterator[Arrays]:
    """Yields batches of two shapes, to catch a dimension that was frozen into the export."""
    if model.has_tokenizer:
        ids, segments = encode(model, sample_rows(model))
    else:
        random, longest = np.random.default_rng(0), min(model.task.max_seq_length, 24)
        ids = [random.integers(model.config.vocab_size, size=longest // part) for part in (1, 2, 4)]
        segments = [np.arange(len(row)) * model.config.type_vocab_size // len(row) for row in ids]
    if sought := model.network.sought_ids:
        ids = [np.r_[row[0], sought, row[1:]][: len(row)] for row in ids]
    yield padded([row[:_LONGEST] for row in ids], [row[:_LONGEST] for row in segments])
    yield padded(ids[2:3], segments[2:3])


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=float))))
