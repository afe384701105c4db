"""Looks at both ends before a run, and refuses what ingestr would get wrong without a word."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, cast

from airflow_ferry.core.ingestr.endpoint import Endpoint
from airflow_ferry.core.ingestr.request import ALL_TABLES, Request
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.uri import parse

if TYPE_CHECKING:
    from airflow_ferry.core.ingestr.preflight.scan import Scan
    from airflow_ferry.core.sql.connector import SqlConnector
    from airflow_ferry.core.sql.database import Database


class Preflight:
    """Its checks are imported as they are needed, since they need Arrow and the drivers."""

    def __init__(
        self, source: Endpoint, destination: Endpoint, request: Request, stop: StopSignal
    ) -> None:
        self._source, self._destination = source, destination
        self._request, self._stop = request, stop
        self._db: Database | None = None

    def check(self) -> bool:
        """Return whether Ferry read the source's columns; it cannot for most systems."""
        system, tables = self._source.system, []
        if system.is_file:
            from airflow_ferry.core.ingestr.preflight.files import check_file

            check_file(self._source.uri, self._request)
        if scan_class := system.scan_class():
            tables = self._check_database(scan_class)
        if self._destination.system.endangers_destination(self._request):
            self._check_destination(tables)
        return system.is_file or scan_class is not None

    def interrupt(self) -> None:
        if self._db:
            self._db.interrupt()

    def _check_database(self, scan_class: type[Scan]) -> list[TableName]:
        """Return the tables that `*` stands for."""
        request, connector = self._request, self._connector(self._source)
        connector.visible_rows_only = request.visible_rows_only
        with self._open(connector, is_source=True) as db:
            captured, names = [], [request.table and scan_class.as_ingestr_finds(request.table)]
            if request.table == ALL_TABLES:
                with db.reporting("list the tables"):
                    captured = scan_class.captured_tables(db, self._source_params)
                names = [str(table) for table in captured]
            for name in names:
                source = connector.source_class(db, name, request.query)
                with source.reporting():
                    scan_class(source, request).run()
            return captured

    def _check_destination(self, captured: list[TableName]) -> None:
        request, scan_class = self._request, self._destination.system.scan_class()
        assert scan_class, "only a system with checks asks for them"
        names = [request.destination_table or str(request.table)]
        if request.table == ALL_TABLES:
            schema = self._source_params.get("dest_schema")
            names = [str(TableName(table.name, schema or table.schema)) for table in captured]
        with self._open(self._connector(self._destination), is_source=False) as db:
            for name in names:
                with db.reporting(f"look at {name!r}"):
                    table = db.resolve(TableName.parse(scan_class.as_ingestr_finds(name)))
                    scan_class.check_destination(db, table, request)

    @property
    def _source_params(self) -> dict[str, str]:
        return dict(parse(self._source.ingestr_uri).params)

    def _connector(self, endpoint: Endpoint) -> SqlConnector:
        from airflow_ferry.core.tables.registry import connector_for

        connector = cast("SqlConnector", connector_for(endpoint.mover_uri))
        connector.stop, connector.conn_id = self._stop, endpoint.conn_id
        return connector

    @contextmanager
    def _open(self, connector: SqlConnector, *, is_source: bool) -> Iterator[Database]:
        self._db = db = connector.database(connector.settings(is_source=is_source))
        with closing(db):
            yield db
