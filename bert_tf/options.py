"""An option is declared once, as a field of some `Options`. Its flag, Python keyword and checks follow from that.

learning_rate: float = option(5e-5, "The rate at the end of warm-up.", above=0)
"""

import dataclasses
import math
import numbers
import operator
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from bert_tf import InputError

_BOUNDS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le}
_WANTED = {bool: "True or False", int: "a whole number", float: "a number", tuple: "a list"}


@dataclasses.dataclass(frozen=True)
class Option:
    name: str
    kind: type  # by default, the field's annotation
    default: Any
    help: str
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    choices: Sequence[str] = ()
    # "model": it shapes the weights, so a trained model keeps it. "run": a resumed run keeps it. None: it may change.
    fixed_for: Literal["model", "run"] | None = "run"
    shapes_head: bool = False  # a trained head is reused only by a run that has the same value
    inferred: bool = False  # unless it is given, the data or the model decide, so its flag shows no default
    parse: Callable[[Any], Any] | None = None  # converts what the flag holds, if that is not yet the value

    def from_python(self, value: Any) -> Any:
        """Checks a Python keyword against the type of its flag, so that "False" or "a,b" is not misread."""
        value = _plain(value)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        fits = {
            bool: isinstance(value, bool),
            int: is_number and value % 1 == 0,
            float: is_number,
            tuple: isinstance(value, Iterable) and not isinstance(value, str | set),  # a set has no order
        }
        if not fits.get(self.kind, True):
            raise InputError(f"{self.name} is {value!r}. It must be {_WANTED[self.kind]}.")
        if self.kind in fits:
            value = tuple(map(_plain, value)) if self.kind is tuple else self.kind(value)
        return self.checked(value)

    def from_flag(self, value: Any) -> Any:
        value = tuple(value) if isinstance(value, list) else value
        return self.checked(self.parse(value) if self.parse else value)

    def checked(self, value: Any) -> Any:
        if self.choices and value not in (*self.choices, self.default):
            raise InputError(f"--{self.name} is {value!r}. It must be one of {', '.join(self.choices)}.")
        bounds = {words: bound for words in _BOUNDS if (bound := getattr(self, words.replace(" ", "_"))) is not None}
        is_number = self.kind in (int, float) and value is not None
        if is_number and not (math.isfinite(value) and all(_BOUNDS[words](value, bounds[words]) for words in bounds)):
            wanted = " and ".join(f"{words} {bound}" for words, bound in bounds.items())
            raise InputError(f"--{self.name} is {value}. It must be {wanted or 'a finite number'}.")
        return value


def option(default: Any, help: str, **rules: Any) -> Any:
    """Declares a field that the user can set. `rules` are fields of `Option`."""
    return setting(default, help=help, **rules)


def setting(default: Any, **rules: Any) -> Any:
    """Declares a field that has no flag, but needs the rule `fixed_for` or `shapes_head`."""
    return dataclasses.field(default=default, metadata=rules)


@typing.dataclass_transform(kw_only_default=True)
class Options:
    """Makes each subclass a frozen dataclass, and checks the values of its options."""

    __dataclass_fields__: typing.ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True)

    def __post_init__(self) -> None:
        for name, declared in self.options().items():
            declared.checked(getattr(self, name))

    @classmethod
    def options(cls) -> dict[str, Option]:
        fields = (field for field in dataclasses.fields(cls) if "help" in field.metadata)
        return {f.name: Option(f.name, **{"kind": _kind(f.type), "default": f.default, **f.metadata}) for f in fields}


def fixed_for_run(options: Options, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values, by field of `options`, that a resumed run is not allowed to change."""
    free = [field.name for field in dataclasses.fields(options) if not field.metadata.get("fixed_for", "run")]
    return {name: value for name, value in values.items() if name not in free}


def take(keywords: dict[str, Any], declared: Mapping[str, Option]) -> dict[str, Any]:
    """Removes the declared options from `keywords`, and returns them checked. None stands for the default."""
    taken = {name: keywords.pop(name) for name in declared if name in keywords}
    return {name: declared[name].from_python(value) for name, value in taken.items() if value is not None}


def _kind(annotation: Any) -> type:
    """`tuple[int, ...] | None` gives tuple."""
    first = typing.get_args(annotation)[0] if isinstance(annotation, types.UnionType) else annotation
    return typing.get_origin(first) or first


def _plain(value: Any) -> Any:
    """JSON cannot hold NumPy's numbers."""
    return value.item() if isinstance(value, np.generic) else value
