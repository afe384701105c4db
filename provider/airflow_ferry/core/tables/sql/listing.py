"""The tables of a schema."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from airflow_ferry.core.connectors import Connector, connector_for
from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.tables.sql.database import Database


def list_tables(source: str | Connector, schema: str, exclude: Sequence[str] = ()) -> list[str]:
    """Return the names of the user's tables, without views and without Ferry's own."""
    db = connector_for(source) if isinstance(source, str) else source
    if not isinstance(db, Database):
        raise ConfigError("Only a database has a schema to list. Name the files in tables instead.")
    db.is_source = True
    with closing(db), db.reporting(f"list the schema {schema!r}"):
        names = [name for name in db.tables(schema) if not name.startswith("_ferry_")]
    if not names:
        raise ConfigError(f"The schema {schema!r} in {db.name} is missing or has no tables.")
    for name in exclude:
        if name not in names:  # A misspelt exclusion would copy what was meant to stay behind.
            raise ConfigError(f"The schema {schema!r} has no table {name!r}.{suggest(name, names)}")
    return [name for name in names if name not in exclude]
