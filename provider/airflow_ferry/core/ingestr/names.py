"""Settles the tables' names, so that rows land where the mover would put them."""

from __future__ import annotations

from dataclasses import replace

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.ingestr.load import ALL_TABLES, Load
from airflow_ferry.core.ingestr.uris import MYSQL, POSTGRES, system
from airflow_ferry.core.uri import local_path, parse
from airflow_ferry.core.uri_syntax import FILE_SCHEMES, LOCAL_SCHEMES


def settled(load: Load, source: str, destination: str) -> Load:
    if not (load.table or load.sql):
        if system(source) not in FILE_SCHEMES:
            raise ConfigError("Pass a table or sql.")
        # ingestr wants a table's name even for a file.
        load = replace(load, table=local_path(source).stem.replace(".", "_"))
    if load.table == ALL_TABLES:
        return load
    kind, name = system(destination), load.destination_table or str(load.table)
    # ingestr would make the source's schema a MySQL database, or a second SQLite file.
    if kind in (*MYSQL, "sqlite") and "." in name and not load.destination_table:
        schema, _, name = name.partition(".")
        if schema not in ("public", "dbo", "main", parse(source).database):
            raise ConfigError(f"Pass destination_table: {kind} has no schema {schema!r}.")
        load = replace(load, destination_table=name)
    if kind == "sqlite" and "." in name:
        raise ConfigError(
            f"ingestr would put {name!r} in another SQLite file. "
            "Pass a destination_table without a dot."
        )
    # ingestr creates such a table in lower case, and then writes to it as spelled.
    if kind in POSTGRES and "." not in name and name != name.lower():
        raise ConfigError(
            f"ingestr keeps the capitals of {name!r} only if the name has a schema. "
            f'Pass destination_table="public.{name}".'
        )
    if load.table and (place := _place(source, load.table)) and place == _place(destination, name):
        raise ConfigError(
            f"The destination {name!r} is the source itself. Pass another destination or "
            "destination_table."
        )
    return load


def _place(uri: str, table: str) -> tuple[object, ...] | None:
    """Equal for two URIs that plainly lead to one table; None where Ferry cannot tell."""
    parts, kind = parse(uri), system(uri)
    if kind in LOCAL_SCHEMES:
        return local_path(uri).resolve(), None if kind in FILE_SCHEMES else table.lower()
    if kind in POSTGRES:
        server = parts.hostname or parts.query, parts.port or 5432
        return *server, parts.database, table.removeprefix("public.")
    if kind in MYSQL:
        qualified = table if "." in table else f"{parts.database}.{table}"
        return parts.hostname, parts.port or 3306, qualified
    return None
