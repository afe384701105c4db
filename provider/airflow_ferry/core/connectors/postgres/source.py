"""Reads PostgreSQL: as COPY's own bytes for another PostgreSQL, else as text parsed by Arrow."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise

import pyarrow as pa

from airflow_ferry.core.connectors.postgres import catalogue
from airflow_ferry.core.connectors.postgres.copy import copy_out
from airflow_ferry.core.connectors.postgres.text import decode
from airflow_ferry.core.mover import NativeBatch
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import Part, read_ahead
from airflow_ferry.core.tables.sql.source import SqlSource
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.types import has_zone

# More ranges than readers, so that gaps in the keys do not leave one reader with all the work.
_RANGES_FOR_EACH_READER = 4


class PostgresSource(SqlSource):
    snapshot: str | None = None
    """An exported snapshot that every reader imports."""
    _has_exported = False

    def close(self) -> None:
        super().close()
        if self._has_exported:  # A snapshot ends with the session that exported it.
            self.snapshot, self._has_exported = None, False

    def describe_query(self, query: str) -> Schema:
        return catalogue.describe_query(self.db, self.relation)

    def estimate(self) -> int | None:
        if self.table is None:
            return None
        with self.reporting():
            oid = catalogue.oid_of(self.db, self.table)
            rows = self.db.execute(f"SELECT reltuples FROM pg_class WHERE oid = {oid}")
        return next((int(count) for (count,) in rows if count > 0), None)

    def expression(self, column: Column, native: bool) -> str:
        # The session keeps its own time zone, since the user's query or view may depend on it.
        name = self.db.quote(column.name)
        return f"{name} AT TIME ZONE 'UTC'" if has_zone(column.type) and not native else name

    def ranges(self, readers: int, window: Window | None) -> list[str]:
        """By the first column of an integer key, or else by the table's pages."""
        db, schema = self.db, self.describe()
        if self.table is None:
            return []
        if self.snapshot is None:
            self._has_exported = True
            db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            [(self.snapshot,)] = db.execute("SELECT pg_export_snapshot()")
        if schema.primary_key and pa.types.is_integer(schema.column(schema.primary_key[0]).type):
            key, spelling = db.quote(schema.primary_key[0]), "{}"
            where = self.condition(window) or "true"
            [(low, high)] = db.execute(
                f"SELECT min({key}), max({key}) FROM {self.relation} WHERE {where}"
            )
        else:
            key, spelling = "ctid", "'({},0)'"
            [(low, high)] = db.execute(
                f"SELECT 0, pg_relation_size({catalogue.oid_of(db, self.table)})"
                " / current_setting('block_size')::int"
            )
        if low is None or low == high:
            return []
        count = readers * _RANGES_FOR_EACH_READER
        cuts = sorted({low + (high - low) * n // count for n in range(1, count)})
        edges = [spelling.format(cut) for cut in cuts]
        middle = [f"{key} >= {start} AND {key} < {end}" for start, end in pairwise(edges)]
        return [f"{key} < {edges[0]}", *middle, f"{key} >= {edges[-1]}"]

    def fetch(self, select: str, columns: Sequence[Column], native: bool) -> Part:
        db = self.db
        is_binary = native and catalogue.has_portable_binary(db, {str(c.native) for c in columns})
        form = "binary" if is_binary else "text"
        with db.connection() as connection:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            if self.snapshot:
                connection.execute(f"SET TRANSACTION SNAPSHOT {db.literal(self.snapshot)}")
            chunks = copy_out(connection, select, form)
            if native:
                yield from (NativeBatch(form, data, rows) for data, rows in chunks)
                return
            # Or the server would stand idle while each chunk is decoded.
            with closing(read_ahead(chunks, lambda: db.cut(connection))) as ahead:
                yield from (decode(data, columns) for data, _ in ahead)
