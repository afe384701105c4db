"""A table and its state as a value, and what a change makes of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.interval import from_stored, to_stored
from airflow_ferry.core.memory import strategies
from airflow_ferry.core.tables.names import TableName, digest
from airflow_ferry.core.tables.refusals import moved_row, repeated_row
from airflow_ferry.core.tables.rows import Rows, Sink
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.state import EXTENT, RECEIPT, Entry, StateKey, dated, has_expired
from airflow_ferry.core.tables.store import Change, StoredTable, TablePlan
from airflow_ferry.core.tables.strategies import DeleteInsert, Strategy
from airflow_ferry.core.tables.types import TypeSystem
from airflow_ferry.core.tables.window import Window, as_bound
from airflow_ferry.core.values.convert import convert


def collect(rows: Rows) -> pa.Table:
    """Read all of a load's rows."""
    batches: list[pa.RecordBatch] = []
    rows.write(Sink(writers=[batches.extend]))
    return pa.Table.from_batches(batches, pa.schema((c.name, c.type) for c in rows.columns))


@dataclass
class MemoryTable(StoredTable):
    """For a store with the default `TypeSystem`, whose stages are made by `collect`."""

    name: TableName
    rows: pa.Table | None = None
    """None if there is no such table."""
    primary_key: tuple[str, ...] = ()
    entries: Mapping[StateKey, Entry] = field(default_factory=dict)

    def describe(self) -> Schema | None:
        if self.rows is None:
            return None
        columns = Schema.of_arrow(self.rows.schema).columns
        own = (TypeSystem().column_for(column, is_key=False) for column in columns)
        return Schema(tuple(own), self.primary_key)

    def state(self, key: StateKey) -> Entry | None:
        return self.entries.get(key)

    def has_rows(self, window: Window | None = None) -> bool:
        if window is None:
            return bool(self.rows)
        keys = self._values(window.key.name).drop_null()
        return bool(window.holds(keys).true_count)

    def extremes(self, column: Column) -> list[object]:
        return list(pc.min_max(self._values(column.name)).as_py().values())

    def count(self) -> int:
        return len(self.rows or ())

    def checksum(self) -> str | None:
        if self.rows is None:
            return None
        return digest(self.rows.column_names, *strategies.texts(self.rows, self.rows.column_names))

    def changed(self, change: Change[pa.Table]) -> MemoryTable:
        """Check the change and make it. Its guards are left for the store to call."""
        change.check(self)
        kept = {
            key: entry
            for key, entry in self.entries.items()
            if key.kind == RECEIPT or not change.resets_state
            if not (key.expires and has_expired(entry))
        }
        table = replace(self, entries=kept)
        if change.plan:
            table._alter(change.plan)
            table._apply(change)
        table.entries = {**table.entries, **change.state(table)}
        return table

    def _alter(self, plan: TablePlan) -> None:
        if self.rows is None or plan.is_new:
            self.rows = pa.schema(column.field for column in plan.schema.columns).empty_table()
            self.primary_key = plan.schema.primary_key
        for column in [*plan.added, *plan.retyped]:
            nulls = pa.nulls(len(self.rows), column.type)
            self.rows = strategies.with_column(self.rows, column.field, nulls)
        for column in plan.widened:
            values = convert(self._values(column.name), column.type, asked=True)
            self.rows = strategies.with_column(self.rows, column.field, values)

    def _apply(self, change: Change[pa.Table]) -> None:
        for step in change.steps:
            rows = collect(step.rows) if isinstance(step.rows, Rows) else step.rows
            if isinstance(step.rows, Rows):
                self._check_moves(step.strategy, step.rows, rows)
            self.rows = strategies.apply(step.strategy, self.name, self.rows, rows, change.counts)
        self.rows = strategies.with_nulls(self.rows, change.cleared, self.rows)

    def _check_moves(self, strategy: Strategy, source: Rows, rows: pa.Table) -> None:
        if (check := strategy.move_check) is None:
            return
        name, state_key = str(strategy.incremental_key), StateKey(EXTENT, check.source or "")
        old = self._values(name)
        is_own = pa.repeat(check.has_run, len(old))
        if check.has_run and (entry := self.state(state_key)):
            low, high = map(from_stored, entry["ends"])
            is_own = strategies.between(old, low, high, entry["nulls"])
        stays = pa.repeat(False, len(old))
        if isinstance(strategy, DeleteInsert):
            stays = pc.invert(strategies.replaced(strategy, old, rows))
        is_staying = pc.and_(is_own, stays)
        if len(rows) and is_staying.true_count and not check.is_waived:
            with source.source_keys() as keys:
                given = collect(keys)[name] if keys else old
            if strategies.counted(old.filter(is_staying)) - strategies.counted(given):
                raise moved_row(self.name, str(source.options.incremental_key))
        if check.likely_key and not check.is_waived:
            stored, staged = self._values(check.likely_key), rows[check.likely_key]
            are_unique = all(len(ids.unique()) == len(ids) for ids in (stored, staged))
            if are_unique and pc.is_in(stored.filter(stays), staged.drop_null()).true_count:
                raise repeated_row(self.name, check.likely_key, name)
        if check.source is None:
            return
        own = pa.chunked_array([old.filter(is_own), *rows[name].chunks])
        ends = (pc.min(own).as_py(), pc.max(own).as_py())
        stored = [None if end is None else to_stored(as_bound(end)) for end in ends]
        extent = dated({"ends": stored, "nulls": bool(own.null_count)})
        self.entries = {**self.entries, state_key: extent}

    def _values(self, name: str) -> pa.Array:
        assert self.rows is not None
        return self.rows[name].combine_chunks()
