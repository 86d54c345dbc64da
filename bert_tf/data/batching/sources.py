"""Where batches come from. `tasks.layout` describes a batch."""

import abc
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.errors import OUT_OF_MEMORY, InputError

ALL = slice(None)


class BatchSource(abc.ABC):
    """Gives batches of `batch_size` examples, in any number of rows. With `static`, only the row count varies."""

    size: int | None  # in examples, if known

    @abc.abstractmethod
    def shuffled(self, batch_size: int, static: bool, seed: int, first_step: int, part: slice = ALL) -> tf.data.Dataset:
        """Returns this worker's `part` of each batch, endlessly. A step's batch does not depend on `first_step`."""

    def index(self, known: Any = None) -> Any:
        """Returns an index that lets `shuffled` start at any step. Pass an earlier result to skip the reading."""
        return None

    @abc.abstractmethod
    def one_epoch(self, batch_size: int, static: bool) -> Iterable[dict[str, tf.Tensor]]:
        """Yields every example once, in any order. `example_ids` gives their original order."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Changes when the data does, so that a run is not resumed on other data."""

    def word_ids(self) -> np.ndarray | None:
        """Returns every id that a batch's `input_ids` can hold, if those are known."""
        return None

    def find_fault(self, failure: tf.errors.OpError) -> str | None:
        """Returns what is wrong with the data and where, if the data caused the failure."""
        return None

    def static_batch_size(self, batch_size: int) -> int:
        """Returns the most examples that `one_epoch` puts in a batch, when shapes are static."""
        return batch_size

    def typical_rows(self, batch_size: int) -> int:
        """Returns enough rows for most batches, when shapes are static."""
        return batch_size


def permutation(size: int | tf.Tensor, seed: int, epoch: tf.Tensor) -> tf.Tensor:
    keys = tf.random.stateless_uniform([size], tf.stack([tf.constant(seed, tf.int64), epoch]), dtype=tf.float64)
    return tf.argsort(keys, stable=True)


def untuned(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Turns off the autotuner, whose thread can miss its stop signal and block the iterator's deletion for a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


@contextlib.contextmanager
def explained_errors(source: BatchSource | None = None) -> Iterator[None]:
    """Raises `InputError` for the TensorFlow errors that the user can fix."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise InputError(OUT_OF_MEMORY) from error
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError) as error:
        if source and (fault := source.find_fault(error)):
            raise InputError(fault) from error
        raise
