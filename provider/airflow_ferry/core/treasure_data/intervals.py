"""Keeps the loads of intervals from putting a row into a table twice.

A bulk import can neither match rows nor take any out, so what would double one is refused.
"""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.tables.rows import Rows, Sink
from airflow_ferry.core.treasure_data.catalog import Table
from airflow_ferry.core.treasure_data.columns import Field, by_any_name
from airflow_ferry.core.treasure_data.jobs import JobInfo
from airflow_ferry.core.treasure_data.queries import Query
from airflow_ferry.core.treasure_data.records import Records
from airflow_ferry.core.treasure_data.run import Run
from airflow_ferry.core.treasure_data.sql import quote_name
from airflow_ferry.core.treasure_data.submissions import QueryOptions
from airflow_ferry.core.treasure_data.timing import Period


def count_keys(
    run: Run,
    table: Table,
    fields: Sequence[Field],
    key: str,
    options: QueryOptions,
    deleted: Period | None,
) -> JobInfo | None:
    """Return a job whose rows are each key that the table keeps, and how many rows have it."""
    field = by_any_name([*fields, Field("time", "long")]).get(key)
    if field is None:
        return None
    name, place = quote_name(options.engine, field.sql_name), quote_name(options.engine, *table)
    kept = f"{name} IS NOT NULL" + (f" AND NOT ({deleted.sql})" if deleted else "")
    sql = f"SELECT {name}, count(*) FROM {place} WHERE {kept} GROUP BY {name}"
    job = run.complete(Query(table.database, sql, options).call())
    run.spend()  # Another upload asks again.
    return job


class HeldKeys:
    """The incremental keys that a table has, on disk, since they may not fit in memory."""

    def __init__(self, table: Table, rows: Rows, records: Records) -> None:
        self._table, self._rows, self._records = table, rows, records
        self._name = str(rows.options.incremental_key)
        self._key = rows.options.renamed(self._name)
        self._lock = threading.Lock()
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE held (key PRIMARY KEY, count) WITHOUT ROWID")
        self._is_empty = True

    def add(self, counts: Iterable[Sequence[Any]]) -> None:
        self._is_empty = self._db.executemany("INSERT INTO held VALUES (?, ?)", counts).rowcount < 1

    def refuse_repeats(self, batch: pa.RecordBatch) -> None:
        """Several threads may call this."""
        if batch[self._key].null_count:
            raise ConfigError(
                f"Some rows have no {self._name!r}, so every interval would add them to"
                f" {self._table} again. Leave them out with ",
                (Option("sql"), " or ", Option("transform")),
                ", and load them once in a task that has no interval.",
            )
        if not self._is_empty and self._subtract(batch):
            way_out: Message = (
                ", but their `time` is outside it, so they would be doubled. Delete them first with"
                " a query."
            )
            if self._rows.options.is_append:
                way_out = (
                    ", which an append would double. Use ",
                    (Option("strategy", "delete+insert"), ", or delete them first with a query."),
                )
            raise ConfigError(
                (f"{self._table} has rows of this interval already", way_out),
                f" If they are other rows, and a row's {self._name!r} never changes, pass ",
                (Option("immutable_key", True), "."),
            )

    def refuse_moved_rows(self, remedy: Callable[[str], Message | None]) -> None:
        """Each row of the table must still be in the source, with the same incremental key.

        :param remedy: for a key that does not fit the table's column.
        """
        if self._is_empty or self._key in self._rows.schema.primary_key:
            return

        def subtract(batches: Iterator[pa.RecordBatch]) -> None:
            for batch in batches:
                self._subtract(batch)

        columns = [c for c in self._records.columns if c.name == self._key]
        with self._rows.source_keys() as keys:
            if keys is None:
                return
            keys.write(Sink(columns=columns, writers=[subtract], remedy=remedy))
        if self._db.execute("SELECT 1 FROM held WHERE count > 0").fetchone():
            raise ConfigError(
                f"{self._table} has a row whose {self._name!r} the source no longer has. If that"
                " row was updated, this load would add it a second time. Use replace without ",
                Option("incremental_key"),
                f". If a row's {self._name!r} never changes, or each version of a row is wanted,",
                (" pass ", Option("immutable_key", True), "."),
            )

    def close(self) -> None:
        self._db.close()

    def _subtract(self, batch: pa.RecordBatch) -> bool:
        """Count these rows' keys off. Return whether the table has any of them."""
        stored = self._records.stored(self._key, batch[self._key].drop_null())
        keys, counts = pc.value_counts(stored).flatten()
        rows = zip(counts.to_pylist(), keys.to_pylist(), strict=True)
        with self._lock:
            update = self._db.executemany("UPDATE held SET count = count - ? WHERE key = ?", rows)
            return update.rowcount > 0
