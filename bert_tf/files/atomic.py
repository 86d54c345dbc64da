"""Files that belong together appear all at once or not at all, and the old ones survive a failure."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence

from bert_tf.files import paths
from bert_tf.files.locks import locked
from bert_tf.files.write import beside, naming_full_disk
from bert_tf.interrupts import stopping_on_sigterm, uninterrupted

SCRATCH = f".bert_tf{paths.PARTIAL_SUFFIX}"


@contextlib.contextmanager
def replacing(old: Sequence[str] = ()) -> Iterator[Callable[[str], str]]:
    """Yields a function that gives a temporary name for a path. If the block succeeds, all such files are renamed.

    They appear in the order written, after `old` and the files that they replace are gone. So a file that marks the
    set as complete should be written last, and come first in `old`.
    """
    staged: dict[str, str] = {}

    def stage(path: str) -> str:
        paths.make_folder(os.path.dirname(path))
        return staged.setdefault(path, beside(path))

    with stopping_on_sigterm():
        try:
            yield stage
            leaving = filter(paths.exists, dict.fromkeys([*old, *reversed(staged)]))
            aside = {path: beside(path, f".old{paths.PARTIAL_SUFFIX}") for path in leaving}
            with uninterrupted():
                with contextlib.ExitStack() as undo:
                    for source, target in [*aside.items(), *((partial, path) for path, partial in staged.items())]:
                        paths.move(source, target)
                        undo.callback(paths.move, target, source)
                    undo.pop_all()
                for path in aside.values():
                    paths.remove(path)
        finally:
            for partial in staged.values():
                paths.remove(partial)


@contextlib.contextmanager
def scratch_folder(folder: str) -> Iterator[str]:
    """Yields an empty local folder for the files that `publish` will move to `folder`, and then removes it.

    It is on the same disk as a local `folder`, since the temporary folder is often small, or in memory.
    """
    with stopping_on_sigterm(), naming_full_disk(folder), contextlib.ExitStack() as stack:
        if paths.is_remote(folder):
            yield stack.enter_context(tempfile.TemporaryDirectory())
            return
        scratch = paths.join(folder, SCRATCH) if paths.exists(folder) else beside(paths.real(folder))
        stack.enter_context(locked(scratch, shown_as=folder))
        stack.callback(paths.remove, scratch)
        for name in paths.list_folder(scratch):  # left by a killed command
            paths.remove(paths.join(scratch, name))
        yield scratch


def names_in(folder: str) -> list[str]:
    return [os.path.relpath(path, folder).replace(os.sep, "/") for path in paths.walk(folder)]


def publish(scratch: str, folder: str, new: Sequence[str], old: Sequence[str]) -> None:
    """Moves the files `new` into the folder, in place of `old`. Each list ends with the file that marks it whole."""
    for name in new:
        with open(paths.join(scratch, name), "rb+") as written:
            os.fsync(written.fileno())
    if not paths.is_remote(folder) and not paths.exists(folder):  # so that a server never sees part of it
        os.rename(scratch, paths.real(folder))
        return
    with replacing([paths.join(folder, name) for name in reversed(old)]) as stage:
        for name in new:
            paths.move(paths.join(scratch, name), stage(paths.join(folder, name)))
    paths.remove_files(folder, [name for name in old if name not in new])  # for the subfolders that they leave empty
