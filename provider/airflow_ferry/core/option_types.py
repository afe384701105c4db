"""Checks an option's value against its annotation."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from functools import cache
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from airflow_ferry.core.errors import ConfigError, Option

_WORDS: dict[Any, str] = {
    str: "text",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    Sequence: "a list",
    Mapping: "a dict",
    Callable: "a function",
}


@cache
def kinds_of(annotation: Any) -> Mapping[Any, tuple[Any, ...]]:
    """The members of a union, each with its arguments, such as `{Sequence: (str,), str: ()}`."""
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else (annotation,)
    return {get_origin(member) or member: get_args(member) for member in members}


def check_type(name: str, value: object, annotation: Any) -> None:
    if fits(value, annotation):
        return
    kinds = kinds_of(annotation).keys() - {NoneType}
    if kinds <= {Literal, bool, int, float}:
        verb = "Use" if kinds <= {Literal, bool} else "Give"
        raise ConfigError(Option(name), f" is {value!r}. {verb} {_in_words(annotation)}.")
    # The value is not shown, since it may hold a secret.
    if any(_is_kind(value, kind) for kind in kinds & {Sequence, Mapping}):
        raise ConfigError(Option(name), f" holds a wrong item. Give {_in_words(annotation)}.")
    found = "None" if value is None else f"of the type {type(value).__name__}"
    raise ConfigError(Option(name), f" is {found}. Give {_in_words(annotation)}.")


def fits(value: Any, annotation: Any) -> bool:
    return any(_fits(value, kind, inner) for kind, inner in kinds_of(annotation).items())


def from_text(value: Any, annotation: Any) -> Any:
    """Read a flag or a count that a template gave as text, in which "False" would be true."""
    if value is None or fits(value, annotation):
        return value
    kinds, text = kinds_of(annotation), str(value).strip().lower()
    if bool in kinds and text in ("true", "false"):
        return text == "true"
    if int in kinds and text.removeprefix("-").isdecimal():
        return int(text)
    return value


def from_rendered(value: Any, annotation: Any) -> Any:
    """Native rendering makes a number of a name such as `{{ ds_nodash }}`, and keeps a path."""
    is_text = str in kinds_of(annotation) and not isinstance(value, Collection | None)
    return str(value) if is_text and not fits(value, annotation) else from_text(value, annotation)


def _fits(value: Any, kind: Any, inner: tuple[Any, ...]) -> bool:
    if kind is Literal:
        return value in inner and not isinstance(value, bool)
    if not _is_kind(value, kind):
        return False
    if kind is Mapping and inner:
        return all(fits(key, inner[0]) and fits(item, inner[1]) for key, item in value.items())
    return not (kind is Sequence and inner) or all(fits(item, inner[0]) for item in value)


def _is_kind(value: object, kind: Any) -> bool:
    if kind in (int, float):
        number = Integral if kind is int else Real | Decimal
        return isinstance(value, number) and not isinstance(value, bool)
    if kind is Sequence:  # A set of names will do.
        return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
    return kind is Any or isinstance(value, kind)


def _in_words(annotation: Any) -> str:
    words: list[str] = []
    for kind, inner in kinds_of(annotation).items():
        if kind is Literal:
            words += map(repr, inner)
        elif kind is not NoneType:
            of = " of text" if kind in (Sequence, Mapping) and inner[-1:] == (str,) else ""
            words.append(_WORDS.get(kind, f"a {kind.__name__}") + of)
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
