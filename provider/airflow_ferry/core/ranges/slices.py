"""A source that gives only some of its rows, each with its fingerprint as one more column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from airflow_ferry.core.ranges.fingerprints import FINGERPRINT
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.schema import Column, Schema


class Slice(SqlSource):
    """Mixed into a system's own source, whose locks, checks and conversions therefore all apply."""

    where = ""
    fingerprint = ""
    """Its SQL. Until that is set, there is no such column."""

    @staticmethod
    def of(db: Database, table: str | None, sql: str | None) -> Slice:
        return cast(Slice, type("Slice", (Slice, db.source_class), {})(db, table, sql))

    def describe(self) -> Schema:
        return with_fingerprint(super().describe()) if self.fingerprint else super().describe()

    def expression(self, column: Column, native: bool) -> str:
        if column.name == FINGERPRINT.name:
            return self.fingerprint
        return super().expression(column, native)

    def select(self, columns: Sequence[Column], *conditions: str, native: bool = False) -> str:
        return super().select(columns, *conditions, self.where, native=native)


def with_fingerprint(schema: Schema) -> Schema:
    return replace(schema, columns=(*schema.columns, FINGERPRINT))
