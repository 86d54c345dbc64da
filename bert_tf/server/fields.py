"""Checks the fields of a request's body. A field that is null counts as absent."""

from typing import Any

from bert_tf import InputError
from bert_tf.server.token_limit import TooLarge

Body = dict[str, Any]


def refuse_others(body: Body, *known: str) -> None:
    """Refuses unknown fields, since ignoring one could give a reply that the client did not ask for."""
    for name, value in body.items():
        if name not in known and value is not None:
            raise InputError(f"This route does not support {name!r:.60}. Drop it. It takes {', '.join(known)}.")


def items(body: Body, name: str, most: int) -> list[Any]:
    if not isinstance(given := body.get(name), list):
        raise InputError(f"The body needs {name!r}, which is a list.")
    if len(given) > most:
        raise TooLarge(f"{name} has {len(given):,} items, but the limit is {most:,}. Send fewer at a time.")
    return given


def texts(given: list[Any], name: str, fix: str) -> list[str]:
    if not given:
        raise InputError(f"{name} is empty. Send one text or more.")
    for index, item in enumerate(given):
        if not isinstance(item, str):
            raise InputError(f"{name}[{index}] is {item!r:.60}. {fix}")
    return given


def count(body: Body, name: str) -> int | None:
    if (value := body.get(name)) is not None and (type(value) is not int or value < 1):
        raise InputError(f"{name} is {value!r:.60}. It must be a whole number above 0.")
    return value
