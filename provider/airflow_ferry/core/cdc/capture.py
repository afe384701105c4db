"""`capture_changes` and `remove_capture`: what the operator and the command call."""

from __future__ import annotations

import logging
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any, TypeAlias

from airflow_ferry.core.cdc.options import CdcOptions
from airflow_ferry.core.cdc.replica import STRATEGIES
from airflow_ferry.core.cdc.run import run
from airflow_ferry.core.cdc.session import Capture, CaptureSession
from airflow_ferry.core.cdc.stats import CdcProgress, CdcStats
from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.mover.stop import run_stoppably
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.load.stored_masks import NotYetMasked
from airflow_ferry.core.tables.log import LogOptions, no_change_log
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.core.tables.registry import connector_for, has_change_log
from airflow_ferry.core.tables.remask import mask_stored_rows
from airflow_ferry.core.tables.store import Change, TableStore, commit
from airflow_ferry.core.tables.watch import Watch, Work, watch
from airflow_ferry.core.uri import normalize, parse

log = logging.getLogger(__name__)

CaptureDestination: TypeAlias = "str | Connector | TableStore[Any]"


def capture_changes(
    source: str | Connector,
    destination: CaptureDestination,
    options: CdcOptions,
    *,
    mask_key: str | None = None,
    stop: StopSignal | None = None,
    on_progress: CdcProgress | None = None,
    watched_by: Watch | None = None,
) -> CdcStats:
    """Bring the tables' copies up to the state that the source has now, all or nothing."""
    work = Work(
        "cdc", source, destination, ", ".join(as_list(options.tables)), dry_run=options.dry_run
    )
    with watched_by or watch(work) as seen:
        capture = _capture(source, destination, options, stop or StopSignal())
        capture = replace(capture, mask_key=mask_key)

        def catch_up() -> CdcStats:
            while True:
                try:
                    return run(capture, on_progress, seen)
                except NotYetMasked as found:
                    if isinstance(destination, TableStore):
                        raise
                    mask_stored_rows(_connector(destination, options, capture.stop), found)

        return run_stoppably(catch_up, capture.stop, capture.interrupt)


def remove_capture(
    source: str | Connector,
    destination: CaptureDestination,
    options: CdcOptions,
    *,
    stop: StopSignal | None = None,
) -> list[str]:
    """Drop what the source keeps for the tables' captures, and name it. The rows stay."""
    capture = _capture(source, destination, options, stop or StopSignal())

    def remove() -> list[str]:
        dropped: list[str] = []
        while True:
            with capture.session() as session:
                dropped += _remove_one(session)
            # A subscription that is left behind fills the source's disk.
            if not session.subscription.has_siblings:
                return dropped

    return run_stoppably(remove, capture.stop, capture.interrupt)


def _remove_one(session: CaptureSession) -> list[str]:
    with session.in_store():
        session.refuse_forgotten()
        tables = [*session.own, *session.former_members]
    dropped = session.subscription.remove()
    if tables:
        with session.in_store():
            commit(session.store, [Change(table=table, resets_state=True) for table in tables])
    for table in tables:
        log.info("%s is no longer captured.", table)
    return dropped


def _capture(
    source: str | Connector, destination: CaptureDestination, options: CdcOptions, stop: StopSignal
) -> Capture:
    connector = partial(_connector, options=options, stop=stop)
    reader = connector(_plain_uri(normalize(source)) if isinstance(source, str) else source)
    store = (
        destination if isinstance(destination, TableStore) else connector(destination).store(None)
    )
    can = store.capabilities
    if not (store.types and can.keeps_state and can.strategies >= STRATEGIES) or can.defers_commits:
        raise ConfigError(
            f"{store.name} cannot take changes, as an SQL database can. Use DataMoverOperator."
        )
    given = LogOptions(**{each.name: getattr(options, each.name) for each in fields(LogOptions)})
    change_log = reader.change_log(given)
    # Checked like the others, since some may come from the URI.
    return Capture(change_log, store, replace(options, **asdict(change_log.options)), stop)


def _connector(end: str | Connector, options: CdcOptions, stop: StopSignal) -> Connector:
    found = connector_for(end)
    found.stop, found.lock_timeout, found.only_looks = stop, options.lock_timeout, options.dry_run
    return found


def _plain_uri(uri: str) -> str:
    """ingestr marks the scheme of a capture's source, and Ferry takes it either way."""
    scheme = parse(uri).scheme
    plain = scheme.removesuffix("+cdc")
    try:
        can_follow = has_change_log(plain)
    except ConfigError as no_driver:  # Without it, the connector cannot be asked.
        raise ConfigError(
            no_driver.message,
            "\nFor a system whose changes Ferry does not capture, use IngestrOperator with ",
            (Option("cdc", True), "."),
        ) from None
    if not can_follow:
        raise no_change_log(f"the scheme {scheme!r}")
    return plain + uri.removeprefix(scheme)
