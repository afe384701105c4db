"""ingestr writes NULL for PostgreSQL's arrays, and rounds numerics whose scale it does not know."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, time
from typing import NamedTuple

from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.ingestr.load import ALL_TABLES, Load
from airflow_ferry.core.ingestr.preflight.database import copied_columns, has_row, refuse_numbers
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.sql.source import SqlSource

# ingestr's own cast garbles or nulls the elements of other arrays, such as uuid[] and numeric[].
_CASTABLE = {"smallint[]", "integer[]", "bigint[]", "boolean[]", "text[]", "character varying[]"}
_CASTS = {"json", "text", "string"}
_DEFAULT_SCALE = 9

_ARRAYS = """
    SELECT concat_ws('.', n.nspname, c.relname, a.attname), format_type(t.oid, NULL)
    FROM pg_attribute a
    JOIN pg_class c ON c.oid = a.attrelid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_type t ON t.oid = a.atttypid
    WHERE a.attnum > 0 AND NOT a.attisdropped AND t.typcategory = 'A' AND {}
    ORDER BY 1
"""
_PUBLISHED = """(n.nspname, c.relname) IN
    (SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = {})"""
# What ingestr puts in its own publication: the logged tables that have a replica identity.
_ELIGIBLE = """c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
    AND n.nspname NOT IN ('pg_catalog', 'information_schema', '_bruin_staging')
    AND (c.relreplident IN ('f', 'i') OR c.relreplident = 'd'
         AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary))"""


class _Array(NamedTuple):
    name: str
    type: str


def check_postgres(source: SqlSource, load: Load, params: Mapping[str, str]) -> None:
    db = source.db
    db.execute("SET default_transaction_read_only = on; SET lock_timeout = '5min'")
    if path := params.get("search_path"):
        db.execute(f"SELECT set_config('search_path', {db.literal(path)}, false)")
    if load.table == ALL_TABLES:
        publication = params.get("publication")
        tables = _PUBLISHED.format(db.literal(publication)) if publication else _ELIGIBLE
        _refuse_arrays([_Array(*row) for row in db.execute(_ARRAYS.format(tables))], load)
        return
    columns = copied_columns(source, load)
    _refuse_arrays([a for a in _arrays(source, columns) if not _is_cast(source, a, load)], load)
    # No scan can vouch for the changes that a log will bring.
    if not load.cdc:
        within = _within_interval(source, load)
        rounded = [column for column in columns if _is_rounded(source, column, within)]
        refuse_numbers(source, rounded, f"round numbers to {_DEFAULT_SCALE} places", "text")


def _within_interval(source: SqlSource, load: Load) -> str:
    if load.sql or not (load.interval and load.incremental_key):
        return "true"
    key = source.key_column(load.incremental_key)
    conditions = []
    for operator, bound in (">=", load.interval.start), ("<", load.interval.end):
        assert isinstance(bound, datetime | None)
        if bound is None:
            continue
        # ingestr cuts both bounds to their dates, so adjacent intervals would share a day.
        if is_.is_date(key.type) and bound.time() != time():
            raise ConfigError(
                f"{key.name!r} is a date, so the interval must be whole days in UTC, and {bound} "
                'is not midnight. Pass dates, such as "{{ data_interval_start | ds }}".'
            )
        conditions.append(f"{source.db.quote(key.name)} {operator} '{bound}'")
    return " AND ".join(conditions)


def _is_rounded(source: SqlSource, column: Column, within: str) -> bool:
    if (column.native or "").partition("(")[0] != "numeric":
        return False
    # ingestr knows a table's declared scale, but not that of a query's column.
    if is_.is_decimal(column.type) and (source.table or column.type.scale <= _DEFAULT_SCALE):
        return False
    name = source.db.quote(column.name)
    return has_row(source, f"{within} AND {name} <> round({name}, {_DEFAULT_SCALE})")


def _arrays(source: SqlSource, columns: list[Column]) -> list[_Array]:
    """The catalogue's category also finds a domain over an array, whose name has no brackets."""
    db = source.db
    natives = ", ".join(db.literal(str(column.native)) for column in columns)
    types = dict(
        db.execute(f"""
            SELECT native, format_type(t.oid, NULL) FROM unnest(ARRAY[{natives}]::text[]) native
            JOIN pg_type t ON t.oid = to_regtype(native) AND t.typcategory = 'A'""")
    )
    return [_Array(c.name, types[c.native]) for c in columns if c.native in types]


def _is_cast(source: SqlSource, array: _Array, load: Load) -> bool:
    if load.sql or load.type_of(array.name) not in _CASTS or array.type not in _CASTABLE:
        return False
    # The cast would turn {{1,2},{3,4}} into [1,2,3,4].
    return not has_row(source, f"array_ndims({source.db.quote(array.name)}) > 1")


def _refuse_arrays(arrays: list[_Array], load: Load) -> None:
    if not arrays:
        return
    names = [array.name for array in arrays]
    remedies = [f"Use {'CdcOperator' if load.cdc else 'DataMoverOperator'}, which keeps arrays"]
    if load.table == ALL_TABLES:
        remedies.append(
            'name a publication without these tables in cdc_options={"publication": ...}'
        )
    else:
        remedies.append(f"pass exclude_columns={[*load.exclude_columns, *names]}")
        if not load.cdc:
            quoted = names[0].replace('"', '""')
            remedies.append(f'select to_jsonb("{quoted}") AS "{quoted}" in sql')
        if not load.sql and all(a.type in _CASTABLE and not load.type_of(a.name) for a in arrays):
            remedies.append(f"pass column_types={dict.fromkeys(names, 'json')}")
    raise ConfigError(
        "ingestr would write NULL or other values for the array columns "
        f"{', '.join(f'{a.name} ({a.type})' for a in arrays)}, and report success. "
        f"{'; or '.join(remedies)}."
    )
