"""What a change has done to its table: told in the stats, and held to the user's limits."""

from __future__ import annotations

from fractions import Fraction

from airflow_ferry.core.errors import ConfigError, FerryError, Option
from airflow_ferry.core.tables.limits import parse_limit
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.store import StoredTable
from airflow_ferry.core.tables.strategies import Append, Counts, Reconcile, Replace, Strategy


class GuardTripped(FerryError):
    """The rows are not as many as `min_rows` or `max_deleted` asks, so nothing was committed."""


def check_min_rows(options: LoadOptions, table: object, rows: int) -> None:
    if rows < options.min_rows:
        raise GuardTripped(
            f"The source gave {_rows(rows)} for {table}, and ",
            (Option("min_rows"), f" is {options.min_rows:,}. Nothing was changed."),
            " Look at the source, or lower the limit.",
        )


class Guards:
    """Making one refuses a `max_deleted` that the store could not be held to."""

    def __init__(
        self, table: StoredTable, strategy: Strategy, pipeline: Pipeline, *, is_new: bool
    ) -> None:
        self.counts = Counts()
        self._table, self._strategy, self._is_new = table.name, strategy, is_new
        self._options, self._stats = pipeline.options, pipeline.stats
        given = self._options.max_deleted
        self._limit = (
            None if given is None or is_new or not strategy.deletes else parse_limit(given)
        )
        self._before: int | None = None
        if self._limit is not None and not isinstance(strategy, Reconcile):
            self._before = table.count()
            if self._before is None:
                raise self._uncounted()

    def check(self, rows: int) -> None:
        """:param rows: how many the source gave, with those that it found unchanged."""
        counts = self._completed(rows)
        check_min_rows(self._options, self._table, rows)
        if self._limit is not None:
            self._check_deleted(counts, rows, self._limit)
        stats = self._stats
        stats.rows_inserted, stats.rows_updated = counts.inserted, counts.updated
        stats.rows_deleted = counts.deleted

    def _completed(self, rows: int) -> Counts:
        """Some counts follow from the strategy alone."""
        strategy = self._strategy
        if self.counts.inserted is not None or strategy.key or self._options.incremental_key:
            return self.counts
        if self._is_new or isinstance(strategy, Append):
            return Counts(rows, 0, 0)
        return Counts(rows, 0, self._before) if isinstance(strategy, Replace) else self.counts

    def _check_deleted(self, counts: Counts, rows: int, limit: int | Fraction) -> None:
        if counts.inserted is None or counts.deleted is None:
            raise self._uncounted()
        lost = counts.deleted
        before = rows - counts.inserted + lost if self._before is None else self._before
        if isinstance(self._strategy, Replace) or not self._strategy.key:
            lost -= counts.inserted  # Nothing tells which of them have come back.
        if lost > (limit * before if isinstance(limit, Fraction) else limit):
            raise GuardTripped(
                f"{self._table} would lose {lost:,} of its {_rows(before)}, and ",
                (Option("max_deleted"), f" is {self._options.max_deleted}. Nothing was changed."),
                " Look at the source. If they are to go, raise the limit for one run.",
            )

    def _uncounted(self) -> ConfigError:
        return ConfigError(
            f"Ferry cannot count the rows that {self._table} would lose. Leave ",
            (Option("max_deleted"), " out, or use ", Option("min_rows"), "."),
        )


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
