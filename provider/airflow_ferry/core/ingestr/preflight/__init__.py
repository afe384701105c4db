"""Looks at both ends before a run, and refuses what ingestr would get wrong without a word."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, NamedTuple, cast

from airflow_ferry.core.ingestr.load import ALL_TABLES, Load
from airflow_ferry.core.ingestr.uris import MYSQL, POSTGRES, system
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.registry import connector_for
from airflow_ferry.core.uri import parse, with_params
from airflow_ferry.core.uri_syntax import FILE_SCHEMES

if TYPE_CHECKING:
    from airflow_ferry.core.sql.database import Database

# libpq's options that ingestr honours too. The URI's others are ingestr's own.
_POSTGRES_OPTIONS = (
    *("host", "port", "dbname", "user", "password", "passfile", "service", "options"),
    *("connect_timeout", "target_session_attrs", "channel_binding", "krbsrvname"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslsni", "sslnegotiation"),
)
# ingestr's driver takes these as parameters of the URI, and they decide which rows it reads.
_POSTGRES_SETTINGS = ("search_path", "role")


class End(NamedTuple):
    uri: str
    conn_id: str | None


class Preflight:
    """Its checks are imported as they are needed, since they need Arrow and the drivers."""

    def __init__(self, source: End, destination: End, load: Load, stop: StopSignal) -> None:
        self._source, self._destination, self._load, self._stop = source, destination, load, stop
        self._db: Database | None = None

    def check(self) -> bool:
        """Return whether Ferry read the source's columns; it cannot for most systems."""
        kind, tables = system(self._source.uri), []
        if kind in FILE_SCHEMES:
            from airflow_ferry.core.ingestr.preflight.files import check_file

            check_file(self._source.uri, self._load)
        elif kind in (*POSTGRES, *MYSQL, "sqlite"):
            tables = self._check_database()
        self._check_destination(tables)
        return kind in (*FILE_SCHEMES, *POSTGRES, *MYSQL, "sqlite")

    def interrupt(self) -> None:
        if self._db:
            self._db.interrupt()

    def _check_database(self) -> list[TableName]:
        """Return the tables that `*` stands for."""
        load = self._load
        with self._open(self._source) as db:
            db.settings.is_source, db.settings.visible_rows_only = True, load.visible_rows_only
            if load.table != ALL_TABLES:
                self._check_source(db, load.table and _as_ingestr_finds(db, load.table))
                return []
            with db.reporting("list the tables"):
                tables = self._all_tables(db)
            for table in tables:
                self._check_source(db, str(table))
            return tables

    def _all_tables(self, db: Database) -> list[TableName]:
        if db.system == "postgres":
            from airflow_ferry.core.ingestr.preflight.postgres import captured_tables

            return captured_tables(db, parse(self._source.uri).params.get("publication"))
        return [TableName(name) for name in db.tables(None)]

    def _check_source(self, db: Database, table: str | None) -> None:
        from airflow_ferry.core.ingestr.preflight.scan import Scan

        if db.system == "postgres":
            from airflow_ferry.core.ingestr.preflight.postgres import check_postgres as check
        elif db.system == "mysql":
            from airflow_ferry.core.ingestr.preflight.mysql import check_mysql as check
        else:
            from airflow_ferry.core.ingestr.preflight.sqlite import check_sqlite as check
        source = db.source(table, self._load.query)
        with source.reporting():
            check(Scan(source, self._load, is_one_of_many=self._load.table == ALL_TABLES))

    def _check_destination(self, captured: list[TableName]) -> None:
        from airflow_ferry.core.ingestr.preflight import destination

        load, kind = self._load, system(self._destination.uri)
        if kind in POSTGRES and not load.appends:
            check = destination.check_postgres_destination
        elif kind in MYSQL and (load.replaces or load.cdc or load.strategy == "delete+insert"):
            check = destination.check_mysql_destination
        else:
            return
        names = [load.destination_table or str(load.table)]
        if load.table == ALL_TABLES:
            schema = parse(self._source.uri).params.get("dest_schema")
            names = [str(TableName(table.name, schema or table.schema)) for table in captured]
        with self._open(self._destination) as db:
            for name in names:
                with db.reporting(f"look at {name!r}"):
                    check(db, db.resolve(TableName.parse(_as_ingestr_finds(db, name))), load)

    @contextmanager
    def _open(self, end: End) -> Iterator[Database]:
        self._db = db = cast("Database", connector_for(_for_the_mover(end.uri)))
        db.stop, db.settings.conn_id = self._stop, end.conn_id
        with closing(db):
            yield db


def _as_ingestr_finds(db: Database, table: str) -> str:
    """It looks in `public`, whatever the search path is."""
    return f"public.{table}" if db.system == "postgres" and "." not in table else table


def _for_the_mover(uri: str) -> str:
    """Keep only the options that the mover's driver shares with ingestr's."""
    kind, params = system(uri), parse(uri).params
    kept = _POSTGRES_OPTIONS if kind in POSTGRES else ("tls",) if kind in MYSQL else ()
    changes: dict[str, str | None] = dict.fromkeys(params.keys() - set(kept))
    if kind in POSTGRES:
        given = {k: re.sub(r"[\s\\]", r"\\\g<0>", v) for k, v in params.items()}
        settings = [f" -c {name}={given[name]}" for name in _POSTGRES_SETTINGS if name in given]
        changes["options"] = (params.get("options", "") + "".join(settings)).strip() or None
    return f"{kind}://{with_params(uri, changes).partition('://')[2]}"
