"""Holds a program's options to the types that flags would have, so that "False" or "a,b" is not misread."""

import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bert_tf.errors import InputError

_MAY_BE_ZERO = ("lstm_layers", "num_warmup_steps", "seed", "unfreeze_steps")  # of the whole numbers
_WANTED = {bool: "True or False", int: "a whole number", float: "a number", tuple: "a list"}


def take(options: dict[str, Any], hints: Mapping[str, Any]) -> dict[str, Any]:
    """Removes and checks the options that have a hint. None stands for the default."""
    taken = {name: options.pop(name) for name in hints if name in options}
    return {name: checked(name, value, hints[name]) for name, value in taken.items() if value is not None}


def checked(name: str, value: Any, hint: Any) -> Any:
    """As one of Python's own types, since JSON cannot hold NumPy's."""
    kind = typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint
    kind, value = typing.get_origin(kind) or kind, _plain(value)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    fits = {
        bool: isinstance(value, bool),
        int: is_number and value % 1 == 0,
        float: is_number,
        tuple: isinstance(value, Iterable) and not isinstance(value, str | set),  # a set has no order
    }
    if kind not in fits:
        return value
    if not fits[kind]:
        raise InputError(f"{name} is {value!r}. It must be {_WANTED[kind]}.")
    if kind is int and value < (lowest := int(name not in _MAY_BE_ZERO)):
        raise InputError(f"{name} is {value}. It must be at least {lowest}.")
    return tuple(map(_plain, value)) if kind is tuple else kind(value)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
