"""The strategies as SQL. Each applies a stage to a table, inside the transaction."""

from __future__ import annotations

from airflow_ferry.core.interval import Interval
from airflow_ferry.core.sql.staged import StagedRows
from airflow_ferry.core.sql.table import SqlTable
from airflow_ferry.core.sql.unchanged import fetch_unchanged
from airflow_ferry.core.tables.refusals import outside_the_interval
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.store import TablePlan
from airflow_ferry.core.tables.strategies import (
    Append,
    ApplyChanges,
    DeleteInsert,
    MarkDeleted,
    Merge,
    Mirror,
    Operation,
    Replace,
    Strategy,
)
from airflow_ferry.core.tables.window import Window


def apply(strategy: Strategy, rows: StagedRows, table: SqlTable, plan: TablePlan) -> None:
    if plan.existing is None or plan.rebuilds:
        table.writer.insert(table.name, rows.columns, rows.select)
        return
    nulled = [plan.existing.column(name) for name in strategy.nulled]
    match strategy:
        case Replace():
            table.writer.replace_rows(table.name, rows.columns, rows.select)
        case Append():
            _append(_checked(rows, table, nulled), table)
        case Merge():
            _merge(_checked(rows, table, nulled), table, strategy.unsettled)
        case DeleteInsert():
            _delete_insert(_checked(rows, table, nulled), table, strategy)
        case Mirror():
            table.writer.delete(table.name, table.db.dialect.negated(rows.includes(table.sql)))
            _merge(_checked(rows, table, nulled), table)
        case ApplyChanges():
            _apply_changes(rows, table, strategy, nulled)
        case _:
            raise NotImplementedError(strategy)


def apply_to_all(strategy: Strategy, table: SqlTable) -> None:
    """For a step without rows."""
    if not isinstance(strategy, MarkDeleted):
        table.writer.delete(table.name)
        return
    dialect = table.db.dialect
    values = strategy.values.items()
    sets = ", ".join(f"{dialect.quote(name)} = {dialect.literal(value)}" for name, value in values)
    flag = dialect.quote(strategy.flag)
    table.db.execute(f"UPDATE {table.sql} SET {sets} WHERE {flag} IS NULL OR {flag} = FALSE")


def replaced_range(rows: StagedRows, interval: Interval | None) -> str:
    """The condition for the rows that `DeleteInsert` replaces."""
    db, dialect, key = rows.db, rows.db.dialect, rows.incremental_key
    assert key is not None
    [(low, high, nulls)] = db.execute(dialect.extent(rows.stage.sql, key))
    name = dialect.quote(key.name)
    value = dialect.ordered(name, key)
    in_range = [dialect.within(Window(key, interval.start, interval.end))] if interval else []
    if interval is None or interval.start is None:
        in_range.append(f"{value} >= {dialect.literal(low)}")
    if interval is None or interval.end is None:
        in_range.append(f"{value} <= {dialect.literal(high)}")
    condition = " AND ".join(in_range)
    outside = f"SELECT 1 FROM {rows.stage.sql} WHERE NOT ({condition})"
    if interval and not rows.key and db.first(outside):
        raise outside_the_interval(key.name)
    return condition + (f" OR {name} IS NULL" if nulls else "")


def _checked(rows: StagedRows, table: SqlTable, nulled: list[Column]) -> StagedRows:
    rows.refuse_lookalikes(table.name)
    return rows.with_nulls(table.name, nulled) if nulled else rows


def _append(rows: StagedRows, table: SqlTable) -> None:
    select = rows.select
    if rows.key:
        select += f" WHERE NOT EXISTS (SELECT 1 FROM {table.sql} WHERE {rows.matches(table.sql)})"
    table.writer.insert(table.name, rows.columns, select)


def _merge(rows: StagedRows, table: SqlTable, unsettled: Interval | None = None) -> None:
    if others := [column for column in rows.columns if column not in rows.key]:
        if rows.is_unique and table.writer.upsert(table.name, rows.columns, rows.key, rows.select):
            return
        supersedes = rows.supersedes(table.sql, unsettled)
        table.writer.update(table.name, others, rows.relation, supersedes)
    _append(rows, table)


def _delete_insert(rows: StagedRows, table: SqlTable, strategy: DeleteInsert) -> None:
    doomed = replaced_range(rows, strategy.interval)
    if rows.key:
        table.writer.delete(table.name, f"({doomed}) AND NOT {rows.stage_has(table.sql)}")
        _merge(rows, table, strategy.unsettled)
    else:
        table.writer.delete(table.name, doomed)
        _append(rows, table)


def _apply_changes(
    rows: StagedRows, table: SqlTable, strategy: ApplyChanges, nulled: list[Column]
) -> None:
    if strategy.unchanged:  # First, while the rows that hold the values are as they were.
        fetch_unchanged(rows, table, strategy.unchanged)
    operation = table.db.dialect.quote(strategy.OPERATION)
    if Operation.DELETED in strategy.operations:
        deleted = rows.where(f"{operation} = {Operation.DELETED}")
        # A citext key that went from `a` to `A` and back deletes `A`, and then writes `a` again.
        if not strategy.has_source_key:
            deleted.refuse_lookalikes(table.name)
        if marks := [column for column in rows.columns if column.name in strategy.marks]:
            table.writer.update(table.name, marks, deleted.relation, deleted.matches(table.sql))
        else:
            table.writer.delete(table.name, deleted.includes(table.sql))
    if set(strategy.operations) - {Operation.DELETED}:
        _merge(_checked(rows.where(f"{operation} <> {Operation.DELETED}"), table, nulled), table)
