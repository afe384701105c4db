"""Lakes whose files or whose catalog are reached through Airflow's connections."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from airflow.sdk import Connection

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.secrets import redact, secrets_in, spellings
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.registry import connector_class
from airflow_ferry.hooks.connections import mask_secrets

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

    from airflow_ferry.core.connectors.files.location import Location

ICEBERG = "iceberg"
"""The type of the Iceberg provider's connections."""


def lake_on(filesystem: AbstractFileSystem, path: str, options: Mapping[str, str]) -> Connector:
    """A folder of tables in an object store, whose option `format` is `delta` or `iceberg`."""
    from airflow_ferry.core.connectors.files.location import Location

    others = {name: value for name, value in options.items() if name != "format"}
    connector_class(options["format"])  # Names the extra, if that is missing.
    if options["format"] != ICEBERG:
        from airflow_ferry.core.connectors.lake.delta.connector import Delta

        return Delta.on(filesystem, path, others)
    root = Location.of(filesystem, path)
    if others.keys() != {"catalog_conn_id"}:
        raise ConfigError(
            f"Iceberg tables in {root} need a catalog, and take no other option. Name an Iceberg"
            " connection, as in ?format=iceberg&catalog_conn_id=iceberg_default."
        )
    return catalog_of(Connection.get(others["catalog_conn_id"]), root)


def catalog_of(connection: Connection, root: Location | None = None) -> Connector:
    """The catalog that the Iceberg provider's hook opens."""
    name = f"the catalog of the connection {connection.conn_id!r}"
    if connection.conn_type != ICEBERG:
        raise ConfigError(f"The connection {connection.conn_id!r} must have the type {ICEBERG!r}.")
    connector_class(ICEBERG)
    from airflow_ferry.core.connectors.lake.iceberg.connector import Iceberg

    try:
        from airflow.providers.apache.iceberg.hooks.iceberg import IcebergHook
    except ImportError:
        raise ConfigError(
            f"To open {name}, run: pip install apache-airflow-providers-apache-iceberg"
        ) from None
    extra = connection.extra_dejson
    uri = connection.host or extra.get("uri", "")
    secrets = secrets_in(uri) | secrets_in(f"{ICEBERG}://?{urlencode(extra)}")
    secrets |= spellings(connection.password) if connection.password else set()
    mask_secrets(secrets)
    location = f"{redact(uri) or connection.conn_id} {extra.get('warehouse', '')}"
    hook = IcebergHook(connection.conn_id)
    connector = Iceberg.of(hook.get_conn, name, location, root, secrets)
    connector.conn_id = connection.conn_id
    return connector
