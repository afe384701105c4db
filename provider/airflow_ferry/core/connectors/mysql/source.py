"""Reads MySQL as raw bytes, which Arrow casts a column at a time."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
from MySQLdb.constants import FIELD_TYPE, FLAG

from airflow_ferry.core.connectors.mysql.types import column_of, kind_of
from airflow_ferry.core.tables.schema import Column, Schema, batch_of
from airflow_ferry.core.tables.source import BATCH_BYTES, Part, fetched, gathered
from airflow_ferry.core.tables.sql.source import SqlSource
from airflow_ferry.core.values.misfit import attempt
from airflow_ferry.core.values.parse import parse
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT, TIME, TIMESTAMP, has_zone, type_name

# Python's rows are far cheaper to make and to read while they fit the processor's cache.
_FETCH_BYTES = 512 << 10
_KINDS = {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.TIME: "time({scale})",
    FIELD_TYPE.DATETIME: "datetime({scale})",
    FIELD_TYPE.TIMESTAMP: "timestamp({scale})",
    FIELD_TYPE.BIT: "bit({length})",
    FIELD_TYPE.JSON: "json",
}


class MySqlSource(SqlSource):
    def describe_query(self, query: str) -> Schema:
        db, empty = self.db, f"SELECT * FROM {self.relation} LIMIT 0"
        with closing(db.session.cursor()) as cursor:
            cursor.execute(empty)
            fields = list(zip(cursor.description, cursor.description_flags, strict=True))
        # The driver does not say whether a string column holds text or bytes.
        asked = ", ".join(f"CHARSET(q.{db.quote(field[0])})" for field, _ in fields)
        [charsets] = db.execute(f"SELECT {asked} FROM (SELECT 1) one LEFT JOIN ({empty}) q ON TRUE")
        columns = (
            _column(*field, charset) for field, charset in zip(fields, charsets, strict=True)
        )
        return Schema(tuple(columns), system=db.system)

    def estimate(self) -> int | None:
        if self.table is None:
            return None
        with self.reporting():
            table = self.db.resolve(self.table)
            rows = self.db.execute(
                "SELECT table_rows FROM information_schema.tables WHERE table_schema ="
                f" {self.db.literal(table.schema)} AND table_name = {self.db.literal(table.name)}"
            )
        return next((count for (count,) in rows if count), None)

    def expression(self, column: Column, native: bool) -> str:
        name, kind = self.db.quote(column.name), kind_of(column.native)
        # A FLOAT prints with six digits, which is not all of it.
        return {"float": f"{name} + 0e0", "bit": f"CAST({name} AS UNSIGNED)"}.get(kind, name)

    def fetch(self, select: str, columns: Sequence[Column], native: bool) -> Part:
        row_type = pa.struct((str(number), pa.binary()) for number in range(len(columns)))
        declared = [self.describe().column(column.name).type for column in columns]

        def as_bytes(rows: Any) -> pa.RecordBatch:
            return pa.RecordBatch.from_struct_array(pa.array(rows, row_type))

        with self.db.connection() as connection:
            self.db.execute("START TRANSACTION READ ONLY", connection)
            connection.converter = {}
            connection.query(select)
            pieces = fetched(connection.use_result().fetch_row, as_bytes, _FETCH_BYTES)
            for raw in map(pa.concat_batches, gathered(pieces, BATCH_BYTES // 2)):
                yield batch_of(columns, _cast, raw.columns, declared)


def _cast(column: Column, raw: pa.Array, declared: pa.DataType) -> pa.Array:
    wanted = column.type
    if declared == pa.binary():
        return to_text(raw) if wanted == TEXT else raw
    text = attempt(lambda part: part.cast(TEXT), raw, "is not valid text")
    if declared == pa.float32():
        numbers = text.cast(pa.float64()).cast(declared)
        return to_text(numbers) if wanted == TEXT else numbers
    if wanted == TIME:
        return parse(text, TIME)
    plain = TIMESTAMP if has_zone(wanted) else wanted
    reason = f"does not fit {type_name(wanted)}"
    return attempt(lambda part: part.cast(plain), text, reason).view(wanted)


def _column(field: tuple[Any, ...], flags: int, charset: str) -> Column:
    name, code, _, length, _, scale, _ = field
    is_unsigned = bool(flags & FLAG.UNSIGNED)
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        precision = min(65, max(1, scale, length - bool(scale) - (not is_unsigned)))
        return column_of(name, f"decimal({precision},{scale})")
    if code in _KINDS:
        native = _KINDS[code].format(scale=min(scale, 6), length=length)
        return column_of(name, native + " unsigned" * (is_unsigned and native.endswith("int")))
    if code == FIELD_TYPE.NULL:
        return Column(name, pa.null())
    return Column(name, pa.binary() if charset == "binary" else TEXT)
