"""Runs a load's moves, and keeps their counts as those of the whole load."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from airflow_ferry.core.mover import Batch, DataMover, Destination, MoveStats, Source, StopSignal
from airflow_ferry.core.tables.options import LoadOptions

Progress: TypeAlias = Callable[[MoveStats, int | None], None]
"""Gets the stats so far, and roughly how many rows there will be if that is known."""


class Moves:
    """The last move counts, together with the one that filled a spool before it."""

    def __init__(
        self, options: LoadOptions, stop: StopSignal, on_progress: Progress | None
    ) -> None:
        self._options, self._stop, self._on_progress = options, stop, on_progress
        self.stats = MoveStats()
        self.spooled: MoveStats | None = None
        self._started = time.monotonic()

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def run(
        self,
        rows: Source,
        destination: Destination,
        *,
        estimate: Callable[[], int | None],
        is_spooling: bool,
        transform: Callable[[Any], Batch] | None,
        fatal: Callable[[Exception], bool],
    ) -> None:
        options, handler = self._options, self._options.destination_error_handler
        expected = estimate() if self._on_progress else None

        def report(move: MoveStats) -> None:
            self._count(move)
            if self._on_progress:
                written = 0 if is_spooling else move.rows_written
                self._on_progress(replace(self.stats, rows_written=written), expected)

        DataMover(
            rows,
            destination,
            options.source_parallelism,
            options.destination_parallelism,
            options.source_error_handler,
            handler and (lambda error: not fatal(error) and handler(error)),
            transform=transform,
            transform_format="any",
            on_progress=report,
            stop=self._stop,
        ).move()
        if is_spooling:
            self.spooled = replace(self.stats)

    def counted(self, rows: Source) -> Iterator[Batch]:
        """A move on the caller's own thread."""
        move = MoveStats()
        self._count(move)
        self._stop.check()
        while len(batch := rows.get_data()):
            yield batch
            move.rows_read = move.rows_written = move.rows_read + len(batch)
            self._count(move)
            if self._on_progress:
                self._on_progress(replace(self.stats), None)
            self._stop.check()

    def _count(self, move: MoveStats) -> None:
        load, first, before = self.stats, self.spooled or move, self.spooled or MoveStats()
        load.rows_read, load.rows_filtered = first.rows_read, first.rows_filtered
        load.rows_written = move.rows_written
        load.rows_skipped = before.rows_skipped + move.rows_skipped
        load.source_errors = before.source_errors + move.source_errors
        load.destination_errors = before.destination_errors + move.destination_errors
        load.duration = self.elapsed()
