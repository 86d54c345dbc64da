"""Puts off Ctrl-C and SIGTERM until the training loop can save its work."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from bert_tf import log

Result = TypeVar("Result")


class Stopped(KeyboardInterrupt):
    """Training has saved a checkpoint and stopped, because this process or another worker was told to."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class _CutShort(BaseException):
    pass


class Signals:
    def __init__(self) -> None:
        self.received = 0  # the signal's number, once one has come
        self._expendable = False

    @contextlib.contextmanager
    def put_off(self) -> Iterator[None]:
        """A second Ctrl-C is not put off."""
        can_handle = threading.current_thread() is threading.main_thread()
        numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if can_handle and signal.getsignal(n) != signal.SIG_IGN]
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def unless_stopped(self, work: Callable[[], Result]) -> Result | None:
        """For long work that can be done again, since a machine that is taken away gives only seconds' notice."""
        with contextlib.suppress(_CutShort):
            try:
                self._expendable = True
                return None if self.received else work()
            finally:
                self._expendable = False
        return None

    def _note(self, number: int, _: object) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
        log.info("Saving a checkpoint and stopping.")
        if self._expendable:
            raise _CutShort
