"""Opens xlsx and Parquet files."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from bert_tf import InputError, files


@contextlib.contextmanager
def opened(path: str, kind: str, module: str) -> Iterator[tuple[Any, str]]:
    """Yields the format's library and a local path, since both formats need to seek to their index."""
    library = importlib.import_module(module)  # late, since it is slow to load
    with files.local_copy(path) as local:
        try:
            yield library, local
        except (InputError, MemoryError):
            raise
        except Exception as error:  # the libraries raise anything for a bad file
            raise InputError(
                f"{path} is damaged, cut short or not {kind} ({error!s:.100}). Copy it again, or save the table as CSV."
            ) from error
