"""Names and folders, on the local disk or through `tf.io.gfile`."""

import contextlib
import glob
import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_tf import InputError

PathLike = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"  # of a file that is still being written


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


@contextlib.contextmanager
def os_errors() -> Iterator[Any]:
    """Makes TensorFlow's file operations raise OSError, as Python's do. Yields `tf.io.gfile`."""
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


def call_gfile(function: str, *args: Any) -> Any:
    with os_errors() as gfile:
        return getattr(gfile, function)(*args)


def join(folder: PathLike, *names: str) -> str:
    return (posixpath if is_remote(folder) else os.path).join(os.fspath(folder), *names)


def exists(path: PathLike) -> bool:
    return bool(call_gfile("exists", path)) if is_remote(path) else os.path.exists(path)


def is_folder(path: PathLike) -> bool:
    return bool(call_gfile("isdir", path)) if is_remote(path) else os.path.isdir(path)


def is_special(path: PathLike) -> bool:
    """Whether it is a pipe or a device."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def is_descriptor(path: PathLike) -> bool:
    """Whether `path` names an open descriptor, as /dev/stdout does. The shell may have opened it for appending."""
    if re.fullmatch(r"/dev/(std\w+|fd/\d+)|/proc/\w+/fd/\d+", os.path.abspath(path)):
        return True
    is_link = os.path.islink(path) and os.path.exists(path)
    return is_link and is_descriptor(join(os.path.dirname(path), os.readlink(path)))


def real(path: PathLike) -> str:
    return os.fspath(path).rstrip("/") if is_remote(path) else os.path.realpath(path)


def size(path: PathLike) -> int:
    return int(call_gfile("stat", path).length) if is_remote(path) else os.path.getsize(path)


def list_folder(folder: PathLike) -> list[str]:
    if not is_folder(folder):
        return []
    names = call_gfile("listdir", folder) if is_remote(folder) else os.listdir(folder)
    return sorted(name.rstrip("/") for name in names)


def make_folder(folder: PathLike) -> None:
    if is_remote(folder):
        call_gfile("makedirs", folder)
    else:
        os.makedirs(folder or ".", exist_ok=True)


def remove(path: PathLike) -> None:
    if not exists(path):
        return
    if is_remote(path):
        call_gfile("rmtree" if is_folder(path) else "remove", path)
    elif is_folder(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.remove(path)


def remove_files(folder: str, names: Sequence[str]) -> None:
    for name in present(folder, names):
        remove(join(folder, name))
    for name in names:
        while (name := posixpath.dirname(name)) and is_within(join(folder, name), folder):
            remove_if_empty(join(folder, name))


def remove_if_empty(folder: str) -> None:
    if is_folder(folder) and not list_folder(folder) and not os.path.islink(folder):
        remove(folder)


def present(folder: str, names: Iterable[str]) -> list[str]:
    """Returns the names that are files inside the folder. Untrusted names may lead out of it."""
    paths = {name: join(folder, name) for name in names}
    inside = (name for name, path in paths.items() if is_within(os.path.dirname(path), folder))
    return [name for name in inside if exists(paths[name]) and not is_folder(paths[name])]


def move(source: str, target: str) -> None:
    if is_remote(target):
        call_gfile("rename" if is_remote(source) else "copy", source, target, True)
    else:
        os.replace(source, target)


def is_within(path: PathLike, folder: PathLike) -> bool:
    inner, outer = real(path), real(folder)
    return inner == outer or inner.startswith(join(outer, ""))


def walk(path: str) -> Iterator[str]:
    """Yields the file itself, or a folder's visible files at any depth, sorted."""
    if not is_folder(path):
        yield path
    for name in list_folder(path):
        if not name.startswith("."):
            yield from walk(join(path, name))


def expand(patterns: str, flag: str) -> list[str]:
    """Returns the files that a comma-separated list of paths, globs and folders names. Each must match."""
    found: list[str] = []
    for pattern in [patterns] if exists(patterns) else filter(None, map(str.strip, patterns.split(","))):
        if exists(pattern):  # a real name may hold glob characters, as in "notes [2].txt"
            matches = [pattern]
        elif is_remote(pattern):
            matches = call_gfile("glob", pattern)
        else:
            matches = glob.glob(os.path.expanduser(pattern), recursive=True)
        paths = [path for match in sorted(matches) for path in walk(match) if not path.endswith(PARTIAL_SUFFIX)]
        if not paths:
            raise InputError(f"{flag}: no file matches {pattern}. Check the path; commas separate patterns.")
        found += paths
    if not found:
        raise InputError(f"{flag} is empty. Give it a file, a folder or a pattern.")
    return list(dict.fromkeys(found))
