"""Holds a model's JSON to the form that its reader expects, so that any later error is ours and not the file's.

A form is a type such as `list[str]` or `int | None`, a dictionary of forms for an object's fields, or a tuple of
forms for any one of them. `dict[int, ...]` has numbers for keys. A field that is null counts as absent.
"""

import types
import typing
from typing import Any

from bert_tf import InputError, files

_FIX = "Copy or download the model again, or undo what was edited."


class _Fields(dict[str, Any]):
    """A missing field is the file's fault too."""

    source = ""

    def __missing__(self, name: str) -> Any:
        raise InputError(f"{self.source} lacks the field {name!r}. {_FIX}")


def list_of(form: Any) -> Any:
    return types.GenericAlias(list, (form,))


def by_number(form: Any) -> Any:
    return types.GenericAlias(dict, (int, form))


def read(path: str, form: dict[str, Any]) -> dict[str, Any]:
    return checked(files.read_json(path), form, path)


def checked(value: Any, form: Any, source: str, field: str = "") -> Any:
    origin, parts = typing.get_origin(form), typing.get_args(form)
    if isinstance(form, tuple) or origin is types.UnionType:
        form = next((one for one in parts or form if isinstance(value, _outer_type(one))), None)
        origin, parts = typing.get_origin(form), typing.get_args(form)
    has_odd_keys = origin is dict and parts[0] is int and isinstance(value, dict) and not all(map(str.isdecimal, value))
    if form is None or not isinstance(value, _outer_type(form)) or has_odd_keys:
        raise InputError(f"{source}: the field {field!r} has the wrong form, {value!r:.60}. {_FIX}")
    if isinstance(form, dict):
        fields = _Fields({name: own for name, own in value.items() if own is not None or name not in form})
        fields.source = f"{source}: {field!r}" if field else source
        fields.update({name: checked(fields[name], form[name], source, name) for name in form if name in fields})
        return fields
    if origin is dict:
        return {name: checked(own, parts[1], source, field) for name, own in value.items()}
    return [checked(own, parts[0], source, field) for own in value] if origin else value


def _outer_type(form: Any) -> Any:
    kind = dict if isinstance(form, dict) else typing.get_origin(form) or form
    return {float: int | float, tuple: list | tuple}.get(kind, kind)
