"""Looks at the source before a run, and refuses what ingestr would get wrong without a word."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, cast

from airflow_ferry.core.connectors import connector_for
from airflow_ferry.core.ingestr.load import Load
from airflow_ferry.core.ingestr.preflight.files import check_file
from airflow_ferry.core.ingestr.uris import MYSQL, POSTGRES, system
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.uri import parse, with_params
from airflow_ferry.core.uri_syntax import FILE_SCHEMES

if TYPE_CHECKING:
    from airflow_ferry.core.tables.sql.source import SqlSource

# libpq's options that ingestr honours too. The URI's others are ingestr's own.
_POSTGRES_OPTIONS = (
    *("host", "port", "dbname", "user", "password", "passfile", "service", "options"),
    *("connect_timeout", "target_session_attrs", "channel_binding", "krbsrvname"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslsni", "sslnegotiation"),
)


class Preflight:
    def __init__(self, uri: str, load: Load, stop: StopSignal) -> None:
        self._uri, self._load, self._stop = uri, load, stop
        self._source: SqlSource | None = None

    def check(self) -> bool:
        """Return whether Ferry read the source's columns; it cannot for most systems."""
        from airflow_ferry.core.ingestr.preflight.database import check_mysql, check_sqlite
        from airflow_ferry.core.ingestr.preflight.postgres import check_postgres

        load, kind = self._load, system(self._uri)
        if kind in FILE_SCHEMES:
            check_file(self._uri, load)
        elif kind in POSTGRES:
            # ingestr looks in `public`, whatever the search path is.
            table = load.table and (load.table if "." in load.table else f"public.{load.table}")
            with self._open(table, _POSTGRES_OPTIONS) as source:
                check_postgres(source, load, parse(self._uri).params)
        elif kind == "sqlite":
            with self._open(load.table) as source:
                check_sqlite(source, load)
        # MySQL's driver needs a compiler, so a plain table load does without it.
        elif kind in MYSQL and (load.sql or load.exclude_columns or load.column_types):
            with self._open(load.table, ["tls"]) as source:
                check_mysql(source, load)
        else:
            return False
        return True

    def interrupt(self) -> None:
        if self._source:
            self._source.interrupt()

    @contextmanager
    def _open(self, table: str | None, options: Iterable[str] = ()) -> Iterator[SqlSource]:
        """Reach the source with the mover's driver, which gets only these of the URI's options."""
        others = parse(self._uri).params.keys() - set(options)
        address = with_params(self._uri, dict.fromkeys(others)).partition("://")[2]
        connector = connector_for(f"{system(self._uri)}://{address}")
        connector.stop = self._stop
        self._source = source = cast("SqlSource", connector.source(table, self._load.query))
        with closing(source), source.reporting():
            yield source
