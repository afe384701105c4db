"""The one place where a URI's scheme decides how a system is treated."""

from __future__ import annotations

from airflow_ferry.core.ingestr.systems.base import KeyFiltered, System, name_in
from airflow_ferry.core.ingestr.systems.cloud_storage import CloudStorage
from airflow_ferry.core.ingestr.systems.local import Embedded, File, Sqlite
from airflow_ferry.core.ingestr.systems.mysql import MySql
from airflow_ferry.core.ingestr.systems.postgres import Postgres, PostgresProtocol

_POSTGRES_CDC = ("publication", "slot", "discover_interval", "binary")
_XA_LIMITS = ("xa_buffer_limit", "xa_buffer_bytes_limit", "xa_pending_limit")
_MYSQL_CDC = ("server_id", "flavor", "tls", *_XA_LIMITS)
_VITESS_CDC = ("tls", "grpc_host", "grpc_port", "grpc_tls")
_MSSQL_CDC = ("capture_instance", "poll_interval", "sql_capture")

_KNOWN: tuple[System, ...] = (
    *(Postgres(name, _POSTGRES_CDC) for name in ("postgres", "postgresql")),
    *(MySql(name, _MYSQL_CDC) for name in ("mysql", "mariadb")),
    *(KeyFiltered(name, _VITESS_CDC) for name in ("vitess", "ps_mysql")),
    *(KeyFiltered(name, _MSSQL_CDC) for name in ("mssql", "sqlserver", "azuresql", "azure-sql")),
    KeyFiltered("mongodb", ("max_await_time", "schema_sample_size")),
    *map(KeyFiltered, ("oracle", "snowflake", "bigquery", "databricks")),
    *map(KeyFiltered, ("clickhouse", "trino", "athena", "motherduck")),
    PostgresProtocol("redshift"),
    CloudStorage("gs"),
    Sqlite("sqlite"),
    Embedded("duckdb", decodes_source=True),
    *(File(name, decodes_source=True, decodes_destination=True) for name in ("csv", "parquet")),
    *(File(name, decodes_destination=True) for name in ("jsonl", "ndjson")),
)
_BY_NAME = {system.name: system for system in _KNOWN}


def system_of(uri: str) -> System:
    name = name_in(uri)
    return _BY_NAME.get(name) or System(name)


def reads_changes(uri: str) -> bool:
    return uri.partition(":")[0].endswith(("+cdc", "+ct"))
