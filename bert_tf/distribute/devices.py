"""Where a model runs, on either backend. tensorflow_devices.py and jax_devices.py find the devices."""

import abc
import contextlib
import dataclasses
import importlib
import os
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import keras

from bert_tf import InputError
from bert_tf.distribute.cluster import Cluster
from bert_tf.distribute.options import BACKENDS, DeviceOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class Devices(abc.ABC):
    backend: ClassVar[str]  # TensorFlow or JAX

    kind: str  # CPU, GPU or TPU
    name: str = ""  # such as "TPU v5 lite", if the backend tells
    dtype: str = "float32"  # of activations; weights are always float32
    xla: bool = False  # compile the model, which needs static shapes
    pack: bool = True  # let short examples share a row
    cluster: Cluster = dataclasses.field(default_factory=Cluster)

    @property
    @abc.abstractmethod
    def replicas(self) -> int:
        """The number of devices, on all workers together."""

    @property
    def policy(self) -> str:
        return "float32" if self.dtype == "float32" else f"mixed_{self.dtype}"

    def for_steps(self, hidden_size: int) -> Self:
        """Returns the devices for a model's training steps, which may have a lower precision than its evaluation."""
        return self

    def scope(self) -> contextlib.AbstractContextManager:
        """Returns the context in which to create variables."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def uninitialized(self, shape: tuple[int, ...], dtype: str) -> Any:
        """Returns a cheap first value for a weight that is about to be loaded."""

    def alone(self) -> Self:
        """Returns devices for work that this worker does alone."""
        return self if self.cluster.workers == 1 else self._alone()

    @abc.abstractmethod
    def _alone(self) -> Self: ...

    def gather(self, number: int) -> list[int]:
        """Returns every worker's `number`, from 0 to 2³² - 1. It blocks until all workers have called it."""
        return [number] if self.cluster.workers == 1 else self._gather(number)

    @abc.abstractmethod
    def _gather(self, number: int) -> list[int]: ...

    @abc.abstractmethod
    def explained_errors(self) -> contextlib.AbstractContextManager[None]:
        """Raises `InputError` for the backend's errors that the user can fix, such as a lost worker."""

    def ending_together(self) -> contextlib.AbstractContextManager[None]:
        """Returns the context for a whole command, for a backend whose workers must not exit before the chief."""
        return contextlib.nullcontext()

    def check_reachable(self, flag: str, paths: str | None) -> None:  # noqa: B027
        """Refuses paths that the machines which have to read them cannot see."""

    def __str__(self) -> str:
        workers = f" on {self.cluster.workers} workers" * (self.cluster.workers > 1)
        compiler = ", JAX" if self.backend == "JAX" else ", XLA" * self.xla
        return f"{self.replicas} {self.kind}{'s' * (self.replicas > 1)}{workers}, {self.dtype}{compiler}"


def choose(**keywords: Any) -> Devices:
    """Chooses devices of the backend that Keras runs on, from `DeviceOptions`' fields."""
    options, running = DeviceOptions(**keywords), keras.backend.backend()
    if options.backend not in ("auto", running):
        raise InputError(
            f"Keras already runs on {running}, and cannot change. Set KERAS_BACKEND={options.backend} before Python "
            "starts, or restart the notebook and set it in os.environ first."
        )
    return _backend().choose(options)


def for_serving(dtype: str = "float32") -> Devices:
    """Chooses one device."""
    return _backend().for_serving(dtype)


def _backend() -> Any:
    if os.environ.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true"):
        raise InputError("TF_USE_LEGACY_KERAS is set, which selects Keras 2, but bert-tf needs Keras 3. Unset it.")
    if (name := keras.backend.backend()) not in BACKENDS:
        raise InputError(f"Keras runs on {name}, but this needs KERAS_BACKEND=tensorflow or jax.")
    return importlib.import_module(f"bert_tf.distribute.{name}_devices")


def fastest_dtype(kind: str, compute_capabilities: Iterable[float]) -> str:
    if kind != "GPU":
        return "bfloat16" if kind == "TPU" else "float32"
    oldest = min(compute_capabilities)  # tensor cores came with compute capability 7, and bfloat16 with 8
    return "bfloat16" if oldest >= 8 else "float16" if oldest >= 7 else "float32"
