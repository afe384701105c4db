"""Settles the tables' names, so that rows land where the mover would put them."""

from __future__ import annotations

from dataclasses import replace

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.ingestr.endpoint import Endpoint
from airflow_ferry.core.ingestr.request import ALL_TABLES, Request
from airflow_ferry.core.uri import parse

_DEFAULT_SCHEMAS = ("public", "dbo", "main")
_DESTINATION = Option("destination_table")


def settled(request: Request, source: Endpoint, destination: Endpoint) -> Request:
    if not (request.table or request.sql):
        request = replace(request, table=source.system.default_table(source.uri))
    if request.table == ALL_TABLES:
        return request
    system, name = destination.system, request.destination_table or str(request.table)
    # ingestr would make the source's schema a MySQL database, or a second SQLite file.
    if not system.has_schemas and "." in name and not request.destination_table:
        schema, _, name = name.partition(".")
        if schema not in (*_DEFAULT_SCHEMAS, parse(source.uri).database):
            raise ConfigError("Pass ", _DESTINATION, f": {system.name} has no schema {schema!r}.")
        request = replace(request, destination_table=name)
    system.check_destination_name(name)
    place = request.table and source.place(request.table)
    if place and place == destination.place(name):
        raise ConfigError(
            f"The destination {name!r} is the source itself. ",
            ("Pass another destination or ", _DESTINATION, "."),
        )
    return request
