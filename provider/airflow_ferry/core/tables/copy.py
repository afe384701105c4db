"""`copy_table`: one load, from any source to any destination."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from typing import Any, TypeAlias

from airflow_ferry.core.attempt import RECEIPT_LIFETIME
from airflow_ferry.core.errors import AttemptTooOld, ConfigError, Message, Option, SourceChanged
from airflow_ferry.core.mover import (
    Batch,
    Destination,
    MoveStats,
    Source,
    StopSignal,
    as_source,
)
from airflow_ferry.core.mover.stop import run_stoppably
from airflow_ferry.core.tables import files
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.load.moves import Progress
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.stored_masks import NotYetMasked
from airflow_ferry.core.tables.load.table_load import TableLoad
from airflow_ferry.core.tables.options import LoadOptions, as_list
from airflow_ferry.core.tables.registry import connector_for
from airflow_ferry.core.tables.remask import mask_stored_rows
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.store import StoredTable, TableStore
from airflow_ferry.core.tables.watch import Watch, Work, watch
from airflow_ferry.core.values.misfit import NO_TEXT_REMEDY, Misfit

log = logging.getLogger(__name__)

_MOST_TRIES = 3
_FOR_STORES = (
    *("strategy", "destination_table", "primary_key", "preoperator", "full_refresh", "dry_run"),
    *("partition_by", "full_schema", "loaded_at_column", "min_rows", "max_deleted", "max_bad_rows"),
)

SourceEnd: TypeAlias = "str | Connector | TableSource | Source | Iterable[Batch]"
DestinationEnd: TypeAlias = "str | Connector | TableStore[Any] | Destination"
OnLoaded: TypeAlias = Callable[[Pipeline, StoredTable | Destination], None]


def copy_table(
    source: SourceEnd,
    destination: DestinationEnd,
    options: LoadOptions | None = None,
    *,
    stop: StopSignal | None = None,
    on_progress: Progress | None = None,
    on_loaded: OnLoaded | None = None,
) -> MoveStats:
    """Load a table, all or nothing. Each end is a URI, or your own `Source` or `Destination`.

    :param on_loaded: called after the commit, with the source still open, to tell what was loaded.
    """
    return run_load(
        source,
        destination,
        options or LoadOptions(),
        TableLoad.run,
        stop=stop,
        on_progress=on_progress,
        on_loaded=on_loaded,
    )


def run_load(
    source: SourceEnd,
    destination: DestinationEnd,
    options: LoadOptions,
    work: Callable[[TableLoad], object],
    *,
    stop: StopSignal | None = None,
    on_progress: Progress | None = None,
    on_loaded: OnLoaded | None = None,
    watched_by: Watch | None = None,
) -> MoveStats:
    """Open both ends, and do a load's work on a thread that a stop can interrupt."""
    signal = stop or StopSignal()
    opened: list[TableSource | TableStore[Any]] = []
    check_age(options)
    seen = watched_by or watch(Work.of_load(source, destination, options))

    def report(stats: MoveStats, expected: int | None) -> None:
        seen.progress(stats, expected)
        if on_progress:
            on_progress(stats, expected)

    progress = report if seen.is_wanted else on_progress

    def load_until_settled() -> MoveStats:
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
            rows = open_source(source, options, signal)
            if isinstance(rows, TableSource):
                opened.append(rows)
                cleanup.callback(rows.close)
            pipeline = cleanup.enter_context(closing(Pipeline(rows, options, signal, progress)))
            target = _open_destination(destination, pipeline)
            with naming_the_table(pipeline, target):
                loaded: StoredTable | Destination
                if isinstance(target, TableStore):
                    opened.append(target)
                    table_load = TableLoad(target, pipeline, seen.committing)
                    try:
                        work(table_load)
                    except NotYetMasked as found:
                        mask_stored_rows(_reopened(destination, options, signal), found)
                        work(table_load)
                    loaded = table_load.table
                else:
                    seen.committing()  # It may keep each batch at once.
                    pipeline.deliver(loaded := target)
            pipeline.stats.duration = pipeline.elapsed()
            seen.loaded(pipeline, loaded)
            if on_loaded:
                on_loaded(pipeline, loaded)
            return pipeline.stats

    def interrupt() -> None:
        for end in opened:
            end.interrupt()

    with seen:
        return run_stoppably(load_until_settled, signal, interrupt)


def check_age(options: LoadOptions) -> None:
    started = options.load_started
    if options.is_append and started and datetime.now(UTC) - started > RECEIPT_LIFETIME:
        raise AttemptTooOld(
            f"This append was first tried on {started:%Y-%m-%d}, and a destination remembers"
            f" appends for {RECEIPT_LIFETIME.days} days. Look whether its rows are there. If not,"
            " clear the task once more, and it appends them."
        )


@contextmanager
def naming_the_table(pipeline: Pipeline, target: TableStore[Any] | Destination) -> Iterator[None]:
    try:
        yield
    except Misfit as misfit:
        if isinstance(pipeline.source, TableSource):
            misfit.table = misfit.table or pipeline.source.name
        elif isinstance(target, TableStore):
            misfit.table = misfit.table or pipeline.options.destination_table or target.name
        if (pipeline.options.column_types or {}).get(misfit.column or "") == "text":
            misfit.remedy = misfit.remedy or NO_TEXT_REMEDY  # The usual one has been tried.
        raise


def set_up_connector(end: str | Connector, options: LoadOptions, stop: StopSignal) -> Connector:
    connector = connector_for(end)
    connector.stop, connector.lock_timeout = stop, options.lock_timeout
    connector.visible_rows_only = options.visible_rows_only
    connector.exclude_children = as_list(options.exclude_children)
    connector.only_looks = options.dry_run
    return connector


def open_source(source: SourceEnd, options: LoadOptions, stop: StopSignal) -> TableSource | Source:
    if isinstance(source, str | Connector):
        rows = set_up_connector(source, options, stop).source(options.table, options.sql)
        files.set_up(rows, options)
        return rows
    files.set_up(source, options)
    if options.table or options.sql:
        raise ConfigError(
            (Option("table"), " and ", Option("sql")),
            " choose rows in a database, but this source gives its own. Did you mean ",
            (Option("destination_table"), "?"),
        )
    return source if isinstance(source, TableSource) else as_source(source)


def _reopened(end: DestinationEnd, options: LoadOptions, stop: StopSignal) -> Connector | None:
    return set_up_connector(end, options, stop) if isinstance(end, str | Connector) else None


def _open_destination(
    destination: DestinationEnd, pipeline: Pipeline
) -> TableStore[Any] | Destination:
    options = pipeline.options
    if isinstance(destination, str | Connector):
        source = pipeline.source if isinstance(pipeline.source, TableSource) else None
        return set_up_connector(destination, options, pipeline.stop).store(source)
    if isinstance(destination, TableStore):
        return destination
    defaults = LoadOptions()
    unused: list[Message] = [
        Option(name)
        for name in _FOR_STORES
        if getattr(options, name) not in (getattr(defaults, name), "", [], ())
    ]
    if options.incremental_key and not options.interval:
        unused.append((Option("incremental_key"), " without an interval"))
    if unused:
        raise ConfigError(unused[0], " has no effect on your own Destination. Leave it out.")
    return destination
