"""Reads a long document in overlapping windows, and pools the windows' logits into one answer.

An example is a section: up to `_SECTION_TOKENS` of windows end to end, each padded to the same width. The network pools
a section's windows, so it learns which of them matter. A longer document has several sections, which are trained
separately on its label, and pooled here by the same rule. So the memory of a step does not grow with a document.

    in_window   [R, T]   0 for a window's padding

An export's graph scores one window in each row. `export.graph_windows` has these rules in TensorFlow ops, for a
SavedModel that takes text.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.tasks.examples import Arrays, Examples
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.windows import even_windows

_SECTION_TOKENS = 4096
OVERLAP_DIVISOR = 8  # neighbouring windows share an eighth of their text, or more
Document = list[list[int]]  # the ids of a text, or of a pair's two texts


class Place(NamedTuple):
    row: int
    cut: bool  # only the shorter text of a pair can be truncated


@dataclasses.dataclass(frozen=True)
class Windows:
    width: int
    num_logits: int
    sharpness: float  # the pooled logit is log(mean(exp(s × logit))) / s. 0 gives the mean; more lets one window decide

    @property
    def per_section(self) -> int:
        return max(1, _SECTION_TOKENS // self.width)

    # From documents to examples.

    def split(self, documents: Sequence[Document], tokenizer: BaseTokenizer) -> Examples:
        """Returns an example for each window. Of a pair, the longer text is split, and the other is in every window."""
        texts, places = [], []
        for row, parts in enumerate(documents):
            room, longer = self.width - tokenizer.num_special_tokens(len(parts)), _longer(parts)
            other = sum(map(len, parts)) - len(parts[longer])
            kept = min(other, room // 2)
            for span in even_windows(len(parts[longer]), room - kept, (room - kept) // OVERLAP_DIVISOR):
                texts.append(
                    [ids[span.start : span.stop] if i == longer else ids[:kept] for i, ids in enumerate(parts)]
                )
                places.append(Place(row, kept < other))
        return Examples.from_ids(tokenizer, texts, {}, places)

    def sections(
        self, documents: Sequence[Document], tokenizer: BaseTokenizer, classes: np.ndarray | None = None
    ) -> Examples:
        """Returns an example for each section. Given the documents' classes, it adds `excerpts` of them to train on."""
        rows, all_documents = list(range(len(documents))), list(documents)
        if classes is not None:
            from bert_tf.tasks.classification.excerpts import excerpts  # here, since SciPy is slow to load

            texts = [parts[_longer(parts)] for parts in documents]
            for row, span in excerpts(texts, classes, self.width - tokenizer.num_special_tokens(texts=1)):
                parts = documents[row]
                all_documents.append([ids[span] if i == _longer(parts) else ids for i, ids in enumerate(parts)])
                rows.append(row)

        windows = self.split(all_documents, tokenizer)
        is_real = (np.arange(self.width) < windows.lengths[:, None]).ravel()
        tokens = {name: np.zeros(is_real.size, np.int32) for name in windows.tokens}
        for name, values in windows.tokens.items():
            tokens[name][is_real] = values
        sizes = np.array([
            len(section)
            for count in np.bincount(rows_of(windows))
            for section in np.array_split(range(count), -(-count // self.per_section))
        ], np.int32)  # fmt: skip
        places = [windows.metadata[first] for first in sizes.cumsum() - sizes]
        per_document = len(windows) / max(1, len(documents))
        return Examples(
            tokens | {"in_window": is_real.astype(np.int32)},
            sizes * self.width,
            {},
            metadata=[place._replace(row=rows[place.row]) for place in places],
            num_truncated=len({place.row for place in places if place.cut}),
            memory_factor=int(sizes.max(initial=1)),
            summary=f"each read as {per_document:.1f} windows of {self.width} tokens on average",
        )

    # From windows to sections, and from sections to rows.

    def by_section(self, sections: Examples, by_window: Arrays) -> Arrays:
        counts = sections.lengths // self.width
        return self._pooled(by_window, 1 / counts.repeat(counts), counts.cumsum() - counts)

    def by_row(self, sections: Examples, predictions: Arrays) -> tuple[Examples, Arrays]:
        """Returns the examples and the predictions as they would be with one example for each row."""
        firsts = np.unique(rows_of(sections), return_index=True)[1]
        lengths = np.add.reduceat(sections.lengths, firsts)
        pooled = self._pooled(predictions, sections.lengths / lengths[rows_of(sections)], firsts)
        fields = {name: values[firsts] for name, values in sections.fields.items()}
        return Examples({}, lengths, fields, [sections.metadata[first].cut for first in firsts]), pooled

    def _pooled(self, outputs: Arrays, weights: np.ndarray, firsts: np.ndarray) -> Arrays:
        """Pools each group of `outputs`. The groups start at `firsts`, and the `weights` of each add up to 1.

        Of any output but the logits, such as the similarity, the highest counts.
        """
        highest = {name: np.maximum.reduceat(values, firsts) for name, values in outputs.items() if name != "logits"}
        logits, weights = outputs["logits"].astype(float), weights[:, None]
        if not self.sharpness:
            return highest | {"logits": np.add.reduceat(logits * weights, firsts)}
        sums = np.logaddexp.reduceat(self.sharpness * logits + np.log(weights), firsts)
        return highest | {"logits": sums / self.sharpness}


def rows_of(examples: Examples) -> np.ndarray:
    return np.array([place.row for place in examples.metadata], int)


def _longer(parts: Document) -> int:
    return max(range(len(parts)), key=lambda index: len(parts[index]))
