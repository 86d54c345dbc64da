"""Makes a Python call that trains the running invocation, described without any of the user's text."""

import functools
import inspect
import numbers
import os
from collections.abc import Callable, Sized
from typing import Any, ParamSpec, TypeVar

from bert_tf import invocation

P = ParamSpec("P")
T = TypeVar("T")
# In these, a string is a path, and all else is data.
_DATA = ("train", "dev", "unlabelled", "trim_vocabulary", "knowledge_file", "vocab_file")


def recorded(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        given: dict[str, Any] = dict(zip(inspect.signature(function).parameters, args, strict=False)) | kwargs
        arguments = ", ".join(f"{name}={_described(value, name in _DATA)}" for name, value in given.items())
        with invocation.running(f"bert_tf.{function.__name__}({arguments})") as running:
            paths = (name for name in _DATA if isinstance(given.get(name), str | os.PathLike))
            running.inputs.update({name: os.fspath(given[name]) for name in paths})
            return function(*args, **kwargs)

    return call


def _described(value: Any, is_data: bool) -> str:
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if value is None or isinstance(value, numbers.Number):
        return str(value)
    if isinstance(value, str) or (isinstance(value, list | tuple | dict) and not is_data):
        return repr(value)
    return f"<{type(value).__name__}{f' of {len(value)}' if isinstance(value, Sized) else ''}>"
