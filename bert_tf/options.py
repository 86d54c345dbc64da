"""An option is declared once, as a field of a dataclass. Its flag, its Python keyword and its checks follow from that.

learning_rate: float = option(5e-5, "The rate at the end of warm-up.", above=0)
"""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from bert_tf.errors import InputError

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
    inferred: bool = False  # unless it is given, the data or the model decide, so its flag shows no default
    parse: Callable[[Any], Any] | None = None  # from what its flag holds, if that is not yet the value

    def from_python(self, value: Any) -> Any:
        """Held to the type that its flag would have, so that "False" or "a,b" is not misread."""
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
        if self.choices and value not in self.choices:
            raise InputError(f"--{self.name} is {value!r}. It must be one of {', '.join(self.choices)}.")
        if self.kind in (int, float) and value is not None and not self._within_bounds(value):
            bounds = {"at least": self.at_least, "above": self.above, "at most": self.at_most}
            wanted = " and ".join(f"{words} {bound}" for words, bound in bounds.items() if bound is not None)
            raise InputError(f"--{self.name} is {value}. It must be {wanted or 'a finite number'}.")
        return value

    def _within_bounds(self, value: float) -> bool:
        return (
            math.isfinite(value)
            and (self.at_least is None or value >= self.at_least)
            and (self.above is None or value > self.above)
            and (self.at_most is None or value <= self.at_most)
        )


def option(default: Any, help: str, **rules: Any) -> Any:
    """`rules` are fields of `Option`."""
    return dataclasses.field(default=default, metadata={"help": help, **rules})


class Options:
    """The base of a dataclass that has options among its fields."""

    __dataclass_fields__: typing.ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        for name, declared in self.options().items():
            declared.checked(getattr(self, name))

    @classmethod
    def options(cls) -> dict[str, Option]:
        fields = (field for field in dataclasses.fields(cls) if "help" in field.metadata)
        return {f.name: Option(f.name, **{"kind": _kind(f.type), "default": f.default, **f.metadata}) for f in fields}

    def fixed_for_run(self) -> dict[str, Any]:
        """The fields that a resumed run may not change."""
        fields = dataclasses.fields(self)
        return {field.name: getattr(self, field.name) for field in fields if field.metadata.get("fixed_for", "run")}


def take(keywords: dict[str, Any], declared: Mapping[str, Option]) -> dict[str, Any]:
    """Removes and checks those of a program's keywords that are declared. None stands for the default."""
    taken = {name: keywords.pop(name) for name in declared if name in keywords}
    return {name: declared[name].from_python(value) for name, value in taken.items() if value is not None}


def _kind(annotation: Any) -> type:
    """`tuple[int, ...] | None` gives tuple."""
    first = typing.get_args(annotation)[0] if isinstance(annotation, types.UnionType) else annotation
    return typing.get_origin(first) or first


def _plain(value: Any) -> Any:
    """JSON cannot hold NumPy's numbers."""
    return value.item() if isinstance(value, np.generic) else value
