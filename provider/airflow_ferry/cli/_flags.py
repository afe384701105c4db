"""Options as a command's flags: made from their declarations, and spelled in errors."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, TypeVar

import click

from airflow_ferry.core.errors import Option
from airflow_ferry.core.option_types import kinds_of
from airflow_ferry.core.options import Declaration, Options, declarations

Function = TypeVar("Function", bound=Callable[..., Any])


def flags(options: type[Options], *, raw: Collection[str] = ()) -> Callable[[Function], Function]:
    """Give a command each option that declares a flag, as an argument of the option's name.

    :param raw: options that may repeat, and whose texts the command reads by itself.
    """

    def decorate(function: Function) -> Function:
        for name, declared in reversed(list(declarations(options).items())):
            if declared.flag:
                settings = {"multiple": True} if name in raw else _settings(declared)
                text = declared.description.replace("`", "")
                text += " May repeat." if settings.get("multiple") else ""
                settings |= {"metavar": declared.metavar, "help": text}
                click.option(declared.flag, name, required=declared.is_required, **settings)(
                    function
                )
        return function

    return decorate


def mask_key() -> str | None:
    """It has no flag, which would show in the process list."""
    return os.environ.get("FERRY_MASK_KEY")


def _settings(declared: Declaration) -> dict[str, Any]:
    kinds = kinds_of(declared.type)
    if Mapping in kinds:
        return {"multiple": True, "callback": _pairs}
    if Sequence in kinds:
        return {"multiple": True, "callback": lambda _context, _flag, names: names or None}
    if bool in kinds:
        return {"is_flag": True}
    kind: click.ParamType[Any] = click.STRING
    if Literal in kinds:
        kind = click.Choice(kinds[Literal])
    elif str not in kinds:
        bounded: Any = click.IntRange if int in kinds else click.FloatRange
        kind = bounded(declared.minimum)
    if declared.is_required or declared.default is None:
        return {"type": kind}
    return {"type": kind, "default": declared.default, "show_default": True}


def _pairs(context: click.Context, flag: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not {flag.metavar}.")
    return {name: value for name, _, value in (pair.rpartition("=") for pair in pairs)}


def as_flag(command: click.Command, option: Option) -> str:
    """`column_types={"v": "text"}` is `--column-type v=text`, if the command has that flag."""
    found = (p for p in command.params if isinstance(p, click.Option) and p.name == option.name)
    if (parameter := next(found, None)) is None:
        return str(option)
    flag, value = parameter.opts[0], option.value
    if value is None or value is True:
        return flag
    if value is False:
        return f"no {flag}"
    table = f"{option.table}." if option.table else ""
    if isinstance(value, Mapping):
        texts = [f"{table}{name}={item}" for name, item in value.items()]
    elif isinstance(value, list | tuple):
        texts = [f"{table}{name}" for name in value]
    else:
        texts = [f"{option.table}={value}" if option.table else str(value)]
    return " ".join(f"{flag} {shlex.quote(text)}" for text in texts) or flag
