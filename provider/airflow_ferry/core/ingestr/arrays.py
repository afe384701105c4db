"""Refuses PostgreSQL array columns, for which ingestr writes NULL and reports success."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode

from airflow_ferry.core.errors import ConfigError, FerryError, suggest
from airflow_ferry.core.ingestr import intervals
from airflow_ferry.core.ingestr.load import ALL_TABLES, Load
from airflow_ferry.core.secrets import scrub, secrets_in
from airflow_ferry.core.uri import parse

if TYPE_CHECKING:
    from psycopg import Connection

# ingestr's own cast garbles or nulls the elements of other arrays, such as uuid[] and numeric[].
_CASTABLE = {"smallint[]", "integer[]", "bigint[]", "boolean[]", "text[]", "character varying[]"}
_CASTS = {"json", "text", "string"}

_COLUMNS = """
    SELECT n.nspname, c.relname, a.attname, format_type(t.oid, NULL), t.typcategory = 'A'
    FROM pg_attribute a
    JOIN pg_class c ON c.oid = a.attrelid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_type t ON t.oid = a.atttypid
    WHERE a.attnum > 0 AND NOT a.attisdropped AND {}
    ORDER BY 1, 2, a.attnum
"""
_ONE_TABLE = "n.nspname = %s AND c.relname = %s"
_PUBLISHED = """(n.nspname, c.relname) IN
    (SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = %s)"""
# What ingestr puts in its own publication: the logged tables that have a replica identity.
_ELIGIBLE = """c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
    AND n.nspname NOT IN ('pg_catalog', 'information_schema', '_bruin_staging')
    AND (c.relreplident IN ('f', 'i') OR c.relreplident = 'd'
         AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary))"""
_RESULT_COLUMNS = """
    SELECT '', '', name, format_type(t.oid, NULL), t.typcategory = 'A'
    FROM unnest(%s::text[], %s::oid[]) AS result (name, type) JOIN pg_type t ON t.oid = result.type
"""


class _Column(NamedTuple):
    schema: str
    table: str
    name: str
    type: str
    is_array: bool

    def __str__(self) -> str:
        return f"{'.'.join(filter(None, self[:3]))} ({self.type})"


def check_columns(uri: str, load: Load) -> None:
    """Read the source's catalogue, and refuse what ingestr would silently get wrong."""
    try:
        import psycopg
    except ImportError:
        raise ConfigError(
            "Ferry checks a PostgreSQL source for columns that ingestr would load as NULL, and "
            "needs a driver for that: pip install 'airflow-provider-ferry[postgres]'"
        ) from None
    params = parse(uri).params
    # The other parameters are ingestr's own.
    keywords = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    query = {"connect_timeout": "30"} | {k: v for k, v in params.items() if k in keywords}
    address = uri.partition("://")[2].partition("?")[0]
    try:
        with psycopg.connect(f"postgresql://{address}?{urlencode(query, quote_via=quote)}") as db:
            db.read_only = True
            db.execute("SET LOCAL lock_timeout = '5min'")
            if "search_path" in params:
                db.execute("SELECT set_config('search_path', %s, true)", [params["search_path"]])
            columns = _columns(db, load, params.get("publication"))
            _check_names(columns, load)
            excluded = {name.lower() for name in load.exclude_columns}  # as ingestr matches them
            arrays = [c for c in columns if c.is_array and c.name.lower() not in excluded]
            _refuse([column for column in arrays if not _is_cast(db, column, load)], load)
    except psycopg.Error as error:
        cause = scrub(" ".join(str(error).split()), secrets_in(uri))
        raise FerryError(f"Could not read the source's columns: {cause}") from None


def _columns(db: Connection[Any], load: Load, publication: str | None) -> list[_Column]:
    if load.sql:
        rows = db.execute(
            _RESULT_COLUMNS, _describe(db, intervals.fill_query(load.sql, load.interval))
        )
    elif load.table != ALL_TABLES:
        schema, dot, table = (load.table or "").partition(".")
        rows = db.execute(
            _COLUMNS.format(_ONE_TABLE), [schema, table] if dot else ["public", schema]
        )
    elif publication:
        rows = db.execute(_COLUMNS.format(_PUBLISHED), [publication])
    else:
        rows = db.execute(_COLUMNS.format(_ELIGIBLE))
    return [_Column(*row) for row in rows]


def _describe(db: Connection[Any], sql: str) -> tuple[list[str], list[int]]:
    """Return the names and types of a query's columns without running it."""
    from psycopg import errors, pq

    encoding = db.info.encoding
    prepared = db.pgconn.prepare(b"", sql.encode(encoding))
    if prepared.status != pq.ExecStatus.COMMAND_OK:
        raise errors.error_from_result(prepared, encoding)
    result = db.pgconn.describe_prepared(b"")
    fields = range(result.nfields)
    names = [(result.fname(i) or b"").decode(encoding) for i in fields]
    return names, [result.ftype(i) for i in fields]


def _check_names(columns: list[_Column], load: Load) -> None:
    # ingestr ignores an unknown name, and so would copy a column that was meant to stay behind.
    names = {column.name.lower(): column.name for column in columns}
    for name in load.exclude_columns:
        if names and name.lower() not in names:
            raise ConfigError(
                f"exclude_columns names {name!r}, which the source does not have."
                + suggest(name, names.values())
            )


def _is_cast(db: Connection[Any], column: _Column, load: Load) -> bool:
    from psycopg.sql import SQL, Identifier

    cast = load.column_types.get(column.name, "").lower()
    if load.sql or cast not in _CASTS or column.type not in _CASTABLE:
        return False
    # The cast would turn {{1,2},{3,4}} into [1,2,3,4].
    nested = SQL("SELECT FROM {} WHERE array_ndims({}) > 1 LIMIT 1").format(
        Identifier(column.schema, column.table), Identifier(column.name)
    )
    return db.execute(nested).fetchone() is None


def _refuse(arrays: list[_Column], load: Load) -> None:
    if not arrays:
        return
    name = arrays[0].name
    remedies = [f"Use {'CdcOperator' if load.cdc else 'DataMoverOperator'}, which keeps arrays"]
    if load.table == ALL_TABLES:
        remedies.append(
            'name a publication without these tables in cdc_options={"publication": ...}'
        )
    else:
        remedies.append(f"pass exclude_columns={[column.name for column in arrays]}")
        if not load.cdc:
            quoted = name.replace('"', '""')
            remedies.append(f'select to_jsonb("{quoted}") AS "{quoted}" in sql')
        if not load.sql and all(
            c.type in _CASTABLE and c.name not in load.column_types for c in arrays
        ):
            remedies.append(f"pass column_types={dict.fromkeys((c.name for c in arrays), 'json')}")
    raise ConfigError(
        f"ingestr would write NULL or other values for the array columns "
        f"{', '.join(map(str, arrays))}, and report success. {'; or '.join(remedies)}."
    )
