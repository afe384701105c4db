"""Finds a source's changed rows by their fingerprints, which its server computes."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import pyarrow as pa

from airflow_ferry.core.mover import as_source
from airflow_ferry.core.sql.divisible import FINGERPRINT, DivisibleSource
from airflow_ferry.core.tables.changed_rows import Trace, Tracing
from airflow_ferry.core.tables.fingerprints import MOST_CHANGES, SOURCE, Comparison
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import ChangedRows, Part
from airflow_ferry.core.tables.window import Window

log = logging.getLogger(__name__)

_LAST = 0
"""The origin of the last read's fingerprints."""


class FingerprintedRows(ChangedRows):
    """:param columns: those in which a change counts."""

    def __init__(self, source: DivisibleSource, columns: Sequence[Column], tracing: Tracing):
        self.name, self.source, self.tracing = source.name, source, tracing
        self._columns = columns
        self._is_held = False

    def describe(self) -> Schema:
        return self.source.describe()

    def read(self, columns: Sequence[Column]) -> Part:
        for part in self.split(columns):
            yield from part

    def split(
        self,
        columns: Sequence[Column],
        *,
        window: Window | None = None,
        readers: int = 1,
        native: bool = False,
    ) -> list[Part]:
        if not self.tracing.may_hash:
            log.info("Every row of %s is read, since its hash would betray a mask.", self.name)
            return self.source.split(columns, readers=readers, native=native)
        if self.tracing.last and (condition := self._is_new(self.tracing.last)):
            return [self.rows_where(condition, columns, native)]
        return [self._all(columns)]

    def keys(self, columns: Sequence[Column], *, native: bool) -> Part:
        self.hold()
        yield from self.rows_where("", columns, native)

    def estimate(self) -> int | None:
        return None if self.tracing.last else self.source.estimate()

    def interrupt(self) -> None:
        self.source.interrupt()

    def hold(self) -> None:
        """Make all reads see one moment, as they do anyway in a snapshot that is shared."""
        if not (self._is_held or self.source.lender):
            self.source.release()  # A load that started over may have left one that is cut.
            self.source.hold_snapshot()
        self._is_held = True

    def rows_where(self, condition: str, columns: Sequence[Column], native: bool) -> Part:
        return self.fetch(self.source.select(columns, condition, native=native), columns, native)

    def fetch(self, select: str, columns: Sequence[Column], native: bool) -> Part:
        with self.source.reporting():
            yield from self.source.fetch(select, columns, native)

    def _is_new(self, last: Trace) -> str | None:
        """The condition for the rows that the last read did not give. None if they are many."""
        if not last.fingerprints:
            return None
        self.hold()
        trace = Trace()
        for _ in self._noting([], trace):
            self.source.db.stop.check()
        rows = max(len(last.fingerprints), len(trace.fingerprints))
        with closing(Comparison(rows, self.source.db.stop)) as comparison:
            for origin, each in ((_LAST, last), (SOURCE, trace)):
                comparison.add(origin, as_source(each.fingerprints.batches()))
            found = comparison.differences(MOST_CHANGES)
        if found is None:
            log.info("Over %s rows of %s have changed, so all are read.", MOST_CHANGES, self.name)
            return None
        new, dialect = found.get(SOURCE, []), self.source.range_dialect
        self.tracing.next, self.tracing.expected = trace if found else last, len(new)
        fingerprint = dialect.fingerprint(self.source, self._columns)
        return dialect.is_among(fingerprint, new) if new else "1 = 0"

    def _all(self, columns: Sequence[Column]) -> Part:
        """With their fingerprints in one statement, since not every table has a snapshot."""
        trace = Trace()
        yield from self._noting(columns, trace)
        self.tracing.next = trace

    def _noting(self, columns: Sequence[Column], trace: Trace) -> Part:
        with self._fingerprinted(), closing(self.source.read([*columns, FINGERPRINT])) as batches:
            for batch in batches:
                assert isinstance(batch, pa.RecordBatch)
                trace.fingerprints.add(batch.column(len(columns)))
                yield batch.remove_column(len(columns))

    @contextmanager
    def _fingerprinted(self) -> Iterator[None]:
        self.source.add_fingerprint(self._columns)
        try:
            yield
        finally:
            self.source.computed = {}
