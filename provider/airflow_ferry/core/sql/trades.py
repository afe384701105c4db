"""Lets a mirror's rows trade unique values, which no UPDATE can do while a constraint looks on."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_ferry.core.sql.dialect import ROW
from airflow_ferry.core.sql.edits import Edits
from airflow_ferry.core.sql.staged import StagedRows
from airflow_ferry.core.tables.design import Furnishing
from airflow_ferry.core.tables.plan import TablePlan
from airflow_ferry.core.tables.strategies import Mirror, Strategy


def make_room(
    copy: Furnishing | None, strategy: Strategy, rows: StagedRows, edits: Edits, plan: TablePlan
) -> None:
    """Delete each row whose unique value another now has, for the mirror to insert it again.

    The source has the same constraint, so such a row has changed or gone there.
    """
    if not (copy and isinstance(strategy, Mirror)) or strategy.marks or plan.is_new:
        return
    loaded = {*(column.name for column in rows.columns), *strategy.nulled}
    if plan.former_key or plan.retyped or not loaded >= set(plan.altered.names):
        return  # Its rows cannot be found yet, or have values that would not come back.
    for part in (part for part in copy.parts if part.is_unique and part.is_plain):
        if part.columns and not set(part.columns) >= set(strategy.key):
            edits.deleted += edits.end(_in_the_way(part.columns, strategy.key, rows, edits))


def _in_the_way(unique: Sequence[str], key: Sequence[str], rows: StagedRows, edits: Edits) -> str:
    quote, names = edits.dialect.quote, edits.dialect.name_list

    def same(columns: Sequence[str], table: str) -> str:
        return " AND ".join(f"{table}.{name} = {ROW}.{name}" for name in map(quote, columns))

    holders = f"""
        SELECT DISTINCT {names(rows.key, "ferry_holder")} FROM {rows.relation}
        JOIN {edits.sql} ferry_taker ON {same(key, "ferry_taker")}
        JOIN {edits.sql} ferry_holder ON {same(unique, "ferry_holder")}
        WHERE NOT ({same(key, "ferry_holder")})"""
    # Only through a copy may MySQL read the table that it deletes from.
    return f"({names(rows.key, edits.sql)}) IN (SELECT * FROM ({holders}) ferry_holders)"
