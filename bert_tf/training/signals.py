"""Puts off Ctrl-C and SIGTERM until the training loop can save its work."""

import contextlib
import signal
from collections.abc import Callable
from typing import TypeVar

from bert_tf import log
from bert_tf.interrupts import handled_by

Result = TypeVar("Result")


class _CutShort(BaseException):
    pass


class Signals:
    def __init__(self) -> None:
        self.received = 0  # the signal's number, once one has come
        self._expendable = False

    def put_off(self) -> contextlib.AbstractContextManager[None]:
        """A second Ctrl-C is not put off."""
        return handled_by(self._note)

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
