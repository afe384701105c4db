"""A source that several workers can read, each a range of its rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import ClassVar, Self

import pyarrow as pa

from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.dialect import Dialect
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.window import Window

FINGERPRINT = Column("_ferry_fingerprint", pa.int64(), native="bigint")


def with_fingerprint(schema: Schema) -> Schema:
    return replace(schema, columns=(*schema.columns, FINGERPRINT))


class RangeDialect(ABC):
    """How a system spells what a copy in ranges needs."""

    random: ClassVar[str]
    """Draws a number below 1."""

    @abstractmethod
    def fingerprint(self, source: SqlSource, columns: Sequence[Column]) -> str:
        """A bigint that changes when any of these columns does."""

    def is_among(self, sql: str, numbers: Iterable[int]) -> str:
        """A condition that looks a bigint up in a long list, without scanning that."""
        return f"{sql} IN ({','.join(map(str, numbers))})"

    def key_text(self, dialect: Dialect, key: Column) -> str:
        """An expression whose value, as text, `key_literal` gives back unchanged."""
        return dialect.printable(dialect.quote(key.name), key)

    def key_literal(self, dialect: Dialect, key: Column, text: str) -> str:
        return dialect.literal(text)


class DivisibleSource(SqlSource):
    """It can keep to some of its rows, and give each a fingerprint as one more column."""

    range_dialect: ClassVar[RangeDialect]

    def __init__(self, db: Database, table: str | None, sql: str | None) -> None:
        super().__init__(db, table, sql)
        self._arguments = db, table, sql
        self._filter = ""

    def reopened(self) -> Self:
        """The same table or query on the same connections, with all rows and no fingerprint."""
        return type(self)(*self._arguments)

    def describe(self) -> Schema:
        schema = super().describe()
        return with_fingerprint(schema) if FINGERPRINT.name in self.computed else schema

    def select(self, columns: Sequence[Column], *conditions: str, native: bool = False) -> str:
        return super().select(columns, *conditions, self._filter, native=native)

    def sample(self, key: Column, window: Window | None, size: int) -> tuple[list[str], int]:
        """Return about `size` keys, as text and in their order, and how many rows there are."""
        db, name = self.db, self.db.dialect.quote(key.name)
        rows = f"FROM {self.relation} WHERE ({self.condition(window) or 'TRUE'})"
        with self.reporting():
            [(count, keys)] = db.execute(f"SELECT COUNT(*), COUNT({name}) {rows}")
            sample = db.execute(
                f"SELECT {self.range_dialect.key_text(db.dialect, key)} AS ferry_cut {rows}"
                f" AND {name} IS NOT NULL AND {self.range_dialect.random} < {size / max(keys, 1)}"
                f" ORDER BY {name}"
            )
        return [str(value) for (value,) in sample], count

    def add_fingerprint(self, columns: Sequence[Column]) -> None:
        self.computed = {FINGERPRINT.name: self.range_dialect.fingerprint(self, columns)}

    def keep_all(self) -> None:
        self._filter = ""

    def keep_range(self, key: Column, cuts: Sequence[str], index: int) -> None:
        """Read one of the ranges between these sampled keys. The first has the null keys."""
        dialect, name = self.db.dialect, self.db.dialect.quote(key.name)
        literals = [self.range_dialect.key_literal(dialect, key, cut) for cut in cuts]
        # Every earlier cut is named, so that no row is in two ranges even if the cuts are out of
        # order, as they can be where MySQL sorts long text by its start.
        bounds = [f"{name} >= {literal}" for literal in literals[:index]]
        bounds += [f"{name} < {literal}" for literal in literals[index : index + 1]]
        self._filter = " AND ".join(bounds) + (f" OR {name} IS NULL" if cuts and not index else "")

    def keep_fingerprints(self, numbers: Iterable[int]) -> None:
        self._filter = self.range_dialect.is_among(self.computed[FINGERPRINT.name], numbers)
