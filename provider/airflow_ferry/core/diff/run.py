"""`diff_tables`: whether a copy equals its source."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from airflow_ferry.core.diff.listing import Listing, SharedColumns
from airflow_ferry.core.diff.options import DiffOptions
from airflow_ferry.core.diff.result import Diff, TableDiff
from airflow_ferry.core.diff.table import compare
from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.mover import MoveStats, Source, StopSignal
from airflow_ferry.core.mover.stop import run_stoppably
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.copy import SourceEnd, open_source, set_up_connector
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.watch import Comparison, Watch, Work, watch


def diff_tables(
    source: SourceEnd,
    destination: str | Connector,
    options: DiffOptions | None = None,
    *,
    stop: StopSignal | None = None,
    on_progress: Callable[[TableDiff], None] | None = None,
) -> Diff:
    """Compare a table, a query, files or a whole database with a copy. Neither end is written.

    :param on_progress: gets the table that is being read, with the number of its rows so far.
    """
    run = _Run(source, destination, options or DiffOptions(), stop or StopSignal(), on_progress)
    return run_stoppably(run.compare_all, run.stop, run.interrupt)


class _Run:
    def __init__(
        self,
        source: SourceEnd,
        destination: str | Connector,
        options: DiffOptions,
        stop: StopSignal,
        on_progress: Callable[[TableDiff], None] | None,
    ) -> None:
        self._source, self._destination, self._options = source, destination, options
        self.stop, self._on_progress = stop, on_progress
        self._opened: list[TableSource] = []

    def compare_all(self) -> Diff:
        source, options = self._source, self._options
        if not isinstance(source, str | Connector):
            if many := options.for_many_tables:
                raise ConfigError(Option(many[0]), " needs a database, but this source gives rows.")
        elif options.for_many_tables or not (options.for_one_table or self._is_one_table(source)):
            return self._compare_many(source)
        with self._watch(options.table, options.destination_table) as seen:
            return Diff([self._compare(options, seen)])

    def interrupt(self) -> None:
        for end in list(self._opened):
            end.interrupt()

    def _compare_many(self, source: str | Connector) -> Diff:
        ends = (self._connector(source), self._connector(self._destination))
        listing, shared = Listing.of(*ends, self._options), SharedColumns(self._options)
        found = list(listing.lone)
        with ExitStack() as stack:
            for table in found:
                with self._watch(table.table, table.destination_table) as seen:
                    seen.compared(_comparison(table))
            watches = [
                stack.enter_context(self._watch(options.table, options.destination_table))
                for options in listing.pairs
            ]
            for options, seen in zip(listing.pairs, watches, strict=True):
                found.append(self._compare(options, seen, shared))
        if listing.pairs:
            shared.check()
        return Diff(sorted(found, key=lambda table: table.table))

    def _compare(
        self, options: DiffOptions, seen: Watch, shared: SharedColumns | None = None
    ) -> TableDiff:
        def progress(table: TableDiff) -> None:
            seen.progress(MoveStats(rows_read=table.source_rows))
            if self._on_progress:
                self._on_progress(table)

        # Among many tables, each has only its own rows, as in a sync.
        children = "*.*" if shared else None
        reading = options.to(LoadOptions, exclude_children=children or options.exclude_children)
        source = open_source(self._source, reading, self.stop)
        with self._holding(source), ExitStack() as stack:
            copy = self._open_copy(source, options, children)
            stack.enter_context(self._holding(copy))
            if shared and isinstance(source, TableSource):
                options = shared.narrowed(options, source.describe().names, copy.describe().names)
            found = compare(source, copy, options, self.stop, progress)
            seen.compared(_comparison(found), source, copy)
        return found

    def _open_copy(
        self, source: TableSource | Source, options: DiffOptions, children: str | None
    ) -> TableSource:
        table, sql = options.destination_table, options.destination_sql
        connector = self._connector(self._destination, children)
        if not (table or sql or self._is_one_table(connector)):
            own = source if isinstance(source, TableSource) else None
            if not (own and own.table):
                raise ConfigError(
                    ("Give ", Option("destination_table"), " or ", Option("destination_sql")),
                    ": what to compare these rows with.",
                )
            table = str(own.table)
            with suppress(ConfigError):  # An end that can only be read has no store.
                table = str(connector.store(None).name_for(None, own))
        copy = connector.source(table, sql)
        if not isinstance(copy, TableSource):
            raise ConfigError(Option("destination_sql"), " must be a SELECT, which writes nothing.")
        return copy

    def _is_one_table(self, end: str | Connector) -> bool:
        """A file needs no table's name, and a database does."""
        try:
            self._connector(end).source(None, None).close()
        except ConfigError:
            return False
        return True

    def _connector(self, end: str | Connector, children: str | None = None) -> Connector:
        return set_up_connector(
            end, self._options.to(LoadOptions, exclude_children=children), self.stop
        )

    def _watch(self, table: str | None, destination_table: str | None) -> Watch:
        options = self._options
        table = "query" if options.sql else table
        other = "query" if options.destination_sql else destination_table or options.table
        return watch(Work("diff", self._source, self._destination, table, other))

    @contextmanager
    def _holding(self, end: TableSource | Source) -> Iterator[None]:
        if not isinstance(end, TableSource):
            yield
            return
        self._opened.append(end)
        with closing(end):
            yield
        self._opened.remove(end)


def _comparison(table: TableDiff) -> Comparison:
    return Comparison(
        rows=None if table.only_in else table.source_rows,
        missing=table.missing,
        extra=table.extra,
        changed=table.changed,
        columns=list(table.changed_columns),
        notes=table.notes,
    )
