"""The names of partitions, such as `day=2024-01-31`, which every reader must take alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.misfit import Misfit, type_option
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT, type_name

NULL = "__HIVE_DEFAULT_PARTITION__"
OTHER_COLUMN: Message = ("Choose another column in ", Option("partition_by"), ".")

_MOST_BYTES = 255
_NO_ROWS = "__NO_ROWS__"
_INTEGER, _PLAIN = re.compile(r"-?\d+|0[xX][0-9a-fA-F]+"), re.compile(r"0|-?[1-9]\d*")
# DuckDB takes these for NULL, a date or a number with another spelling, unless they have an escape.
_MISREAD = re.compile(
    r"(?i)null|epoch|-?inf(inity)?|0[xb].*|-0.*|(?!\d{4}-\d\d-\d\d$)-?\d+-\d+-\d+"
)


def check_column(column: Column) -> None:
    # Readers pass over a folder that starts with `_` or `.`, and not all unescape a column's name.
    if not re.fullmatch(r"[^\W_][\w .-]*", column.name):
        raise ConfigError(
            f"Readers would miss or misread a partition named after {column.name!r}. Give the",
            (" column a name of letters and digits with ", Option("rename_columns"), "."),
        )
    type_ = column.type
    if column.is_json or is_.is_floating(type_) or is_.is_binary(type_) or is_.is_nested(type_):
        raise ConfigError(
            f"The column {column.name!r} is {column.meaning or type_name(type_)}, which a folder's",
            (" name cannot hold. Pass ", type_option(column.name), ", or choose another in "),
            (Option("partition_by"), "."),
        )


def name_of(column: Column, text: object) -> str:
    """The folder for one value, which is given as text."""
    if text is None:
        return f"{column.name}={NULL}"
    if text == NULL:
        reason = "would be read as NULL in a partition's name"
        raise Misfit(reason, text, column=column.name, remedy=OTHER_COLUMN)
    value = quote(str(text), safe="")
    if column.type == TEXT and _MISREAD.fullmatch(value):
        value = f"%{ord(value[0]):02X}{value[1:]}"
    if len((name := f"{column.name}={value}").encode()) > _MOST_BYTES:
        reason = f"is too long for a partition's name, which has at most {_MOST_BYTES} bytes"
        raise Misfit(reason, text, column=column.name, remedy=OTHER_COLUMN)
    return name


def folder_of(columns: Sequence[Column], texts: Sequence[object]) -> str:
    """With a slash at its end, unless it is the table's own."""
    return "".join(f"{name_of(c, text)}/" for c, text in zip(columns, texts, strict=True))


def texts_in(path: str) -> dict[str, str | None]:
    """The value that a file's folders give each column."""
    pairs = (name.split("=") for name in path.split("/")[:-1])
    return {key: None if text == NULL else unquote(text) for key, text in pairs}


def stand_in(columns: Sequence[Column], paths: Iterable[str]) -> list[object] | None:
    """The values of one more partition, if readers need one to guess the types of these files'.

    pyarrow fails if a column has no value but NULL, and makes `007` a number unless it sees a word.
    """
    rows = list(map(texts_in, paths))
    values: list[object] = []
    is_needed = False
    for column in columns:
        texts = {text for row in rows if (text := row[column.name]) is not None}
        are_codes = all(map(_INTEGER.fullmatch, texts)) and not all(map(_PLAIN.fullmatch, texts))
        if texts and not are_codes:
            values.append(min(texts))
        else:
            values.append(_some_value(column))
            is_needed = True
    return values if is_needed else None


def _some_value(column: Column) -> object:
    if column.type in (TEXT, pa.null()):
        return _NO_ROWS
    zero = pa.Array.from_buffers(column.type, 1, [None, pa.py_buffer(bytes(32))])
    return to_text(zero)[0].as_py()
