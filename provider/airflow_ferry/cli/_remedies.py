"""Errors give their remedies as Python arguments. In a terminal, those are options."""

from __future__ import annotations

import json
import re
import shlex
from typing import Any

import click

_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'
_FOR_A_TABLE = rf"\{{{_TEXT}: {_TEXT}\}}|\[{_TEXT}\]"
_VALUE = rf"{_FOR_A_TABLE}|\{{{_TEXT}: (?:{_FOR_A_TABLE})\}}"
_ARGUMENT = re.compile(rf"(?<!\S)([a-z_]+)(?:=(?:True|({_VALUE})))?(?![\w'\"/])")
# Where a plain word stands for an argument.
_PHRASES = {
    "table or sql": "--table or --sql",
    "Choose a strategy": "Choose a --strategy",
    "pass publication=": "pass --publication ",
}


def as_options(message: str, command: click.Command) -> str:
    """`column_types={"v": "text"}` becomes `--column-type v=text`, if the command has that."""
    flags = {flag for parameter in command.params for flag in parameter.opts}

    def option(match: re.Match[str]) -> str:
        name, value = match.groups()
        flag = "--" + name.replace("_", "-").removesuffix("s")
        if "_" not in name or flag not in flags:
            return match[0]
        return f"{flag} {shlex.quote(_flat(json.loads(value)))}" if value else flag

    for phrase, spelt in _PHRASES.items():
        message = message.replace(phrase, spelt)
    return _ARGUMENT.sub(option, message)


def _flat(value: Any) -> str:
    if isinstance(value, list):
        return str(value[0])
    [(key, inner)] = value.items()
    return f"{key}={inner}" if isinstance(inner, str) else f"{key}.{_flat(inner)}"
