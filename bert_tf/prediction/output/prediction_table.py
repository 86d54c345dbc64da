"""The table that `predict` writes: all the input's columns, then `prediction` and `confidence`."""

import contextlib
import itertools
import json
import os
import pickle
import pkgutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from bert_tf import files, log
from bert_tf.data.tables.originals import RecordingFile
from bert_tf.prediction.output.destination import Destination
from bert_tf.progress import Progress
from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Row
from bert_tf.tasks.tagging.tag_schemes import marks_entities

# Writers are imported by name, so that only the needed library loads.
WRITERS = {
    ".csv": "bert_tf.prediction.output.delimited:DelimitedWriter",
    ".tsv": "bert_tf.prediction.output.delimited:DelimitedWriter",
    ".xlsx": "bert_tf.prediction.output.xlsx:XlsxWriter",
    ".parquet": "bert_tf.prediction.output.parquet:ParquetWriter",
}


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


class _Spool:
    """Buffers rows on disk. The file has no name, so nothing else can write what is unpickled here."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.count = file, 0

    def append(self, row: Row) -> None:
        pickle.dump(row, self._file)
        self.count += 1

    def __iter__(self) -> Iterator[Row]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self.count))


class PredictionTable(contextlib.ExitStack):
    """Reads all of the input before the model runs, even from a pipe, and keeps it on disk and not in memory.

    The header needs every column and Parquet every column's type, but in JSON any row may add a column. Reading first
    also rejects a bad row before any model time is spent.
    """

    def __init__(self, destination: Destination, source: RecordingFile | None) -> None:
        """There is no `source` if the texts are the command's arguments."""
        super().__init__()
        self._destination, self._source = destination, source
        self._writer = pkgutil.resolve_name(WRITERS[destination.format])(destination)
        self._copied = source.path if source and source.is_parquet and destination.format == ".parquet" else None
        self._header: dict[str, str] = {}
        self.rows, self._originals = self._spool(), self._spool()

    def _spool(self) -> _Spool:
        """Spools beside the output if possible, since the temporary folder is often small or held in memory."""
        folder = os.path.dirname(files.real(self._destination.name))
        return _Spool(self.enter_context(tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None)))

    def read(self, rows: Iterable[Row]) -> None:
        """Stores the task's rows in `self.rows`, and keeps the source's original cells for `write`."""
        source, progress = self._source, Progress("read", None)
        seen: dict[str, str] = {}
        arguments = ((f"Text {number}", row, row) for number, row in enumerate(rows, 1))
        for where, row, original in source.with_originals(rows) if source else arguments:
            self.rows.append(row)
            if not self._copied:
                self._writer.preview(where, original)
                self._originals.append(original)
            seen |= {name: name for name in original}
            progress.update(self.rows.count, "rows")
        header = source.header() if source else {}
        self._header = header | {name: name for name in seen if name not in header}

    def write(self, summaries: Iterator[Summary]) -> None:
        names, added = list(self._header), self._added_names()
        answers: Iterator[list[Any]] = map(list, summaries)
        if self._copied:
            self._writer.write_beside(self._copied, added, answers)
        else:
            rows = ([*map(row.get, names), *answer] for row, answer in zip(self._originals, answers, strict=True))
            self._writer.write([*names, *added], [*self._header.values(), *added], rows)

    def _added_names(self) -> list[str]:
        """Names the new columns so that they differ from the input's, even to programs that ignore case."""
        taken = {name.strip().casefold() for name in (*self._header, *self._header.values())}
        suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        candidates = ([name + suffix for name in Summary._fields] for suffix in suffixes)
        names = next(filter(taken.isdisjoint, candidates))
        if tuple(names) != Summary._fields:
            log.info(f"The input has a prediction or confidence column, so the new ones are {' and '.join(names)}.")
        return names
