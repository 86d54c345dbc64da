"""Turns Ctrl-C and SIGTERM into an exception, so that clean-up runs, or defers them until work can be saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator

from bert_tf.progress import log


class Stopped(KeyboardInterrupt):
    """The work has stopped cleanly, because this process or another worker got a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextlib.contextmanager
def handled_by(
    handler: Callable[[int, object], None], numbers: Iterable[int] = (signal.SIGINT, signal.SIGTERM)
) -> Iterator[None]:
    """Installs `handler` within the block, but only on the main thread, and not for an ignored signal."""
    can_handle = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, handler) for n in numbers if can_handle and signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)


def stopping_on_sigterm() -> contextlib.AbstractContextManager[None]:
    """Raises `Stopped` on SIGTERM. Keep the block short: Python runs no handler while TensorFlow waits for a worker."""

    def stop(number: int, _: object) -> None:
        raise Stopped("Interrupted.", number)

    return handled_by(stop, [signal.SIGTERM] * (signal.getsignal(signal.SIGTERM) == signal.SIG_DFL))


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    received: list[int] = []
    try:
        with handled_by(lambda number, _: received.append(number)):
            yield
    finally:  # after a failure too, which the same signal may have caused by killing a worker
        if received:
            signal.raise_signal(received[0])


class StopRequest:
    """A handler that only notes a signal, so that training can save a checkpoint. A second Ctrl-C stops at once."""

    signal_number = 0  # until a signal comes
    _may_abandon = False

    def __call__(self, number: int, _: object) -> None:
        if self.signal_number and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_number = number
        log.info("Saving a checkpoint and stopping.")
        if self._may_abandon:
            raise Stopped("Interrupted.", number)

    def unless_stopped(self, work: Callable[[], dict[str, float]]) -> dict[str, float] | None:
        """Returns `work()`, or abandons it at a signal, since a preempted machine has only seconds left."""
        with contextlib.suppress(Stopped):
            try:
                self._may_abandon = True
                return None if self.signal_number else work()
            finally:
                self._may_abandon = False
        return None
