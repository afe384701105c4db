"""Writes MySQL with LOAD DATA LOCAL, or with INSERT where the server forbids that."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from typing import Any

import MySQLdb
import pyarrow as pa

from airflow_ferry.core.connectors.mysql.types import kind_of
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.sql.database import Database
from airflow_ferry.core.values.lines import to_lines
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TIMESTAMP, has_zone

_UNSAFE_FOR_BINLOG = 1592
_INSERT_BYTES = 1 << 20


def texts_of(batch: pa.RecordBatch) -> list[pa.Array]:
    def plain(values: pa.Array) -> pa.Array:
        if values.type == pa.float32():  # MySQL reads a double first, and then rounds that.
            return values.cast(pa.float64())
        return values.view(TIMESTAMP) if has_zone(values.type) else values

    return [to_text(plain(values)) for values in batch.columns]


def load(
    db: Database, connection: Any, table: str, columns: Sequence[Column], texts: list[pa.Array]
) -> None:
    targets, sets = [], []
    for number, column in enumerate(columns):
        variable, name = f"@v{number}", db.quote(column.name)
        is_plain = _value(variable, column) == variable
        targets.append(name if is_plain else variable)
        sets += [] if is_plain else [f"{name} = {_value(variable, column)}"]
    # A file with no name leaves no rows on the disk if the process is killed.
    with tempfile.TemporaryFile() as file:
        file.write(to_lines(texts))
        file.seek(0)
        connection.query(
            f"LOAD DATA LOCAL INFILE '/dev/fd/{file.fileno()}' INTO TABLE {table}"
            f" CHARACTER SET utf8mb4 ({', '.join(targets)})"
            + (f" SET {', '.join(sets)}" if sets else "")
        )
    _check(db, connection, len(texts[0]))


def insert(
    db: Database, connection: Any, table: str, columns: Sequence[Column], texts: list[pa.Array]
) -> None:
    rows = [
        f"({', '.join(map(_value, map(db.literal, row), columns))})"
        for row in zip(*(text.to_pylist() for text in texts), strict=True)
    ]
    step = max(1, _INSERT_BYTES * len(rows) // sum(map(len, rows)))
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        connection.query(f"INSERT INTO {table} ({db.name_list(columns)}) VALUES {','.join(some)}")
        _check(db, connection, len(some))


def _value(text: str, column: Column) -> str:
    if column.type == pa.binary():
        return f"UNHEX(SUBSTRING({text}, 3))"
    return f"CAST({text} AS UNSIGNED)" if kind_of(column.native) in ("bit", "year") else text


def _check(db: Database, connection: Any, rows: int) -> None:
    """Even in strict mode, LOAD DATA LOCAL only warns when it cuts a value or drops a row."""
    written = connection.affected_rows()
    warnings = db.execute("SHOW WARNINGS", connection) if connection.warning_count() else []
    for _, code, message in warnings:
        if code != _UNSAFE_FOR_BINLOG:
            raise MySQLdb.DataError(code, message)
    if written != rows:
        raise MySQLdb.DataError(0, f"The server took {written:,} of {rows:,} rows")
