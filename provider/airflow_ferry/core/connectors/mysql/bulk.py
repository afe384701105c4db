"""Writes MySQL with LOAD DATA LOCAL, or with INSERT where the server forbids that."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from typing import Any

import MySQLdb
import pyarrow as pa

from airflow_ferry.core.connectors.mysql import charsets, documents
from airflow_ferry.core.connectors.mysql.columns import kind_of
from airflow_ferry.core.connectors.mysql.database import MySqlDatabase
from airflow_ferry.core.tables.batch_file import needing_room
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.lines import to_lines
from airflow_ferry.core.values.misfit import in_column
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TIMESTAMP, has_zone

_UNSAFE_FOR_BINLOG = 1592
_INSERT_BYTES = 1 << 20


def texts_of(db: MySqlDatabase, batch: pa.RecordBatch, columns: Sequence[Column]) -> list[pa.Array]:
    def plain(values: pa.Array) -> pa.Array:
        if values.type == pa.float32():  # MySQL reads a double first, and then rounds that.
            return values.cast(pa.float64())
        return values.view(TIMESTAMP) if has_zone(values.type) else values

    texts = [to_text(plain(values)) for values in batch.columns]
    for column, text in zip(columns, texts, strict=True):
        if _is_parsed(db, column):  # Even from a column of the same type, which may be MariaDB's.
            with in_column(column.name):
                documents.check(text)
    return texts


def write(
    db: MySqlDatabase,
    connection: Any,
    table: str,
    columns: Sequence[Column],
    texts: list[pa.Array],
    *,
    may_load: bool,
) -> None:
    for column, text in zip(columns, texts, strict=True):
        charsets.check_storable(db, connection, column, text)
        if _is_parsed(db, column) and documents.has_hard_numbers(text):
            may_load = False
    (_load if may_load else _insert)(db, connection, table, columns, texts)


def _load(
    db: MySqlDatabase, connection: Any, table: str, columns: Sequence[Column], texts: list[pa.Array]
) -> None:
    targets, sets = [], []
    for number, column in enumerate(columns):
        variable, name = f"@v{number}", db.dialect.quote(column.name)
        is_plain = _value(variable, column) == variable
        targets.append(name if is_plain else variable)
        sets += [] if is_plain else [f"{name} = {_value(variable, column)}"]
    # A file with no name leaves no rows on the disk if the process is killed.
    with needing_room(), tempfile.TemporaryFile() as file:
        file.write(to_lines(texts))
        file.seek(0)
        connection.query(
            f"LOAD DATA LOCAL INFILE '/dev/fd/{file.fileno()}' INTO TABLE {table}"
            f" CHARACTER SET utf8mb4 ({', '.join(targets)})"
            + (f" SET {', '.join(sets)}" if sets else "")
        )
    _check(db, connection, len(texts[0]))


def _insert(
    db: MySqlDatabase, connection: Any, table: str, columns: Sequence[Column], texts: list[pa.Array]
) -> None:
    def as_sql(text: str | None, column: Column) -> str:
        if _is_parsed(db, column):
            return documents.exact(text, db.dialect.literal)
        return _value(db.dialect.literal(text), column)

    def send(rows: list[str]) -> None:
        connection.query(
            f"INSERT INTO {table} ({db.dialect.name_list(columns)}) VALUES {','.join(rows)}"
        )
        _check(db, connection, len(rows))

    waiting: list[str] = []
    size = 0
    for values in zip(*(text.to_pylist() for text in texts), strict=True):
        row = f"({', '.join(map(as_sql, values, columns))})"
        if waiting and size + len(row) > _INSERT_BYTES:
            send(waiting)
            waiting, size = [], 0
        waiting.append(row)
        size += len(row)
    if waiting:
        send(waiting)


def _is_parsed(db: MySqlDatabase, column: Column) -> bool:
    return column.native == "json" and not db.is_mariadb


def _value(text: str, column: Column) -> str:
    if column.type == pa.binary():
        return f"UNHEX(SUBSTRING({text}, 3))"
    return f"CAST({text} AS UNSIGNED)" if kind_of(column.native) in ("bit", "year") else text


def _check(db: MySqlDatabase, connection: Any, rows: int) -> None:
    """Even in strict mode, LOAD DATA LOCAL only warns when it cuts a value or drops a row."""
    written = connection.affected_rows()
    warnings = db.execute("SHOW WARNINGS", connection) if connection.warning_count() else []
    for _, code, message in warnings:
        if code != _UNSAFE_FOR_BINLOG:
            raise MySQLdb.DataError(code, message)
    if written != rows:
        raise MySQLdb.DataError(0, f"The server took {written:,} of {rows:,} rows")
