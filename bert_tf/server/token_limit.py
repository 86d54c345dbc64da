"""Refuses rows with too many tokens, without tokenizing all of them first."""

import functools
from collections.abc import Iterator, Sequence

from bert_tf import InputError
from bert_tf.runtime.runner import Runner
from bert_tf.server.options import EXAMPLE_TOKENS
from bert_tf.tasks.examples import Examples, Row

_CHUNK = 8192  # characters of a text, or items of a list of words
_CHARACTERS_PER_TOKEN = 32  # far more than any language has


class TooLarge(InputError):
    """A request over a limit, which gets HTTP 413."""


class TokenLimit:
    def __init__(self, model: Runner, max_rows: int) -> None:
        self._model, self._task = model, model.task
        self._max_tokens = max_rows * model.task.max_seq_length
        self._fields = {*model.task.row_format.fields, *(model.task.row_format.sample or ())}

    def characters(self, rows: Sequence[Row]) -> int:
        values = (value for row in rows for value in self._texts(row).values())
        return sum(len(value if isinstance(value, str) else str(value)) for value in values)

    def featurize(self, rows: Sequence[Row]) -> Examples:
        if (characters := self.characters(rows)) > _CHUNK and self._reads_windows:
            self._check(characters // _CHARACTERS_PER_TOKEN)
            tokens = 0
            for chunk in self._chunks(rows):
                self._check(tokens := tokens + self._window_tokens(chunk))
        examples = self._task.featurize(rows, self._model.tokenizer)
        self._check(int(examples.lengths.sum()))
        if examples.lengths.max() > (most := max(EXAMPLE_TOKENS, 2 * self._task.max_seq_length)):
            raise TooLarge(f"A row's choices, each with its context, make over {most:,} tokens. Send fewer choices.")
        return examples

    def _check(self, tokens: int) -> None:
        if tokens > self._max_tokens:
            raise TooLarge(f"These rows are too long: a request may have {self._max_tokens:,} tokens. Send less.")

    @functools.cached_property
    def _reads_windows(self) -> bool:
        """Whether a longer text gives more tokens without end. Other tasks cut it, so the row limit is enough."""
        sample, filler = self._task.row_format.sample or {}, " a" * 4 * self._task.max_seq_length
        longer = {name: value + filler for name, value in sample.items() if isinstance(value, str)}
        return self._window_tokens(sample | longer) > 0

    def _window_tokens(self, row: Row) -> int:
        """A lower bound on the row's windows: its tokens beyond those that a cut text and its facts can have."""
        try:
            tokens = int(self._task.featurize([row], self._model.tokenizer).lengths.sum())
        except InputError:  # a chunk need not be a valid row; the whole row is checked afterwards
            return 0
        return max(0, tokens - 2 * self._task.max_seq_length * self._task.row_format.count_sequences(row))

    def _chunks(self, rows: Sequence[Row]) -> Iterator[Row]:
        for texts in map(self._texts, rows):
            for first in range(0, max(map(len, texts.values()), default=0), _CHUNK):
                yield {name: value[first : first + _CHUNK] for name, value in texts.items()}

    def _texts(self, row: Row) -> Row:
        return {name: row[name] for name in self._fields if isinstance(row.get(name), str | list)}
