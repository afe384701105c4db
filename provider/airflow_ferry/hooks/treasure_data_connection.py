"""Reads Airflow connections for Treasure Data. Triggers use this, and skip the hook's imports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlencode

from airflow.sdk import Connection

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.treasure_data.account import Account

CONN_TYPE = "treasure_data"
DEFAULT_CONN_ID = "treasure_data_default"

_RESULT_SCHEMES = {"mysql": "mysql", "postgres": "postgresql"}
_TLS_MODES = {"require", "required", "verify-ca", "verify-full", "verify_ca", "verify_identity"}


def account_of(connection: Connection, extra: Mapping[str, Any]) -> Account:
    name = f"The Treasure Data connection {connection.conn_id!r}"
    # Another type's password is no API key, and must not be sent as one.
    if connection.conn_type != CONN_TYPE:
        raise ConfigError(f"{name} has the type {connection.conn_type!r}, not {CONN_TYPE!r}.")
    try:
        account = Account.from_settings(
            connection.host, connection.port, connection.password, extra
        )
    except ConfigError as error:
        raise ConfigError(f"{name} cannot be used. ", error.message) from None
    return replace(account, conn_id=connection.conn_id)


def result_url_of(conn_id: str, table: str, options: Mapping[str, Any]) -> str:
    """Return the URL by which TD writes to a table of a MySQL or PostgreSQL connection."""
    connection = Connection.get(conn_id)
    scheme = _RESULT_SCHEMES.get(connection.conn_type or "")
    if scheme is None:
        raise ConfigError(
            Option("result_conn_id"),
            f" {conn_id!r} has the type {connection.conn_type!r}. Use a mysql or"
            " postgres connection, or one kept in Treasure Data (",
            (Option("result_connection"), ")."),
        )
    database, settings = connection.schema, {}
    prefix, _, table = table.rpartition(".")
    if prefix and scheme == "mysql":
        database = prefix
    elif prefix:
        settings["schema"] = prefix
    if not (connection.host and database):
        raise ConfigError(Option("result_conn_id"), f" {conn_id!r} needs a host and a database.")
    extra = connection.extra_dejson
    if extra.get("ssl") or str(extra.get("sslmode") or extra.get("ssl_mode")).lower() in _TLS_MODES:
        settings["ssl"] = "true"
    for name, value in options.items():
        settings[name] = str(value).lower() if isinstance(value, bool) else value
    login, password, database, table = (
        quote(part or "", safe="")
        for part in (connection.login, connection.password, database, table)
    )
    port = f":{connection.port}" if connection.port else ""
    url = f"{scheme}://{login}:{password}@{connection.host}{port}/{database}/{table}"
    return f"{url}?{urlencode(settings)}" if settings else url
