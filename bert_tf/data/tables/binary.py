"""What the binary formats of tables, xlsx and Parquet, have in common."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from bert_tf import InputError, files


@contextlib.contextmanager
def opened(path: str, kind: str, module: str) -> Iterator[tuple[Any, str]]:
    """The format's library, and a local name, since both formats have their index at the end."""
    library = importlib.import_module(module)  # only now, since each takes a while to load
    with files.local_copy(path) as local:
        try:
            yield library, local
        except (InputError, MemoryError):
            raise
        except Exception as error:  # the libraries raise anything for a bad file
            raise InputError(
                f"{path} is damaged, cut short or not {kind} ({error!s:.100}). Copy it again, or save the table as CSV."
            ) from error
