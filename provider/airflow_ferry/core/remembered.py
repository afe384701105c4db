"""What a destination remembers of its loads, for `ferry state`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from airflow_ferry.core.cdc.bookmark import BOOKMARK, Bookmark
from airflow_ferry.core.errors import ConfigError, Option, suggest
from airflow_ferry.core.tables.changed_rows import FINGERPRINTS
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.load.file_record import HEAD
from airflow_ferry.core.tables.load.reconciling import LAST_RUN
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.registry import connector_for
from airflow_ferry.core.tables.state import Entry
from airflow_ferry.core.tables.store import Change, TableStore, commit

_PROGRESS = ("watermark", LAST_RUN.kind, FINGERPRINTS)
"""The kinds of entry without which the next run reads everything, and ends with the same rows."""


@dataclass
class RememberedLoad:
    """One source of one table. What 0.1.0 stored has neither a source nor a time."""

    table: str
    source: str | None
    last_run: str | None = None
    incremental_key: str | None = None
    watermark: str | None = None
    position: str | None = None
    files: int | None = None


def list_loads(destination: str | Connector, table: str | None = None) -> list[RememberedLoad]:
    store = _store(destination, only_looks=True)
    with store.session("read the state"):
        return _loads(store, _known(store, table) if table else None)


def reset_loads(destination: str | Connector, table: str) -> list[RememberedLoad]:
    """Have the table's next load read everything, and return what was forgotten. No row changes."""
    list_loads(destination, table)  # A mistyped name must not create a database file.
    store = _store(destination, only_looks=False)
    with store.session("reset the state"):
        store.lock([name := _known(store, table)])
        loads, mark = _loads(store, name), Bookmark.read(store.table(name))
        if any(load.files for load in loads):
            raise ConfigError(
                f"{name} has a record of the files that are in it, and would get their rows again"
                " without it. Load it once with ",
                (Option("full_refresh", True), " instead."),
            )
        # A capture keeps its slot and its other tables, and takes this copy for a new one.
        entries = replace(mark, generation="reset").entries() if mark else {}
        commit(store, [Change(table=name, forgets=_PROGRESS, state=lambda _: entries)])
    return loads


def _store(destination: str | Connector, *, only_looks: bool) -> TableStore[Any]:
    connector = connector_for(destination)
    connector.only_looks = only_looks
    store = connector.store(None)
    if not store.capabilities.keeps_state:
        raise ConfigError(f"{store.name} keeps no state. A database or a folder does.")
    return store


def _known(store: TableStore[Any], table: str) -> TableName:
    name = store.table(store.name_for(table, None)).name
    if name not in (known := {each for each, _, _ in store.states()}):
        hint = suggest(str(name), map(str, known))
        raise ConfigError(f"{store.name} remembers no load of {name}.{hint}")
    return name


def _loads(store: TableStore[Any], only: TableName | None) -> list[RememberedLoad]:
    loads: dict[tuple[str, str], RememberedLoad] = {}
    for table, kind, entry in store.states():
        is_load = "source" in entry or kind in ("watermark", BOOKMARK.kind)
        if is_load and only in (None, table):
            source = entry.get("origin") if kind == BOOKMARK.kind else entry.get("source")
            new = RememberedLoad(str(table), source or None)
            _note(loads.setdefault((new.table, source or ""), new), kind, entry)
    return [loads[key] for key in sorted(loads)]


def _note(load: RememberedLoad, kind: str, entry: Entry) -> None:
    at = entry.get("at") or ""
    is_latest = at >= (load.last_run or "")
    if kind == "watermark" and (is_latest or not load.watermark):
        load.incremental_key, load.watermark = entry["key"], entry["value"]
    elif kind == BOOKMARK.kind:
        load.position = entry["position"]
    elif kind == HEAD.kind:
        load.files = entry["count"]
    if is_latest:
        load.last_run = at or None
