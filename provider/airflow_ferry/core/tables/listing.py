"""The tables of a schema."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.registry import connector_for


def list_tables(source: str | Connector, schema: str, exclude: Sequence[str] = ()) -> list[str]:
    """Return the names of the user's tables, without views and without Ferry's own."""
    names = connector_for(source).tables(schema)
    for name in exclude:
        if name not in names:  # A misspelt exclusion would copy what was meant to stay behind.
            raise ConfigError(f"The schema {schema!r} has no table {name!r}.{suggest(name, names)}")
    return [name for name in names if name not in exclude]
