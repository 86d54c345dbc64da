"""Validates a model's JSON files with msgspec, so that an error names the file and the field."""

from typing import Annotated, Any, get_args

import msgspec
import numpy as np

from bert_tf import InputError, files

Digits = Annotated[str, msgspec.Meta(pattern=r"^\d+\Z")]  # a JSON key that holds an index
_FIX = "Copy or download the model again, or undo what was edited."


class _Fields(dict[str, Any]):
    source = ""

    def __missing__(self, name: str) -> Any:
        raise InputError(f"{self.source} lacks the field {name!r}. {_FIX}")


def object_with(**fields: Any) -> Any:
    """Returns the type of a nested JSON object. A field is required unless its type allows None."""
    specs = [(name, hint, None) if type(None) in get_args(hint) else (name, hint) for name, hint in fields.items()]
    return msgspec.defstruct("Object", specs, kw_only=True)


def read(path: str, schema: dict[str, Any]) -> dict[str, Any]:
    return checked(files.read_json(path), schema, path)


def checked(value: Any, schema: Any, source: str, field: str = "") -> Any:
    """Returns `value` if it fits `schema`, a type or a dict of fields' types. A null field counts as absent."""
    if isinstance(schema, dict):
        fields = _Fields({name: item for name, item in value.items() if item is not None or name not in schema})
        fields.source = source
        for name in filter(fields.__contains__, schema):
            checked(fields[name], schema[name], source, name)
        return fields
    may_hold_numpy = isinstance(value, float | tuple)  # as a task's settings do before they are saved
    try:
        msgspec.convert(msgspec.to_builtins(value, enc_hook=np.generic.item) if may_hold_numpy else value, schema)
    except (msgspec.ValidationError, UnicodeError) as error:
        problem = f"the field {field!r} has the wrong form, {value!r:.60} ({error})"
        raise InputError(f"{source}: {problem}. {_FIX}") from error
    return value
