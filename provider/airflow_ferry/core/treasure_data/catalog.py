"""Databases and tables. Every change is safe to repeat, since TD's proxy may deliver it twice."""

from __future__ import annotations

import json
import logging
import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.treasure_data.calls import Call, api_path
from airflow_ferry.core.treasure_data.columns import LONGEST_NAME, Field, by_any_name
from airflow_ferry.core.treasure_data.errors import Refused, TreasureDataError
from airflow_ferry.core.treasure_data.times import created_at

if TYPE_CHECKING:
    from airflow_ferry.core.treasure_data.client import Client
    from airflow_ferry.core.treasure_data.run import Run

log = logging.getLogger(__name__)

LEFTOVER_SECONDS = 7 * 24 * 3600
_NAME = re.compile(rf"[a-z0-9_]{{3,{LONGEST_NAME}}}")
_STAGE = re.compile(r"ferry_stage_[0-9a-f]{32}")


class Table(NamedTuple):
    database: str
    name: str

    @classmethod
    def parse(cls, text: str, database: str | None = None) -> Table:
        """Read `table` or `database.table`."""
        prefix, dot, name = str(text).rpartition(".")
        return cls(check_database(prefix if dot else database), _check_name("table", name))

    def __str__(self) -> str:
        return f"{self.database}.{self.name}"


def check_database(database: str | None) -> str:
    if not database:
        raise ConfigError(
            "No database is named. Pass ", Option("database"), "=, or set it in the connection."
        )
    return _check_name("database", database)


def check_table(text: object) -> None:
    """Refuse a wrong `table` or `database.table` before the default database is known."""
    Table.parse(str(text), "default")


def _check_name(kind: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ConfigError(
            f"{name!r} cannot be a Treasure Data {kind}: a name has 3 to {LONGEST_NAME} lowercase"
            " letters, digits and underscores."
        )
    return name


def create_database(client: Client, name: str) -> None:
    path = api_path("/v3/database/create", name)
    client.try_call(Call(f"create database {name}", "POST", path), [409])


def drop_database(client: Client, name: str) -> None:
    path = api_path("/v3/database/delete", name)
    client.try_call(Call(f"drop database {name}", "POST", path), [404])


def create_table(client: Client, table: Table) -> None:
    path = api_path("/v3/table/create", *table, "log")
    client.try_call(Call(f"create table {table}", "POST", path), [409])


def drop_table(client: Client, table: Table) -> None:
    path = api_path("/v3/table/delete", *table)
    client.try_call(Call(f"drop table {table}", "POST", path), [404])


def _show(client: Client, table: Table) -> dict[str, Any] | None:
    path = api_path("/v3/table/show", *table)
    return client.try_call(Call(f"read table {table}", "GET", path), [404])


def exists(client: Client, table: Table) -> bool:
    return _show(client, table) is not None


def columns_of(client: Client, table: Table) -> list[Field] | None:
    """Return each column but `time`, or None if there is no such table."""
    if (shown := _show(client, table)) is None:
        return None
    entries = json.loads(shown.get("schema") or "[]")
    return [Field(name, kind, details) for name, kind, *details in entries if name != "time"]


def set_schema(client: Client, table: Table, fields: Sequence[Field]) -> None:
    path = api_path("/v3/table/update-schema", *table)
    body = {"schema": [field.to_json() for field in fields]}
    client.call(Call(f"set the columns of {table}", "POST", path, body=body))


def add_columns(client: Client, table: Table, fields: Sequence[Field]) -> bool:
    """Add the columns that a table lacks. Return False if it has one under another type or name.

    Only those are sent: a whole schema would undo what another load has just added.
    """

    def missing() -> list[list[str]]:
        present = by_any_name(columns_of(client, table) or [])
        return [[field.name, field.type] for field in fields if field.name not in present]

    if schema := missing():
        path = api_path("/v3/table/append-schema", *table)
        try:
            client.call(Call(f"add columns to {table}", "POST", path, body={"schema": schema}))
        except Refused:
            if missing():  # Or else the request arrived twice.
                raise
    present = {(field.name, field.type) for field in columns_of(client, table) or []}
    return all((field.name, field.type) in present for field in fields)


def copy_retention(client: Client, source: Table, target: Table) -> None:
    if days := (_show(client, source) or {}).get("expire_days"):
        path = api_path("/v3/table/update", *target)
        client.call(Call(f"set the retention of {target}", "POST", path, {"expire_days": days}))


def stage_for(run: Run, target: Table, step: str = "stage") -> Table:
    """Name the table where this attempt builds what is to replace `target`."""
    return Table(target.database, f"ferry_stage_{run.attempt.key(step).replace('-', '')}")


def rename(run: Run, source: Table, target: Table, step: str, overwrite: bool = True) -> None:
    """Put one table in another's place, in one step. TD's swap would undo itself if repeated."""
    if run.recall(step) == "done":
        return
    if run.recall(step) is None:
        if (shown := _show(run.client, source)) is None:
            raise TreasureDataError(f"Could not rename {source} to {target}: it does not exist.")
        run.note(**{step: "begun"}, source_created=created_at(shown))
    elif _is_old_stage(source.name, run.recall("source_created")) and not exists(
        run.client, source
    ):
        raise TreasureDataError(
            f"{source} is gone, and was old enough to be cleared away, so it is not known whether"
            f" its rows reached {target}. Look, and if they did not, start a new DAG run."
        )
    path = api_path("/v3/table/rename", *source, target.name)
    call = Call(f"rename {source} to {target}", "POST", path, {"overwrite": str(overwrite).lower()})
    try:
        run.client.try_call(call, [404])  # It was there, so an earlier request has renamed it.
    except Refused:
        if exists(run.client, source):  # Or its later loss would pass for a rename.
            run.note(**{step: None})
        raise
    run.note(**{step: "done"})


def drop_old_stages(client: Client, database: str) -> None:
    """Drop the staging tables that tasks left behind a week ago or more."""
    call = Call(f"list the tables of {database}", "GET", api_path("/v3/table/list", database))
    try:
        for table in client.call(call)["tables"]:
            if _is_old_stage(table["name"], created_at(table)):
                drop_table(client, Table(database, table["name"]))
    except TreasureDataError as error:
        log.warning("Old staging tables stay for now. %s", error)


def _is_old_stage(name: str, created: float | None) -> bool:
    return bool(_STAGE.fullmatch(name) and created and time.time() - created > LEFTOVER_SECONDS)
