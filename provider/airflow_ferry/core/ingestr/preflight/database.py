"""What the checks of all SQL sources share, and those of MySQL and SQLite."""

from __future__ import annotations

from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.ingestr.load import Load
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.sql.source import SqlSource


def copied_columns(source: SqlSource, load: Load) -> list[Column]:
    schema = source.describe()
    load.check_columns(schema.names)
    return [column for column in schema.columns if load.copies(column.name)]


def has_row(source: SqlSource, condition: str) -> bool:
    return bool(source.db.execute(f"SELECT 1 FROM {source.relation} WHERE {condition} LIMIT 1"))


def refuse_numbers(source: SqlSource, columns: list[Column], harm: str, text_type: str) -> None:
    if columns:
        names = [column.name for column in columns]
        quoted = source.db.quote(names[0])
        raise ConfigError(
            f"ingestr would {harm} in {', '.join(map(repr, names))}, and report success. Use "
            f"DataMoverOperator; or select CAST({quoted} AS {text_type}) AS {quoted} in sql, and "
            'name its type in column_types, such as "decimal(38,18)".'
        )


def check_mysql(source: SqlSource, load: Load) -> None:
    columns = copied_columns(source, load)
    if load.sql:
        decimals = [c for c in columns if is_.is_decimal(c.type) and c.type.scale]
        refuse_numbers(source, decimals, "round a query's decimals to whole numbers", "CHAR")


def check_sqlite(source: SqlSource, load: Load) -> None:
    """SQLite stores any value in any column, and ingestr forces each into the declared type."""
    changed = []
    for column in copied_columns(source, load):
        name, declared = source.db.quote(column.name), (column.native or "").upper()
        misfit = f"typeof({name}) IN ('text', 'blob')"
        if declared.partition("(")[0].strip() in ("DECIMAL", "NUMERIC") or "INT" in declared:
            places = column.type.scale if is_.is_decimal(column.type) else 0
            # Adding 0.1 and 0.2 leaves a trace beyond the 15 digits that SQLite itself shows.
            is_finer = f"{name} || '' <> round({name}, {places}) || ''"
            misfit += f" OR typeof({name}) = 'real' AND {is_finer}"
        elif not (declared and is_.is_floating(column.type)):
            continue
        if has_row(source, misfit):
            changed.append(column)
    refuse_numbers(source, changed, "change values that do not fit the declared type", "TEXT")
