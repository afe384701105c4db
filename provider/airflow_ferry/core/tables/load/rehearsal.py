"""What a dry run says of a load."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_ferry.core.tables.load.columns import ColumnMatch
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.plan import TablePlan
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.store import Change


def reading(pipeline: Pipeline) -> Iterator[str]:
    source, bounds, options = pipeline.source, pipeline.bounds, pipeline.options
    is_table = isinstance(source, TableSource)
    name = source.name if isinstance(source, TableSource) else "the source"
    if bounds:
        ends = (("at least", bounds.start), ("below", bounds.end))
        within = " and ".join(f"{word} {bound}" for word, bound in ends if bound is not None)
        yield f"Would read the rows of {name} whose {options.incremental_key} is {within}."
    elif isinstance(source, TableSource) and (count := source.estimate()) is not None:
        yield f"Would read all rows of {name}, about {count:,}."
    else:
        yield f"Would read all rows of {name}."
    if columns := (pipeline.selected if is_table else pipeline.schema).names:
        yield f"Would take the columns {', '.join(columns)}."
    for column, mask in pipeline.masks.by_column.items():
        yield f"Would mask {column} with {mask.method}."
    if options.preoperator:
        yield "Would first run the preoperator, whose effect is not shown here."


def making(match: ColumnMatch) -> Iterator[str]:
    return (f"Schema change: {each}" for each in match.types.make(match.columns, dry_run=True))


def altering(table: TableName, plan: TablePlan) -> Iterator[str]:
    if plan.is_new:
        columns = ", ".join(map(_definition, plan.schema.columns))
        key = ", ".join(plan.schema.primary_key)
        yield f"Would create {table} ({columns})" + (f", with the key ({key})." if key else ".")
    elif plan.existing and plan.existing.columns:
        yield from (f"Schema change: {each}" for each in plan.sentences(table))
        if not plan.alters:
            yield f"{table} needs no schema change."


def writing(change: Change[object], strategy: str, widenable: set[str]) -> Iterator[str]:
    assert change.plan is not None
    table = change.table
    yield from altering(table, change.plan)
    if widenable:
        yield f"Would widen {', '.join(sorted(widenable))} if a value needs that."
    for name in change.cleared:
        yield f"Would set {name} to null in every row."
    key = ", ".join(change.steps[-1].strategy.key)
    matching = f", matching rows by ({key})" if key else ""
    yield f"Would load {table} with the strategy {strategy}{matching}."


def _definition(column: Column) -> str:
    return f"{column.name} {column.native or column.type}"
