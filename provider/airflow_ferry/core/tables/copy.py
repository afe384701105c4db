"""`copy_table`: one load, from any source to any destination."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import TypeAlias

from airflow_ferry.core.attempt import RECEIPT_LIFETIME
from airflow_ferry.core.connectors import Connector, connector_for
from airflow_ferry.core.errors import AttemptTooOld, ConfigError, SourceChanged
from airflow_ferry.core.mover import (
    Batch,
    Destination,
    MoveStats,
    Source,
    StopSignal,
    as_source,
)
from airflow_ferry.core.mover.stop import run_stoppably
from airflow_ferry.core.tables.destination import TableDestination
from airflow_ferry.core.tables.intake import Intake, Progress
from airflow_ferry.core.tables.options import LoadOptions, as_list
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.values.misfit import NO_TEXT_REMEDY, Misfit

log = logging.getLogger(__name__)

_MOST_TRIES = 3

SourceEnd: TypeAlias = "str | Connector | TableSource | Source | Iterable[Batch]"
DestinationEnd: TypeAlias = str | Connector | TableDestination | Destination


def copy_table(
    source: SourceEnd,
    destination: DestinationEnd,
    options: LoadOptions | None = None,
    *,
    stop: StopSignal | None = None,
    on_progress: Progress | None = None,
    on_loaded: Callable[[Intake, TableDestination | Destination], None] | None = None,
) -> MoveStats:
    """Load a table, all or nothing. Each end is a URI, or your own `Source` or `Destination`.

    :param on_loaded: called after the commit with both ends still open, to tell what they were.
    """
    options = options or LoadOptions()
    stop = stop or StopSignal()
    opened: list[TableSource | TableDestination] = []

    _check_age(options)

    def work() -> MoveStats:
        # The user's own ends are opened once only.
        can_reopen = all(isinstance(end, str | Connector) for end in (source, destination))
        for _ in range(_MOST_TRIES - 1 if can_reopen else 0):
            try:
                return load()
            except SourceChanged as change:
                log.info("%s Starting over.", change)
        return load()

    def load() -> MoveStats:
        with ExitStack() as cleanup:
            rows = _open_source(source, options, stop)
            if isinstance(rows, TableSource):
                opened.append(rows)
                cleanup.callback(rows.close)
            intake = Intake(rows, options, stop, on_progress)
            cleanup.callback(intake.close)
            target = _open_destination(destination, intake)
            if isinstance(target, TableDestination):
                opened.append(target)
                cleanup.callback(target.close)
            _load(intake, target)
            intake.stats.duration = intake.elapsed()
            if on_loaded:
                on_loaded(intake, target)
            return intake.stats

    def interrupt() -> None:
        for end in opened:
            end.interrupt()

    return run_stoppably(work, stop, interrupt)


def _check_age(options: LoadOptions) -> None:
    started = options.load_started
    if options.strategy == "append" and started and datetime.now(UTC) - started > RECEIPT_LIFETIME:
        raise AttemptTooOld(
            f"This append was first tried on {started:%Y-%m-%d}, and a destination remembers"
            f" appends for {RECEIPT_LIFETIME.days} days. Look whether its rows are there. If not,"
            " clear the task once more, and it appends them."
        )


def _load(intake: Intake, target: TableDestination | Destination) -> None:
    try:
        if isinstance(target, TableDestination):
            target.load(intake)
        else:
            intake.deliver(target)
    except Misfit as misfit:
        named = (
            end
            for end in (intake.source, target)
            if isinstance(end, TableSource | TableDestination)
        )
        misfit.table = misfit.table or next((end.name for end in named), None)
        if (intake.options.column_types or {}).get(misfit.column or "") == "text":
            misfit.remedy = misfit.remedy or NO_TEXT_REMEDY  # The usual one has been tried.
        raise


def _connector(end: str | Connector, options: LoadOptions, stop: StopSignal) -> Connector:
    connector = connector_for(end) if isinstance(end, str) else end
    connector.stop, connector.lock_timeout = stop, options.lock_timeout
    connector.visible_rows_only = options.visible_rows_only
    connector.exclude_children = as_list(options.exclude_children)
    return connector


def _open_source(source: SourceEnd, options: LoadOptions, stop: StopSignal) -> TableSource | Source:
    if isinstance(source, str | Connector):
        return _connector(source, options, stop).source(options.table, options.sql)
    if options.table or options.sql:
        raise ConfigError(
            "table and sql choose rows in a database, but this source gives its own."
            " Did you mean destination_table?"
        )
    return source if isinstance(source, TableSource) else as_source(source)


def _open_destination(
    destination: DestinationEnd, intake: Intake
) -> TableDestination | Destination:
    options = intake.options
    source = intake.source if isinstance(intake.source, TableSource) else None
    if isinstance(destination, str | Connector):
        connector = _connector(destination, options, intake.stop)
        return connector.destination(options.destination_table, source)
    if isinstance(destination, TableDestination):
        return destination
    unused = {
        "strategy": options.strategy,
        "destination_table": options.destination_table,
        "primary_key": options.primary_key,
        "preoperator": options.preoperator,
        "full_refresh": options.full_refresh,
        "incremental_key without an interval": options.incremental_key and not options.interval,
    }
    for option, is_given in unused.items():
        if is_given:
            raise ConfigError(f"{option} has no effect on your own Destination. Leave it out.")
    return destination
