"""Exports an SST-2 classifier, and prints its accuracy, size and speed in each runtime, for
docs/measurements/performance.md.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.common import DATA
from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints import model_folder, resolving
from bert_tf.distribute.devices import for_serving
from bert_tf.export.exporting import FORMATS, export
from bert_tf.progress import showing
from bert_tf.runtime.model import Model
from bert_tf.runtime.onnx_model import OnnxModel
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.examples import Row

BATCH_SIZE, REPEATS = 32, 3
EXPORTS = {
    "LiteRT, float": ("litert", False),
    "LiteRT, int8": ("litert", True),
    "ONNX": ("onnx", False),
    "ONNX, int8": ("onnx", True),
}
Classify = Callable[[list[Row]], list[str]]


def classifier(model: Runner) -> Classify:
    return lambda rows: [answer["label"] for answer in Predictor(model, BATCH_SIZE).predict(rows)]


def table_row(name: str, classify: Classify, file: Path, rows: list[Row]) -> str:
    accuracy = np.mean([label == row["label"] for label, row in zip(classify(rows), rows, strict=True)])  # warms up
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        classify(rows)
        seconds.append(time.perf_counter() - started)
    return f"| {name} | {accuracy:.2%} | {file.stat().st_size / 1e6:.1f} | {len(rows) / min(seconds):,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the folder of a run on SST-2")
    source = resolving.complete(resolving.resolve(parser.parse_args().run))
    lines = (DATA / "glue/SST-2/dev.tsv").read_text("utf-8").splitlines()[1:]
    rows = [dict(zip(("text", "label"), line.split("\t"), strict=True)) for line in lines]
    model = Model.trained(source, for_serving())

    table = ["| runtime | dev accuracy | MB | sentences a second |", "|---|---|---|---|"]
    table.append(table_row("TensorFlow", classifier(model), Path(source.name, model_folder.WEIGHTS), rows))
    for name, (format_name, int8) in EXPORTS.items():
        with tempfile.TemporaryDirectory() as folder, showing(sys.stderr):
            kind = FORMATS[format_name]
            export(source, folder, format_name, int8=int8)
            exported = OnnxModel(model.task, source, kind.load(folder))
            table.append(table_row(name, classifier(exported), Path(folder, kind.marker), rows))
    print("\n".join(table))


if __name__ == "__main__":
    main()
