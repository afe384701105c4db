"""The strategy that applies staged changes, written once for all databases."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from airflow_ferry.core.cdc import postgres_copy
from airflow_ferry.core.cdc.changes import Fate
from airflow_ferry.core.cdc.errors import NeedsFullRefresh
from airflow_ferry.core.cdc.leftovers import Leftovers
from airflow_ferry.core.cdc.server import lsn_text
from airflow_ferry.core.cdc.sources import FATE, SOFT_COLUMNS, UNCHANGED_PLACES, origin_of
from airflow_ferry.core.sql import strategies
from airflow_ferry.core.sql.database import ROW
from airflow_ferry.core.sql.stage import Stage
from airflow_ferry.core.sql.staged import StagedRows
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column


@dataclass(frozen=True)
class StagedChanges:
    stage: Stage
    fates: Collection[Fate]
    unchanged: Collection[int]


@dataclass(frozen=True)
class Applier:
    target: strategies.Target
    columns: Sequence[Column]
    key: Sequence[Column]
    synced_at: datetime | None
    """Given if deletes are soft."""
    has_source_key: bool
    """The key has the source's own types, so keys that are equal here are equal there."""
    leftovers: Leftovers

    def snapshot(self, stage: Stage, lsn: int, *, by_key: bool) -> None:
        """Make a table that has rows equal to a staged snapshot.

        :param by_key: rows are updated, so that they keep the values of others' columns.
        """
        db, rows = self.target.db, self._rows(stage)
        if self.synced_at:
            self.truncate(lsn)
        elif by_key:
            is_staged = self._is_among(rows)
            # NOT IN makes SQLite search the whole stage for nulls, once for each row.
            is_stale = f"({is_staged}) IS NOT TRUE" if db.system == "sqlite" else f"NOT {is_staged}"
            db.delete(self.target.table, is_stale)
        else:
            strategies.replace(rows, self.target)
            return
        self._merge(rows, self.leftovers.gone)
        for column in self.leftovers.cleared:
            db.execute(f"UPDATE {self.target.sql} SET {db.dialect.quote(column.name)} = NULL")

    def truncate(self, lsn: int) -> None:
        db, table = self.target.db, self.target.sql
        if self.synced_at is None:
            db.delete(self.target.table)
            return
        at, deleted, synced_at = (db.dialect.quote(column.name) for column in SOFT_COLUMNS)
        db.execute(
            f"UPDATE {table} SET {at} = {db.dialect.literal(lsn_text(lsn))}, {deleted} = TRUE,"
            f" {synced_at} = {db.dialect.literal(self.synced_at)}"
            f" WHERE {deleted} IS NULL OR {deleted} = FALSE"
        )

    def changes(self, staged: StagedChanges) -> None:
        if staged.unchanged:  # First, while the rows that hold the values are as they were.
            self._fetch_unchanged(staged.stage, staged.unchanged)
        fate = self.target.db.dialect.quote(FATE.name)
        if Fate.DELETED in staged.fates:
            self._delete(self._rows(staged.stage, f"{fate} = {Fate.DELETED}"))
        if set(staged.fates) - {Fate.DELETED}:
            # A deleted row that comes back may still have the values of a column that is gone.
            gone = self.leftovers.gone if self.synced_at else []
            self._merge(self._rows(staged.stage, f"{fate} <> {Fate.DELETED}"), gone)

    def _rows(self, stage: Stage, where: str = "") -> StagedRows:
        # The key is set afterwards, which skips the search for repeats: there can be none.
        rows = StagedRows(self.target.db, stage.sql, self.columns)
        rows.key = self.key
        if where:
            rows.relation = f"(SELECT * FROM {stage.sql} WHERE {where}) {ROW}"
        return rows

    def _merge(self, rows: StagedRows, gone: Sequence[Column]) -> None:
        rows.refuse_lookalikes(self.target.table)
        if gone:
            rows.add_nulls(self.target.table, gone)
        self._merge_strategy(rows, self.target)

    @cached_property
    def _merge_strategy(self) -> strategies.Strategy:
        count = len(self.columns)
        if count > len(self.key) and postgres_copy.can_upsert(self.target, count):
            return postgres_copy.upsert
        return strategies.merge

    def _delete(self, rows: StagedRows) -> None:
        db, table = self.target.db, self.target.sql
        # A citext key that went from `a` to `A` and back deletes `A`, and then writes `a` again.
        if not self.has_source_key:
            rows.refuse_lookalikes(self.target.table)
        if self.synced_at:
            db.update(self.target.table, SOFT_COLUMNS, rows.relation, rows.matches(table))
        else:
            db.delete(self.target.table, self._is_among(rows))

    def _is_among(self, rows: StagedRows) -> str:
        db, table = self.target.db, self.target.sql
        # With EXISTS, these two would scan the stage once for each row of the table.
        if db.system in ("mysql", "sqlite"):
            keys = f"SELECT {db.dialect.name_list(self.key, ROW)} FROM {rows.relation}"
            return f"({db.dialect.name_list(self.key, table)}) IN ({keys})"
        return f"EXISTS (SELECT 1 FROM {rows.relation} WHERE {rows.matches(table)})"

    def _fetch_unchanged(self, stage: Stage, places: Collection[int]) -> None:
        db, stored = self.target.db, f"{self.target.sql} {ROW}"
        lacks = f"{stage.sql}.{db.dialect.quote(UNCHANGED_PLACES.name)}"
        is_origin = " AND ".join(
            f"{ROW}.{db.dialect.quote(column.name)} = {stage.sql}.{db.dialect.quote(origin_of(column, n).name)}"
            for n, column in enumerate(self.key)
        )
        orphans = (
            f"SELECT 1 FROM {stage.sql} WHERE {lacks} IS NOT NULL"
            f" AND NOT EXISTS (SELECT 1 FROM {stored} WHERE {is_origin})"
        )
        if db.execute(db.dialect.first_row(orphans)):
            raise NeedsFullRefresh(
                f"{self.target.table} lacks a row that the source has updated, and the log does"
                " not have all of its values. Something else deleted it."
            )
        # A temporary table is not in the target's schema.
        name = (
            stage.name
            if stage.sql == db.dialect.qualified(stage.name)
            else TableName(stage.name.name)
        )
        for place in sorted(places):
            db.update(
                name, [self.columns[place]], stored, f"{is_origin} AND {lacks} LIKE '%,{place},%'"
            )
