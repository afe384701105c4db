"""The loads that a file cannot take."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.errors import Message, Option
from airflow_ferry.core.tables.options import LoadOptions

_INCREMENTAL_KEY = Option("incremental_key")
_IN_SQL = (" rows in ", Option("sql"), " in place of ", _INCREMENTAL_KEY, ".")


def refusals(location: Location, options: LoadOptions) -> Iterator[Message]:
    if "*" in location.path:
        yield f"{location} is a glob, but a destination is one file or folder."
    if location.has_slash:
        yield (
            f"{location} is a file, but the slash at its end asks for a folder. Leave out the"
            " slash, or move the file away."
        )
    if location.packing == "zip":
        yield f"Ferry reads zip files but writes none. Use .gz for {location}."
    if options.strategy in ("merge", "delete+insert", "mirror", "scd2"):
        instead = _instead_of_merge(location, options)
        if options.strategy == "delete+insert":
            instead = instead, " A folder, named with a slash at its end, takes it too."
        yield f"{options.strategy} needs a database, and {location} is a file. ", instead
    if options.partition_by:
        yield (
            (Option("partition_by"), f" needs a folder of its own, and {location} is a file."),
            " Name a new folder, with a slash at its end.",
        )
    if options.preoperator:
        yield Option("preoperator"), f" needs a database, and {location} is a file."
    if options.primary_key and not options.interval:
        yield (
            Option("primary_key"),
            f" needs a database or an interval, and {location} is a file. Leave it out.",
        )
    if options.incremental_key and not options.interval:
        yield (
            (f"{location} is a file, which keeps no watermark. Give ", _INCREMENTAL_KEY),
            (" an ", Option("interval_start"), " and an ", Option("interval_end")),
            ", or load into a database.",
        )
    if options.is_append and not options.replaces and not location.is_local:
        yield (
            f"Ferry cannot lock {location}, so an append could lose another's rows or happen twice."
            " Append to a folder, whose path ends in a slash."
        )
    if location.is_local and (path := Path(location.resolved.path)).exists() and not path.is_file():
        yield f"{path} is a folder or a device. Name a file."


def _instead_of_merge(location: Location, options: LoadOptions) -> Message:
    if not options.incremental_key:
        return "Use append or replace." if location.is_local else "Use replace."
    if location.is_local:
        return "Use append with an interval, which adds each row once."
    return "Use replace with a file for each run, and choose its", _IN_SQL
