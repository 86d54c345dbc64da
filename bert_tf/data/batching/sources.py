"""Where batches come from. `tasks.layout` describes a batch."""

import abc
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from bert_tf import InputError

ALL = slice(None)


class BatchSource(abc.ABC):
    """Gives batches of `batch_size` examples, however many rows those take. With `static`, only R varies."""

    size: int | None  # in examples, if known

    @abc.abstractmethod
    def shuffled(self, batch_size: int, static: bool, seed: int, first_step: int, part: slice = ALL) -> tf.data.Dataset:
        """Endless, and the batch of a step depends on the seed alone, not on `first_step`.

        A worker gets only its `part` of each batch's examples.
        """

    def index(self, known: Any = None) -> Any:
        """Learns what `shuffled` needs to start at any step. Given what it returned before, it reads nothing."""
        return None

    @abc.abstractmethod
    def once(self, batch_size: int, static: bool) -> Iterable[dict[str, tf.Tensor]]:
        """Every example once, in any order, with `example_ids` that count them in their own order."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Changes when the data does, so that a run is not resumed on other data."""

    def find_fault(self, failure: tf.errors.OpError) -> str | None:
        """If the data caused the failure: what is wrong with it and where, which TensorFlow's error does not say."""
        return None

    def typical_rows(self, batch_size: int) -> int:
        """Enough rows for most batches, when shapes are static."""
        return batch_size


def permutation(size: int | tf.Tensor, seed: int, epoch: tf.Tensor) -> tf.Tensor:
    keys = tf.random.stateless_uniform([size], tf.stack([tf.constant(seed, tf.int64), epoch]), dtype=tf.float64)
    return tf.argsort(keys, stable=True)


def untuned(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The tuner's thread can miss its signal to stop, and dropping the iterator then blocks for up to a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


@contextlib.contextmanager
def explained_errors(source: BatchSource | None = None) -> Iterator[None]:
    """Puts TensorFlow's errors into plain words, where the user can do something about them."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise InputError(
            "The device ran out of memory. In training, raise --gradient_accumulation_steps, which keeps the result, "
            "or try --dtype=bfloat16 or --recompute. Otherwise lower --eval_batch_size or --predict_batch_size."
        ) from error
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError) as error:
        if source and (fault := source.find_fault(error)):
            raise InputError(fault) from error
        raise
