"""The strategies: each applies a stage to a table, inside the load's transaction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.interval import Interval
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.sql.database import ROW, Database
from airflow_ferry.core.tables.sql.staged import StagedRows
from airflow_ferry.core.tables.window import Window


@dataclass(frozen=True)
class Target:
    db: Database
    table: TableName
    interval: Interval | None = None
    unsettled: Interval | None = None

    @property
    def sql(self) -> str:
        return self.db.qualified(self.table)


Strategy: TypeAlias = Callable[[StagedRows, Target], None]


def append(rows: StagedRows, target: Target) -> None:
    """Add the rows. If they are keyed, leave out those whose key is there."""
    select = rows.select
    if rows.key:
        select += f" WHERE NOT EXISTS (SELECT 1 FROM {target.sql} WHERE {rows.matches(target.sql)})"
    target.db.insert(target.table, rows.columns, select)


def replace(rows: StagedRows, target: Target) -> None:
    target.db.replace_rows(target.table, rows.columns, rows.select)


def merge(rows: StagedRows, target: Target) -> None:
    """Update the rows whose key is there, unless they are newer, and add the others."""
    if others := [column for column in rows.columns if column not in rows.key]:
        supersedes = rows.supersedes(target.sql, target.unsettled)
        target.db.update(target.table, others, rows.relation, supersedes)
    append(rows, target)


def delete_insert(rows: StagedRows, target: Target) -> None:
    """Replace a range of the incremental key: the interval, or else the range of the rows."""
    db, doomed = target.db, replaced_range(rows, target)
    if not rows.key:
        db.delete(target.table, doomed)
        return append(rows, target)
    # A row that is staged may have come into the range from outside it, so it is merged.
    is_staged = f"EXISTS (SELECT 1 FROM {rows.stage} {ROW} WHERE {rows.matches(target.sql)})"
    db.delete(target.table, f"({doomed}) AND NOT {is_staged}")
    return merge(rows, target)


def replaced_range(rows: StagedRows, target: Target) -> str:
    """The condition for the rows that `delete_insert` replaces."""
    db, key = target.db, rows.incremental_key
    assert key is not None
    interval = target.interval or Interval(None, None)
    [(low, high, nulls)] = db.execute(extent(db, rows.stage, key))
    name = db.quote(key.name)
    value = db.ordered(name, key)
    in_range = [db.within(Window(key, interval.start, interval.end))] if target.interval else []
    if interval.start is None:
        in_range.append(f"{value} >= {db.literal(low)}")
    if interval.end is None:
        in_range.append(f"{value} <= {db.literal(high)}")
    outside = f"SELECT 1 FROM {rows.stage} WHERE NOT ({' AND '.join(in_range)})"
    if target.interval and not rows.key and db.execute(db.first_row(outside)):
        raise ConfigError(
            f"A row's {key.name!r} was moved out of the interval, so every run would add it"
            " again. Leave that column as it is, or pass primary_key."
        )
    return " AND ".join(in_range) + (f" OR {name} IS NULL" if nulls else "")


STRATEGIES: dict[str, Strategy] = {
    "append": append,
    "replace": replace,
    "merge": merge,
    "delete+insert": delete_insert,
}


def refuse_cascade(target: Target, *, deletes_all: bool) -> None:
    for child in target.db.cascades(target.table):
        if not (deletes_all and child == target.table):
            raise ConfigError(
                f"Deleting from {target.table} would also change {child}, which inherits from it"
                " or has ON DELETE CASCADE or SET. Use merge, which deletes nothing."
            )


def extent(db: Database, relation: str, key: Column) -> str:
    """The query for the lowest key, the highest, and the number of nulls."""
    name = db.quote(key.name)
    low, high = (db.spelt(f"{end}({db.ordered(name, key)})", key) for end in ("MIN", "MAX"))
    return f"SELECT {low}, {high}, COUNT(*) - COUNT({name}) FROM {relation}"
