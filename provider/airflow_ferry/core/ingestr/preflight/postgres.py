"""The values and the rows of PostgreSQL that ingestr changes or misses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import time

from pyarrow import types as is_

from airflow_ferry.core.connectors.postgres.catalogue import has_row_security, oid_of
from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.ingestr.preflight.arrays import check_arrays
from airflow_ferry.core.ingestr.preflight.scan import NAME_THE_DECIMAL, Hazard, Scan
from airflow_ferry.core.ingestr.request import Request
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column

_DEFAULT_SCALE = 9
# Of geometric types, ranges and bit strings, ingestr writes its driver's inner form.
_GARBLED_CATEGORIES, _GARBLED_TYPES = ("G", "R", "V"), ("tid", '"char"')

_PUBLISHED = "SELECT tablename, schemaname FROM pg_publication_tables WHERE pubname = {}"
# What ingestr puts in its own publication: the logged tables that have a replica identity.
_ELIGIBLE = """
    SELECT relname, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND relpersistence = 'p'
        AND nspname NOT IN ('pg_catalog', 'information_schema', '_bruin_staging')
        AND (relreplident IN ('f', 'i') OR relreplident = 'd'
             AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary))"""
_HAS_LONG_NUMBER = """EXISTS (
    SELECT FROM jsonb_path_query({}::jsonb, 'strict $.**') part WHERE CASE jsonb_typeof(part)
        WHEN 'number' THEN part::text::numeric <> part::text::float8::text::numeric END)"""


class PostgresScan(Scan):
    utc_suffix = "+00"
    cdc_operator = "CdcOperator"

    def run(self) -> None:
        db, table = self.db, self.source.table
        if table and self.request.cdc and has_row_security(db, table):
            raise ConfigError(
                f"The row-level security of {table} may hide rows from the snapshot, though not "
                "from the log. Read as a role that sees every row, such as one with BYPASSRLS."
            )
        types = _types(self)
        arrays = {c.name: types[c.native][1] for c in self.columns if types[c.native][0] == "A"}
        others = [column for column in self.columns if column.name not in arrays]
        _check_whole_days(self)
        db.execute("BEGIN READ ONLY")
        if table:
            _check_inheritance(self, table)
        check_arrays(self, arrays)
        self.check(hazard for c in others for hazard in _hazards(self, c, types[c.native][0]))
        # Other connections read next, and would queue behind a writer who waits for this one.
        db.execute("ROLLBACK")
        self.check_casts(others)

    @classmethod
    def as_ingestr_finds(cls, table: str) -> str:
        """It looks in `public`, whatever the search path is."""
        return table if "." in table else f"public.{table}"

    @classmethod
    def captured_tables(cls, db: Database, params: Mapping[str, str]) -> list[TableName]:
        publication = params.get("publication")
        select = _PUBLISHED.format(db.dialect.literal(publication)) if publication else _ELIGIBLE
        return [TableName(*row) for row in db.execute(f"{select} ORDER BY 2, 1")]

    @classmethod
    def check_destination(cls, db: Database, table: TableName, request: Request) -> None:
        if children := ", ".join(_heirs(db, table)):
            raise ConfigError(
                f"ingestr would delete or overlook the rows of {children}, which inherit from ",
                (f"{table}. Pass a ", Option("destination_table"), " that nothing inherits from."),
            )
        if has_row_security(db, table):
            # Both truncate the table, which no policy holds back.
            if request.replaces or request.cdc:
                raise ConfigError(
                    f"ingestr would also delete the rows of {table} that row-level security hides "
                    "from this role. Use DataMoverOperator, or load as a role with BYPASSRLS."
                )
            db.check_writable(table, edits=True)
        if request.strategy == "delete+insert":
            super().check_destination(db, table, request)


def _heirs(db: Database, table: TableName) -> list[str]:
    """The tables that inherit from this one, other than its partitions."""
    rows = db.execute(f"""
        SELECT inhrelid::regclass::text FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid
        WHERE inhparent = {oid_of(db, table)} AND NOT relispartition ORDER BY 1""")
    return [name for (name,) in rows]


def _types(scan: Scan) -> dict[str | None, tuple[str, str]]:
    """Each type's category, which a domain shares with its base, and its name without sizes."""
    natives = ", ".join(scan.db.dialect.literal(str(column.native)) for column in scan.columns)
    rows = scan.db.execute(f"""
        SELECT native, typcategory, format_type(t.oid, NULL)
        FROM unnest(ARRAY[{natives}]::text[]) native
        LEFT JOIN pg_type t ON t.oid = to_regtype(native)""")
    return {native: (category, name) for native, category, name in rows}


