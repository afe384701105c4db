"""The datasets that a finished load read and wrote, asked of its two open ends."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import sqlglot
from airflow.sdk import Connection
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import traverse_scope

from airflow_ferry.core.connectors.embedded import EmbeddedDatabase
from airflow_ferry.core.connectors.files.destination import FileDestination
from airflow_ferry.core.connectors.files.source import FileSource
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.table_load import SqlDestination
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Schema
from airflow_ferry.reporting.datasets import (
    Dataset,
    embedded_dataset,
    file_dataset,
    server_dataset,
)

if TYPE_CHECKING:
    from airflow_ferry.core.cdc.replica import Replica

_LOCK_SECONDS = 1


def inputs_of(pipeline: Pipeline, conn_id: str | None) -> list[Dataset]:
    source = pipeline.source
    if isinstance(source, FileSource):
        return [replace(file_dataset(source.name), columns=columns_of(pipeline.selected))]
    if not isinstance(source, SqlSource):
        return []
    if source.table:
        dataset = table_dataset(source.db, _look_up(source.db, source.table)[0], conn_id)
        return [replace(dataset, columns=columns_of(pipeline.selected))]
    tables = _tables_in(str(source.query), source.db.system)
    return [table_dataset(source.db, _look_up(source.db, table)[0], conn_id) for table in tables]


def outputs_of(pipeline: Pipeline, target: object, conn_id: str | None) -> list[Dataset]:
    if isinstance(target, SqlDestination):
        table, schema = _look_up(target.db, target.table)
        dataset = table_dataset(target.db, table, conn_id)
        if target.table.schema is None:  # The login's own schema may not be the system's default.
            dataset = replace(dataset, in_usual_schema=True)
    elif isinstance(target, FileDestination):
        dataset, schema = file_dataset(target.name), pipeline.schema
    else:
        return []
    return [replace(dataset, columns=columns_of(schema), rows=pipeline.stats.rows_written)]


def captured_from(replica: Replica, conn_id: str | None) -> Dataset:
    dataset = table_dataset(replica.server.given, replica.source.name, conn_id)
    return replace(dataset, columns=columns_of(replica.source.schema))


def captured_to(replica: Replica, conn_id: str | None) -> Dataset:
    table, schema = _look_up(replica.db, replica.table)
    rows = replica.pipeline.stats.rows_written + replica.rows_changed
    return replace(table_dataset(replica.db, table, conn_id), columns=columns_of(schema), rows=rows)


def table_dataset(db: Database, table: TableName, conn_id: str | None) -> Dataset:
    if isinstance(db, EmbeddedDatabase):
        return embedded_dataset(db.system, str(db.path), table)
    if place := re.fullmatch(r"(\w+)://(.*?):(\d+)(?:,\d+)*/(.*)", db.location):
        return server_dataset(place[1], place[2], int(place[3]), place[4], table)
    if conn_id is None:
        return server_dataset(db.system, None, None, None, table)
    # It was opened through another provider's hook.
    found = Connection.get(conn_id)
    system = found.conn_type or db.system
    if system == "snowflake":  # Its `schema` field really is a schema.
        extra, table = found.extra_dejson, replace(table, schema=table.schema or found.schema)
        return server_dataset(system, extra.get("account"), None, extra.get("database"), table)
    return server_dataset(system, found.host or conn_id, found.port, found.schema, table)


def columns_of(schema: Schema | None) -> tuple[tuple[str, str], ...]:
    columns = schema.columns if schema else ()
    return tuple((column.name, column.native or str(column.type)) for column in columns)


def _look_up(db: Database, table: TableName) -> tuple[TableName, Schema | None]:
    """The table's full name and its columns, unless the next load already has the database."""
    db.lock_timeout = _LOCK_SECONDS
    try:
        with db.reporting(f"describe {table}"):
            table = db.resolve(table)
            return table, None if db.settings.is_source else db.describe(table)
    except FerryError:
        return table, None


def _tables_in(query: str, dialect: str) -> list[TableName]:
    tree = normalize_identifiers(sqlglot.parse_one(query, dialect=dialect), dialect=dialect)
    tables = (
        TableName(source.name, source.db or None)
        for scope in traverse_scope(tree)
        for source in scope.sources.values()
        if isinstance(source, exp.Table) and source.name
    )
    return list(dict.fromkeys(tables))
