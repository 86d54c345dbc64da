"""Reads a whole document, in windows whose logits are pooled into one answer.

An example is a section: up to `_SECTION_TOKENS` of windows end to end, each padded to `max_seq_length`. The network
pools a section's windows, so it learns which of them matter. A longer document has several sections, which train apart
on its label, and are pooled here by the same rule. So no step's memory grows with a document.

    in_window   [R, T]   0 for a window's padding

An export's graph scores one window in each row, and the task pools those. `export.graph_windows` has the same rules in
TensorFlow ops, for a SavedModel that takes text.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.options import option
from bert_tf.tasks.base import SupervisedTask
from bert_tf.tasks.evaluator import Evaluation
from bert_tf.tasks.examples import Arrays, Examples, Row, text_ids
from bert_tf.tasks.wrapper import Wrapper
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.windows import even_windows

_SECTION_TOKENS = 4096
OVERLAP_DIVISOR = 8  # neighbouring windows share an eighth of their text, or more
Parts = list[list[int]]  # the ids of a text, or of a pair's two


class Place(NamedTuple):
    row: int
    cut: bool  # only the shorter text of a pair can be


class InWindows(Wrapper):
    setting = "long_text"

    long_text: str = option(
        "cut", "windows reads all of a text that is too long.", choices=("cut", "windows"), fixed_for="model"
    )

    @classmethod
    def around(cls, task: SupervisedTask, config: BertConfig, given: str | None) -> SupervisedTask:
        if given != "windows":
            return task
        if isinstance(task, Wrapper) or config.is_causal:
            raise InputError("--long_text=windows takes neither --knowledge_file nor a left-to-right model. Drop it.")
        return cls(task=task, long_text=given).as_task()

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        return settings | {"task": f"{settings['task']}+windows"}

    def network(self, encoder: Any) -> Any:
        from bert_tf.tasks.classification.windows_network import WindowsNetwork  # here, since it loads Keras

        return WindowsNetwork(self, encoder)

    @property
    def sharpness(self) -> float:
        """The pooled logit is log mean exp(s × logit) / s: 0 gives the mean, and more lets one window decide.

        Calibration divides the logits by the temperature. With s grown to match, it does just that to the pooled ones.
        """
        return 0.0 if self.task.link == "identity" else self.task.temperature

    @property
    def windows_per_section(self) -> int:
        return max(1, _SECTION_TOKENS // self.max_seq_length)

    # From rows to examples.

    def _windows(self, documents: Sequence[Parts], tokenizer: BaseTokenizer) -> Examples:
        """An example for each. Of a pair, the longer text is windowed, and the other is in every window."""
        texts, places = [], []
        for row, parts in enumerate(documents):
            room = self.max_seq_length - tokenizer.overhead(len(parts))
            longer = _longer(parts)
            other = sum(map(len, parts)) - len(parts[longer])
            kept = min(other, room // 2)
            for own in even_windows(len(parts[longer]), room - kept, (room - kept) // OVERLAP_DIVISOR):
                texts.append([ids[own.start : own.stop] if i == longer else ids[:kept] for i, ids in enumerate(parts)])
                places.append(Place(row, kept < other))
        return Examples.from_ids(tokenizer, texts, {}, places)

    def probe_examples(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> tuple[Examples, np.ndarray]:
        windows = self._windows(text_ids(rows, tokenizer, self.pairs), tokenizer)
        return windows, _rows_of(windows)

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        return self._sections(text_ids(rows, tokenizer, self.pairs, first_number), tokenizer)

    def _sections(self, documents: Sequence[Parts], tokenizer: BaseTokenizer) -> Examples:
        windows, width = self._windows(documents, tokenizer), self.max_seq_length
        real = np.arange(width) < windows.lengths[:, None]
        tokens = {name: np.zeros(real.size, np.int32) for name in windows.tokens}
        for name, values in windows.tokens.items():
            tokens[name][real.ravel()] = values
        sizes = np.array([
            len(section)
            for count in np.bincount(_rows_of(windows))
            for section in np.array_split(range(count), -(-count // self.windows_per_section))
        ], np.int32)  # fmt: skip
        places = [windows.metadata[first] for first in sizes.cumsum() - sizes]
        cut = len({place.row for place in places if place.cut})
        return Examples(tokens | {"in_window": real.ravel().astype(np.int32)}, sizes * width, {}, places, cut)

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        documents, owners = text_ids(rows, tokenizer, self.pairs), list(range(len(rows)))
        blank = [row | {name: "" for name in ("text", "text_pair") if row.get(name)} for row in rows]
        fields = self.task.featurize_labelled(blank, tokenizer, training).fields
        if training and self.task.link == "softmax":
            from bert_tf.tasks.classification.excerpts import excerpts  # here, since SciPy is slow to load

            texts = [parts[_longer(parts)] for parts in documents]
            for row, own in excerpts(texts, fields["targets"], self.max_seq_length - tokenizer.overhead(1)):
                parts = documents[row]
                documents.append([ids[own] if n == _longer(parts) else ids for n, ids in enumerate(parts)])
                owners.append(row)
        sections = self._sections(documents, tokenizer)
        places = [place._replace(row=owners[place.row]) for place in sections.metadata]
        targets = {name: own[[place.row for place in places]] for name, own in fields.items()}
        return dataclasses.replace(sections, fields=targets, metadata=places)

    def rows_per_example(self, examples: Examples) -> int:
        return int(examples.lengths.max(initial=0)) // self.max_seq_length or 1

    def describe(self, examples: Examples) -> str:
        each = examples.lengths.sum() / self.max_seq_length / (_rows_of(examples).max() + 1)
        return f"each read as {each:.1f} windows of {self.max_seq_length} tokens on average"

    # From windows to sections, and from sections back to rows.

    def _pooled(self, logits: np.ndarray, shares: np.ndarray, firsts: np.ndarray) -> np.ndarray:
        """A row for each group of `logits`. The groups start at `firsts`, and the `shares` of each add up to 1."""
        logits, shares = logits.astype(float), shares[:, None]
        if not self.sharpness:
            return np.add.reduceat(logits * shares, firsts)
        return np.logaddexp.reduceat(self.sharpness * logits + np.log(shares), firsts) / self.sharpness

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        counts = examples.lengths // self.max_seq_length
        return {"logits": self._pooled(outputs["logits"], 1 / counts.repeat(counts), counts.cumsum() - counts)}

    def by_row(self, sections: Examples, predictions: Arrays) -> tuple[Examples, Arrays]:
        firsts = np.unique(_rows_of(sections), return_index=True)[1]
        lengths = np.add.reduceat(sections.lengths, firsts)
        pooled = self._pooled(predictions["logits"], sections.lengths / lengths[_rows_of(sections)], firsts)
        fields = {name: values[firsts] for name, values in sections.fields.items()}
        return Examples({}, lengths, fields, [sections.metadata[first].cut for first in firsts]), {"logits": pooled}

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        return self.task.decode(*self.by_row(examples, predictions), tokenizer)

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        return self.task.metrics(rows, *self.by_row(examples, predictions))

    def judge(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        return self.task.judge(rows, *self.by_row(examples, predictions))

    def reports(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Mapping[str, str | bytes]:
        return self.task.reports(rows, *self.by_row(examples, predictions))


def in_windows(task: object) -> InWindows | None:
    """The task, if it reads a text in windows."""
    return task if isinstance(task, InWindows) else None


def _rows_of(examples: Examples) -> np.ndarray:
    return np.array([place.row for place in examples.metadata], int)


def _longer(parts: Parts) -> int:
    return max(range(len(parts)), key=lambda index: len(parts[index]))
