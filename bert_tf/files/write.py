"""A file appears whole or not at all, and the one that it replaces survives a failure."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from bert_tf import InputError
from bert_tf.files import paths
from bert_tf.files.locks import lock
from bert_tf.files.paths import PathLike
from bert_tf.interrupts import stopping_on_sigterm


def beside(path: str, suffix: str = paths.PARTIAL_SUFFIX) -> str:
    """Returns a hidden temporary name. It is fixed, so that the next command clears what a killed one left."""
    folder, name = os.path.split(path)
    return paths.join(folder, f".{name}{suffix}")


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """Yields a stream whose content replaces `path` only if the block succeeds."""
    if paths.is_folder(path):
        raise InputError(f"{path} is a folder. Name a file to write.")
    if paths.is_special(path) or paths.is_descriptor(path):  # a rename would destroy it
        with open(path, "ab") as stream:
            yield stream
        return
    target = paths.real(path)
    paths.make_folder(os.path.dirname(target))
    with stopping_on_sigterm(), naming_full_disk(path), contextlib.ExitStack() as stack:
        if paths.is_remote(path):  # an upload is all or nothing already
            partial = paths.join(stack.enter_context(tempfile.TemporaryDirectory()), "upload")
        else:
            partial = beside(target)
            stack.enter_context(lock(partial, os.O_WRONLY | os.O_CREAT, f"Another command is writing {path}."))
        try:
            with open(partial, "wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())  # or a power cut could leave the name without the data
            if os.path.exists(target):
                shutil.copymode(target, partial)
            paths.move(partial, target)
        except BaseException:
            paths.remove(partial)
            raise


@contextlib.contextmanager
def naming_full_disk(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = os.fspath(path)
        raise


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
