"""Errors give their remedies as Python arguments. In a terminal, those are options."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Sequence
from typing import Any

import click

from airflow_ferry.core.errors import QUOTED

_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'
_FOR_A_TABLE = rf"\{{{_TEXT}: {_TEXT}\}}|\[{_TEXT}\]"
_VALUE = rf"{_FOR_A_TABLE}|\{{{_TEXT}: (?:{_FOR_A_TABLE})\}}"
# Where a plain word stands for an argument.
_PHRASES = {
    "table or sql": "--table or --sql",
    "Choose a strategy": "Choose a --strategy",
    "pass publication=": "pass --publication ",
    'excluded_values="clear"': "--excluded-values clear",
    'excluded_values="keep"': "--excluded-values keep",
}
# Names, values and what a database said are not Ferry's words, whatever they look like.
_FOREIGN = (
    r"^Could not .*?(?=(?:, or raise |(?:column|others) in |meant, pass )[\w=]+\.$|$)",
    r"^Several rows have the key .*\. ",
    QUOTED,
    r"\([^()]*\)",
)
_ARGUMENT = rf"(?<!\S)(?P<name>[a-z_]+)(?:=(?:True|(?P<value>{_VALUE})))?(?=[.,:]?(?!\S)|=['\"])"
_PART = re.compile("|".join([*_FOREIGN, *_PHRASES, _ARGUMENT]), re.DOTALL)


def as_options(message: str, command: click.Command, typed: Sequence[str]) -> str:
    """`column_types={"v": "text"}` becomes `--column-type v=text`, if the command has that.

    :param typed: the command's arguments. Their words stay, as a path or a table has no quotes.
    """
    flags = {flag for parameter in command.params for flag in parameter.opts}
    users_words = set(re.findall(r"\w+", " ".join(typed)))

    def option(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        if name is None:
            return _PHRASES.get(match[0], match[0])
        flag = "--" + name.replace("_", "-").removesuffix("s")
        if "_" not in name or flag not in flags or match[0] in users_words:
            return match[0]
        return f"{flag} {shlex.quote(_flat(json.loads(value)))}" if value else flag

    return _PART.sub(option, message)


def _flat(value: Any) -> str:
    if isinstance(value, list):
        return str(value[0])
    [(key, inner)] = value.items()
    return f"{key}={inner}" if isinstance(inner, str) else f"{key}.{_flat(inner)}"
