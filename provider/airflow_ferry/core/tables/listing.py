"""The tables of a schema."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.registry import connector_for

log = logging.getLogger(__name__)


def list_tables(source: str | Connector, schema: str, exclude: Sequence[str] = ()) -> list[str]:
    """Return the names of the user's tables, without views and without Ferry's own."""
    connector = connector_for(source)
    names, views = connector.tables(schema), connector.views(schema)
    for name in exclude:
        # A misspelt exclusion would copy what was meant to stay behind.
        if name not in (known := [*names, *views]):
            raise ConfigError(f"The schema {schema!r} has no table {name!r}.{suggest(name, known)}")
    if left_out := [name for name in views if name not in exclude]:
        log.warning(
            "These views are not copied: %s. Name each in overrides to copy it as a table, or in"
            " exclude_tables.",
            ", ".join(left_out),
        )
    return [name for name in names if name not in exclude]
