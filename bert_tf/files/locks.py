"""Keeps other commands out of a local file or folder, until a block or the process ends.

Object stores, Windows and some network file systems have no such lock, so there nothing is locked.
"""

import contextlib
import os
from collections.abc import Iterator

from bert_tf import InputError
from bert_tf.files import paths


@contextlib.contextmanager
def locked(folder: paths.PathLike, shown_as: str | None = None) -> Iterator[None]:
    """Locks a folder. A missing one is created, and removed again if it stays empty."""
    if paths.is_remote(folder):
        yield
        return
    is_new = not paths.exists(folder)
    paths.make_folder(folder)
    with lock(folder, os.O_RDONLY, f"Another command is at work in {shown_as or folder}."):
        try:
            yield
        finally:
            if is_new:
                paths.remove_if_empty(os.fspath(folder))


@contextlib.contextmanager
def lock(path: paths.PathLike, mode: int, refusal: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if os.name == "posix":
            import fcntl

            stack.callback(os.close, handle := os.open(path, mode, 0o666))
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_ours = os.path.samestat(os.fstat(handle), os.stat(path))  # its last holder may have just moved it
            except OSError as error:
                is_ours = not isinstance(error, BlockingIOError | FileNotFoundError)
            if not is_ours:
                raise InputError(f"{refusal} Wait for it, stop it, or write somewhere else.")
        yield
