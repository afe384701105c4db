"""MySQL's parts in standard SQL. Only what is known to mean the same there is translated."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pyarrow import types as is_

from airflow_ferry.core.connectors.mysql import clauses
from airflow_ferry.core.connectors.mysql.columns import kind_of
from airflow_ferry.core.tables.design import Key, Kind, Name, Part, Sql
from airflow_ferry.core.tables.names import quoted
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import has_zone

NOW = re.compile(r"(?i)\(?(?:current_timestamp|now)(?:\((\d?)\))?\)?")

_NO_EQUAL = "the destination has no equal of it"
_SAME = """and or not is null in between ( ) , = <> != < <= > >= + - *
    abs coalesce char_length lower upper trim"""
_RENAMED = {"ifnull": "coalesce", "lcase": "lower", "ucase": "upper"}
_WORDS = {word: word for word in _SAME.split()} | _RENAMED
_DEFAULTS = {"curdate()": "CURRENT_DATE", "uuid()": "gen_random_uuid()"}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "Z": "\x1a", "0": "\0"}
_LONGEST_INDEXED = 600
"""Characters. A longer value may not fit an index that takes the whole of it."""


def translated(part: Part, columns: Mapping[str, Column]) -> Part:
    kind, name = part.key
    sql: Sql | None = part.sql
    if kind is Kind.INDEX:
        return _index(part, columns)
    if kind is Kind.DEFAULT:
        sql = _default(part.sql, columns[name])
    elif kind is Kind.CHECK:
        condition = _expression(part.sql[1:])
        sql = condition and ("CHECK ", *condition)
    elif kind is Kind.ON_UPDATE:
        sql = None
    return replace(part, hindrance=_NO_EQUAL) if sql is None else replace(part, sql=sql)


def limits(column: Column) -> Iterator[Part]:
    """Checks for what a type rules out here, and its counterpart elsewhere does not."""
    native, name = str(column.native), Name("column", column.name)
    if kind_of(native) == "enum":
        labels = ", ".join(map(_string, re.findall(clauses.STRING, native)))
        key = Key(Kind.CHECK, f"{column.name}_labels")
        yield Part(key=key, sql=("CHECK (", name, f" IN ({labels}))"))
    elif re.search(r"^[^']* unsigned", native):
        key = Key(Kind.CHECK, f"{column.name}_unsigned")
        yield Part(key=key, sql=("CHECK (", name, " >= 0)"))


def losses(columns: Sequence[Column]) -> Iterator[str]:
    """What the columns' types mean here, and nothing says elsewhere."""
    if folded := [repr(c.name) for c in columns if str(c.native).endswith("_ci")]:
        yield f"collation that ignores case, in {', '.join(folded)},"
    for column in columns:
        if kind_of(column.native) == "set":
            yield f"list of members in the column {column.name!r}"


def _default(sql: Sql, column: Column) -> Sql | None:
    if any(isinstance(piece, Name) for piece in sql):
        return None
    text = "".join(map(str, sql))
    if (now := NOW.fullmatch(text)) and is_.is_timestamp(column.type):
        function = "CURRENT_TIMESTAMP" if has_zone(column.type) else "LOCALTIMESTAMP"
        return (f"{function}({now[1] or 0})",)
    if own := _DEFAULTS.get(re.sub(r"^\((.*)\)$", r"\1", text)):
        return (own,)
    if is_.is_binary(column.type):
        return sql if text == "''" else None
    if (bits := re.fullmatch("b'([01]+)'", text)) and is_.is_integer(column.type):
        return (str(int(bits[1], 2)),)
    if has_zone(column.type):  # It was read in UTC.
        return (f"{text[:-1]}+00'",) if re.fullmatch(clauses.STRING, text) else None
    return _expression(sql)


def _expression(sql: Sql) -> Sql | None:
    result: list[str | Name] = []
    for piece in sql:
        if isinstance(piece, Name) or re.fullmatch(r"\d+(\.\d+)?([eE][-+]?\d+)?", piece):
            result += piece, " "
        elif piece.startswith("'") and "\0" not in (text := _string(piece)):
            result += text, " "
        elif word := _WORDS.get(piece.lower()):
            result += word, " "
        elif not re.fullmatch(r"\s|_utf8\w*|_ascii", piece):
            return None
    return tuple(result)


def _index(part: Part, columns: Mapping[str, Column]) -> Part:
    spelt = "".join(p if isinstance(p, str) else quoted(p.text, "`") for p in part.sql)
    entries = clauses.listed(clauses.words_of(spelt)[0])
    if part.variant not in ("", "UNIQUE") or not part.is_plain:
        return replace(part, hindrance=_NO_EQUAL)
    sql: list[str | Name] = []
    is_list = True
    for name, entry in zip(part.names("column"), entries, strict=False):
        prefix, order = re.findall(r"`(?:\((\d+)\))?( DESC)?$", entry)[0]
        if prefix and part.is_unique:
            sql += ", ", "substr(", Name("column", name), f", 1, {prefix}){order}"
        elif prefix and (columns[name].length or _LONGEST_INDEXED + 1) > _LONGEST_INDEXED:
            return replace(part, hindrance=_NO_EQUAL)
        else:
            sql += ", ", Name("column", name), order
        is_list = is_list and not (prefix or order)
    if part.is_unique and is_list:
        return replace(
            part, key=Key(Kind.CONSTRAINT, part.key.name), sql=("UNIQUE (", *sql[1:], ")")
        )
    return replace(part, sql=("(", *sql[1:], ")"))


def _string(token: str) -> str:
    def plain(escape: re.Match[str]) -> str:
        return _ESCAPES.get(escape[1], escape[1]) if escape[1] else "'"

    return quoted(re.sub(r"(?s)\\(.)|''", plain, token[1:-1]), "'")