def _hazards(scan: Scan, column: Column, category: str) -> Iterator[Hazard]:
    name, type_, cdc = scan.db.dialect.quote(column.name), column.type, scan.request.cdc
    if is_.is_date(type_) or is_.is_timestamp(type_):
        if not cdc:  # A capture fails on it.
            yield Hazard(column, "write NULL for infinity", f"NOT isfinite({name})")
    elif is_.is_time(type_) and cdc:
        yield Hazard(column, "write NULL for 24:00", f"{name} = '24:00'")
    elif is_.is_decimal(type_) or column.unbounded:
        special = f"{name}::text IN ('NaN', 'Infinity', '-Infinity')"
        yield Hazard(column, "write NULL for NaN or infinity", special)
        # ingestr knows a table's declared scale, but not that of a query's column.
        if column.unbounded or (scan.request.sql and type_.scale > _DEFAULT_SCALE):
            harm = f"round numbers to {_DEFAULT_SCALE} places"
            if cdc:
                yield Hazard(column, harm, None, "; or declare its scale, as in numeric(20,4)")
            else:
                finer = f"{name} <> round({name}, {_DEFAULT_SCALE})"
                yield Hazard(column, harm, finer, NAME_THE_DECIMAL)
    elif column.is_json:
        if column.meaning == "json":
            yield from scan.json_hazard(column, f"{name}::text <> {name}::jsonb::text")
        if cdc:
            scalar = f"jsonb_typeof({name}::jsonb) IN ('null', 'string')"
            yield Hazard(column, "change JSON that is only null or a string", scalar)
            yield Hazard(column, "round JSON's long numbers", _HAS_LONG_NUMBER.format(name))
    elif category in _GARBLED_CATEGORIES or column.native in _GARBLED_TYPES:
        present = None if cdc else f"{name} IS NOT NULL"
        yield Hazard(column, f"garble the type {column.native}", present)


def _check_whole_days(scan: Scan) -> None:
    """ingestr cuts both bounds to their dates, so adjacent intervals would share a day."""
    for _, bound in scan.bounds:
        if scan.key and is_.is_date(scan.key.type) and bound.time() != time():
            raise ConfigError(
                f"{scan.key.name!r} is a date, so the interval must be whole days in UTC, and "
                f"{bound} is not midnight. "
                'Pass dates, such as "{{ data_interval_start | ds }}".'
            )


def _check_inheritance(scan: Scan, table: TableName) -> None:
    db, request, relation = scan.db, scan.request, scan.source.relation
    if not (children := ", ".join(_heirs(db, table))):
        return
    if request.cdc:
        raise ConfigError(
            f"ingestr's snapshot of {table} would hold the rows of {children}, which inherit from "
            "it, and never get their changes. Use CdcOperator, or capture only the children."
        )
    names = list(scan.source.describe().primary_key)
    key = ", ".join(map(db.dialect.quote, names))
    repeated = f"SELECT FROM {relation} WHERE {scan.within} GROUP BY {key} HAVING count(*) > 1"
    if key and not request.primary_key and db.execute(f"{repeated} LIMIT 1"):
        raise ConfigError(
            f"The key of {table} repeats in {children}, which inherit from it, and ingestr would ",
            (
                "keep one row for each key. Pass ",
                Option("sql"),
                f"='SELECT * FROM ONLY {relation}'",
            ),
            (" and ", Option("primary_key"), f"={names}, and load the children by themselves."),
        )
