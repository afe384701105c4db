"""`capture_changes` and `remove_capture`: what the operator and the command call."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from airflow_ferry.core.cdc.options import CdcOptions
from airflow_ferry.core.cdc.stats import CdcProgress, CdcStats
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.mover.stop import run_stoppably
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.state import State
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.registry import connector_for
from airflow_ferry.core.uri import cdc_scheme, normalize, parse, with_params

if TYPE_CHECKING:
    from airflow_ferry.core.cdc.ends import Ends
    from airflow_ferry.core.cdc.replica import Replica

log = logging.getLogger(__name__)

_URI_OPTIONS = {"publication": "publication", "slot": "slot", "dest_schema": "destination_schema"}


def capture_changes(
    source: str | Connector,
    destination: str | Connector,
    options: CdcOptions,
    *,
    stop: StopSignal | None = None,
    on_progress: CdcProgress | None = None,
    on_captured: Callable[[list[Replica]], None] | None = None,
) -> CdcStats:
    """Bring the tables' copies up to the state that the source has now, all or nothing.

    :param on_captured: called after the commit with both ends still open, to tell what changed.
    """
    stop = stop or StopSignal()
    ends = _ends(source, destination, options, stop)

    from airflow_ferry.core.cdc.run import run

    return run_stoppably(lambda: run(ends, on_progress, on_captured), stop, ends.interrupt)


def remove_capture(
    source: str | Connector,
    destination: str | Connector,
    options: CdcOptions,
    *,
    stop: StopSignal | None = None,
) -> list[str]:
    """Drop the tables' slots and Ferry's own publications, and name them. The rows stay."""
    stop = stop or StopSignal()
    ends = _ends(source, destination, options, stop)

    def remove() -> list[str]:
        dropped: list[str] = []
        while True:
            with ends.opened():
                dropped += _remove_one(ends)
            # The tables may belong to several captures, and a slot left behind fills the disk.
            slots = {m.slot for m in ends.bookmarks.values() if m and m.source == ends.identity}
            if ends.options.slot or slots <= {None, ends.slot.name}:
                return dropped

    return run_stoppably(remove, stop, ends.interrupt)


def _remove_one(ends: Ends) -> list[str]:
    if ends.options.slot and not ends.own and ends.slot.exists:
        raise ConfigError(
            f"These tables have no position in the slot {ends.slot.name!r}, so it may be"
            " another program's. If it is not, run"
            f" SELECT pg_drop_replication_slot('{ends.slot.name}');"
        )
    ends.refuse_forgotten()
    tables = [*ends.own, *ends.former_members()]
    ends.db.close()
    dropped = {
        f"the slot {ends.slot.name}": ends.slot.drop(),
        f"the publication {ends.publication.name}": ends.publication.drop(),
    }
    if not (tables or any(dropped.values())) and (others := ends.slot.others()):
        raise ConfigError(
            f"No capture has the copy {next(iter(ends.loads))} in {ends.db.name}, but the source"
            f" keeps its log for {', '.join(others)}. To remove one of those, give the tables and"
            " the destination as that capture did. If its destination is gone, see Removing a"
            " capture in the manual."
        )
    for table in tables:
        with ends.db.transaction(table):
            State(ends.db, table).start_over()
        log.info("%s is no longer captured.", table)
    return [name for name, was_there in dropped.items() if was_there]


def _ends(
    source: str | Connector, destination: str | Connector, options: CdcOptions, stop: StopSignal
) -> Ends:
    if isinstance(source, str):
        uri, options = _plain_uri(normalize(source), options)
        source = connector_for(uri)
    db = connector_for(destination) if isinstance(destination, str) else destination
    if not isinstance(db, Database):
        raise ConfigError(
            "Changes can only be applied to an SQL database. For a file, use DataMoverOperator."
        )
    # The generic connector may also call itself postgres, but it has no `open`.
    if getattr(source, "system", "") != "postgres" or not hasattr(source, "open"):
        raise _not_postgres(getattr(source, "name", "this source"))
    for end in (source, db):
        end.stop, end.lock_timeout = stop, options.lock_timeout

    # Not before `connector_for` has had its say about a missing driver.
    from airflow_ferry.core.cdc.ends import Ends
    from airflow_ferry.core.connectors.postgres import Postgres

    return Ends(cast(Postgres, source), db, options)


def _plain_uri(uri: str, options: CdcOptions) -> tuple[str, CdcOptions]:
    """Move what ingestr's `postgres+cdc://` URIs add into the options."""
    parts = parse(uri)
    if cdc_scheme(parts.scheme) not in ("postgres+cdc", "postgresql+cdc"):
        raise _not_postgres(f"the scheme {parts.scheme!r}")
    for name, option in _URI_OPTIONS.items():
        if value := parts.params.get(name):
            if getattr(options, option) not in (None, value):
                raise ConfigError(f"The source's URI has another {name} than {option}. Give one.")
            options = replace(options, **{option: value})  # type: ignore[arg-type]
    plain = with_params(uri, dict.fromkeys(_URI_OPTIONS))
    return f"postgresql{plain.removeprefix(parts.scheme)}", options


def _not_postgres(what: str) -> ConfigError:
    return ConfigError(
        f"Ferry itself captures changes from PostgreSQL only, not from {what}."
        " For other systems, use IngestrOperator with cdc=True."
    )
