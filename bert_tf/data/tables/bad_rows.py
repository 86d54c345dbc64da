"""Rows that cannot be read: one error for them all, or a count of those left out."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from bert_tf import InputError, log

_SHOWN = 5


class BadRows:
    """Where each row must get an answer, the first stops the reading. In the other modes, `report` tells of all."""

    def __init__(self, mode: Literal["stop", "count", "skip"] = "stop") -> None:
        self._mode = mode
        self._faults: list[tuple[int, str]] = []  # each after its row's number

    @contextlib.contextmanager
    def noted(self, number: int) -> Iterator[None]:
        """Around the reading of one row."""
        try:
            yield
        except InputError as error:
            if self._mode == "stop":
                raise
            self._faults.append((number, str(error)))

    def report(self, path: str, good: int) -> None:
        if not (bad := len(self._faults)):
            return
        listed = "".join(f"\n  {fault}" for _, fault in sorted(self._faults)[:_SHOWN])
        listed += f"\n  and {bad - _SHOWN:,} more." * (bad > _SHOWN)
        if self._mode == "skip" and good:
            log.info(f"{path}: left out {bad:,} bad row{'s' * (bad > 1)} of {bad + good:,}:{listed}")
            return
        advice = f"\nMend {'them' if bad > 1 else 'it'}, or give --skip_bad_rows to go on with the rest." * bool(good)
        raise InputError(f"{path} has {bad:,} bad row{'s' * (bad > 1)} of {bad + good:,}:{listed}{advice}")
