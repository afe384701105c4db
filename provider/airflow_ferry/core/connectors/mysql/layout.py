"""Makes and changes tables within InnoDB's limits on the size of a row and of an index."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from airflow_ferry.core.connectors.mysql import catalogue
from airflow_ferry.core.connectors.mysql.charsets import charset_of, width_of
from airflow_ferry.core.connectors.mysql.columns import column_of, kind_of
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import TEXT

_INDEX_BYTES = 3072
_ROW_BYTES = 65_535
_PAGE_BYTES = 8000  # Of a row in its page. A value that may pass 255 bytes can be kept elsewhere.
_QUOTED = r"'(?:[^']|'')*'"
_TYPE = rf"\w+(\((\d+(,\d+)?|({_QUOTED},?)+)\))?( unsigned)?( zerofill)?"
_NOW = r"\bCURRENT_TIMESTAMP\b(\(\d\))?"


def definitions(db: Database, columns: Sequence[Column], key: Sequence[str] = ()) -> str:
    listed = db.dialect.definitions(fitted(columns, key))
    return f"{listed}, PRIMARY KEY ({indexed(db, columns, key)})" if key else listed


def indexed(db: Database, columns: Sequence[Column], key: Sequence[str]) -> str:
    """A key that is too long for an index keeps its values whole, and is indexed by their start."""
    parts = [next(column for column in columns if column.name == name) for name in key]
    spelt, room = {}, _INDEX_BYTES
    by_size = sorted(parts, key=lambda column: (_is_string(column), _size(column)))
    for done, column in enumerate(by_size):
        share = room // (len(parts) - done)
        spelt[column.name] = db.dialect.quote(column.name) + _prefix(column, share)
        room -= min(share, _size(column))
    return ", ".join(spelt[name] for name in key)


def fitted(columns: Sequence[Column], fixed: Collection[str]) -> list[Column]:
    """The columns, with `longtext` in place of the widest `varchar`s until any row fits."""
    result = list(columns)
    loose = [n for n, c in enumerate(columns) if c.name not in fixed and _is_varying(c)]
    for place in sorted(loose, key=lambda n: (_size(columns[n]), n), reverse=True):
        column = columns[place]
        in_page, in_row = (sum(map(size, result)) for size in (_size_in_page, _size_in_row))
        if in_row > _ROW_BYTES or (in_page > _PAGE_BYTES and 40 < _size(column) <= 255):
            kind = "longtext" if column.type == TEXT else "longblob"
            result[place] = replace(column, native=re.sub(_TYPE, kind, str(column.native), count=1))
    return result


def modification(
    db: Database, table: TableName, was: Column, column: Column, *, keeps_collation: bool
) -> Iterator[str]:
    """MODIFY takes a whole definition, so the rest is copied from the present one."""
    name, lines = db.dialect.quote(column.name), catalogue.definition(db, table).splitlines()
    line = next(x for x in lines if x.startswith(f"  {name} "))
    rest = re.sub(_TYPE, "", line[len(name) + 3 :].removesuffix(","), count=1)
    rest = re.sub(r"^( CHARACTER SET \w+)?( COLLATE \w+)?( (NOT )?NULL)?", "", rest)
    if not column.nullable:
        rest = rest.removeprefix(" DEFAULT NULL")
    if was.meaning == "json":  # MariaDB's JSON is text with this check.
        rest = rest.replace(f" CHECK (json_valid({name}))", "")
    rest = f" {'' if column.nullable else 'NOT '}NULL{rest}"
    alter = f"ALTER TABLE {db.dialect.qualified(table)} MODIFY {name}"
    if was.type == pa.float32() != column.type:  # As text, a FLOAT would keep six digits only.
        yield f"{alter} double{rest}"
    elif kind_of(was.native) == "bit" != kind_of(column.native):  # And a BIT would be bytes.
        yield f"{alter} bigint unsigned{rest}"
    if keeps_collation and charset_of(was) and charset_of(column):
        collation = str(was.native).rpartition(" ")[2]
        column = column_of(column.name, f"{str(column.native).rpartition(' ')[0]} {collation}")
    if _is_long(column):  # MySQL gives such a column only an expression as its default.
        rest = re.sub(rf"^([^']*? DEFAULT )({_QUOTED}|0x\w+)", r"\1(\2)", rest)
    if pa.types.is_timestamp(column.type):  # MySQL wants the column's digits in its default too.
        now = f"CURRENT_TIMESTAMP({6 if column.fraction is None else column.fraction})"
        rest = re.sub(rf"({_QUOTED})|{_NOW}", lambda m: m[1] or now, rest)
    schema = db.describe(table)
    assert schema is not None
    indexes = "".join(_prefixed_indexes(db, table, lines, schema.columns, column))
    yield f"{alter} {column.native}{rest}{indexes}"


def _prefixed_indexes(
    db: Database, table: TableName, lines: list[str], columns: Sequence[Column], wide: Column
) -> Iterator[str]:
    """Clauses that make each index of the column again, on as much of its start as fits."""
    by_name, name = {column.name: column for column in columns}, db.dialect.quote(wide.name)
    for index in catalogue.indexes(db, table):
        if index.parts.get(wide.name, 0) is not None:
            continue
        taken = sum(
            prefix * width_of(by_name[other]) if prefix else _size(by_name[other])
            for other, prefix in index.parts.items()
            if other != wide.name
        )
        if prefix := _prefix(wide, _INDEX_BYTES - taken):
            is_primary = index.name == "PRIMARY"
            head = "PRIMARY KEY (" if is_primary else f"KEY {db.dialect.quote(index.name)} ("
            line = next(x for x in lines if x.removeprefix("  UNIQUE").lstrip().startswith(head))
            kind, _, parts = line.removesuffix(",").partition(head)
            parts = parts.replace(name, name + prefix, 1)
            yield f", DROP INDEX {db.dialect.quote(index.name)}, ADD {kind}{head}{parts}"


def _prefix(column: Column, room: int) -> str:
    if _is_long(column) or (_is_string(column) and _size(column) > room):
        return f"({min(room, _size(column)) // width_of(column)})"
    return ""


def _is_string(column: Column) -> bool:
    return kind_of(column.native).endswith(("char", "binary", "text", "blob"))


def _is_varying(column: Column) -> bool:
    return kind_of(column.native) in ("varchar", "varbinary")


def _is_long(column: Column) -> bool:
    return kind_of(column.native).endswith(("text", "blob"))


def _size(column: Column) -> int:
    """About the most bytes that a value takes."""
    stored = column_of(column.name, str(column.native))
    if _is_string(stored):
        return (stored.length or 1 << 32) * (1 if _is_long(stored) else width_of(stored))
    if pa.types.is_decimal(stored.type):
        return int(stored.type.precision // 2 + 1)
    return int(stored.type.bit_width // 8) if pa.types.is_primitive(stored.type) else 16


def _size_in_row(column: Column) -> int:
    return 3 + (10 if _is_long(column) else _size(column))


def _size_in_page(column: Column) -> int:
    size = _size(column)
    return 1 + (21 if size > 255 else size)
