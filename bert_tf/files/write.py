"""Whatever is written appears whole or not at all."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from bert_tf import InputError
from bert_tf.files import paths
from bert_tf.files.paths import PathLike


@contextlib.contextmanager
def staged(path: PathLike) -> Iterator[str]:
    """A local name to write to. The file moves to `path` only if the block ends well."""
    folder, name = os.path.split(os.fspath(path))
    if paths.is_folder(path):
        raise InputError(f"{path} is a folder. Name a file to write.")
    paths.make_folder(folder)
    if paths.is_remote(path):  # an upload is all or nothing already
        with tempfile.TemporaryDirectory() as scratch:
            yield paths.join(scratch, name)
            paths.call_gfile("copy", paths.join(scratch, name), path, True)
    elif paths.is_special(path):  # which a rename would destroy
        yield os.fspath(path)
    else:
        target = os.path.realpath(path)
        partial = target + paths.PARTIAL_SUFFIX
        try:
            yield partial
            with open(partial, "rb+") as written:  # or a power cut could leave the name without the data
                os.fsync(written.fileno())
            os.replace(partial, target)
        finally:
            paths.remove(partial)


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    with staged(path) as local, open(local, "wb") as stream:
        yield stream


def write_text(path: PathLike, text: str) -> None:
    with writing(path) as stream:
        stream.write(encode(text))


def append_text(path: PathLike, text: str) -> None:
    if paths.is_remote(path):
        with paths.os_errors() as gfile, gfile.GFile(path, "ab") as stream:
            stream.write(encode(text))
    else:
        with open(path, "ab") as stream:
            stream.write(encode(text))
            stream.flush()
            os.fsync(stream.fileno())


def write_json(path: PathLike, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def encode(text: str) -> bytes:
    # JSON input can hold half of a surrogate pair, which UTF-8 cannot. This writes the same \uXXXX escape back.
    return text.encode(errors="backslashreplace")


@contextlib.contextmanager
def scratch_folder(path: PathLike) -> Iterator[str]:
    """An empty local folder for the work that leads to `path`, removed afterwards.

    It lies beside a local `path`, where there is room: the temporary folder is often small, or in memory.
    Its name is fixed, so that the next run clears what a killed one left.
    """
    if paths.is_remote(path):
        with tempfile.TemporaryDirectory() as scratch:
            yield scratch
        return
    folder, name = os.path.split(os.path.abspath(path))
    scratch = paths.join(folder, f".{name}.scratch")
    paths.remove(scratch)
    paths.make_folder(scratch)
    try:
        yield scratch
    finally:
        paths.remove(scratch)


@contextlib.contextmanager
def locked(folder: PathLike) -> Iterator[None]:
    """Keeps other commands out of a local folder, until the block or the process ends.

    Object stores, Windows and some network file systems have no such lock, and there it does nothing.
    """
    with contextlib.ExitStack() as stack:
        if not paths.is_remote(folder) and os.name == "posix":
            import fcntl

            paths.make_folder(folder)
            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(
                    f"Another command is at work in {folder}. Wait for it, stop it, or write somewhere else."
                ) from error
            except OSError:
                pass
        yield
