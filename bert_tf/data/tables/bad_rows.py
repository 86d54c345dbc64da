"""Collects the rows that cannot be read, for one error or one log line."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from bert_tf import InputError, log

_SHOWN = 5
_NO_ROWS = "has a header but no rows. Add a row for each example."


class BadRows:
    """Mode "stop" raises at the first bad row. At `report`, "count" raises for all, and "skip" logs them."""

    def __init__(self, mode: Literal["stop", "count", "skip"] = "stop") -> None:
        self._mode = mode
        self._faults: list[tuple[int, str]] = []  # row number, message

    @contextlib.contextmanager
    def noted(self, number: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if self._mode == "stop":
                raise
            self._faults.append((number, str(error)))

    def report(self, path: str, good: int, if_empty: str = _NO_ROWS) -> None:
        """Raises for the bad rows, or logs those skipped. Also raises if there were no rows at all."""
        if not (bad := len(self._faults)) and not good:
            raise InputError(f"{path} {if_empty}")
        if not bad:
            return
        listed = "".join(f"\n  {fault}" for _, fault in sorted(self._faults)[:_SHOWN])
        listed += f"\n  and {bad - _SHOWN:,} more." * (bad > _SHOWN)
        summary = f"{bad:,} bad row{'s' * (bad > 1)} of {bad + good:,}:{listed}"
        if self._mode != "skip" or not good:
            advice = f"\nMend {'them' if bad > 1 else 'it'}, or give --skip_bad_rows to go on with the rest."
            raise InputError(f"{path} has {summary}{advice if good else ''}")
        log.info(f"{path}: left out {summary}")
