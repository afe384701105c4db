"""The threads that carry batches from a source to a destination."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, TypeAlias

from airflow_ferry.core.errors import ConfigError, FerryError, Option
from airflow_ferry.core.mover.channel import Channel
from airflow_ferry.core.mover.contracts import (
    Batch,
    BatchFormat,
    Destination,
    Source,
    as_source,
    detached,
)
from airflow_ferry.core.mover.formats import check_batch, in_format
from airflow_ferry.core.mover.stats import MoveStats
from airflow_ferry.core.mover.stop import POLL_SECONDS, StopSignal, start_thread

log = logging.getLogger(__name__)

ErrorHandler: TypeAlias = Callable[[Exception], bool]
Transform: TypeAlias = Callable[[Any], Batch]

# A source that fails this often in a row is broken, whatever the error handler says.
MAX_FAILURES_IN_A_ROW = 20
# How long a stopped move waits for calls that cannot be interrupted before it leaves them behind.
GRACE_SECONDS = 2.0
PROGRESS_SECONDS = 0.2


class DataMover:
    """Moves every batch of a source to a destination.

    :param source: a `Source`, or an iterable of batches.
    :param destination: a `Destination`.
    :param source_parallelism: how many threads call `get_data()`.
    :param destination_parallelism: how many threads call `persist()`.
    :param source_error_handler: gets each error of `get_data()`; True goes on, False stops.
    :param destination_error_handler: the same for `persist()`; going on skips that batch.
    :param transform: gets each batch and returns the batch to persist.
    :param transform_format: whether `transform` gets `"dicts"` or `"arrow"`.
    :param on_progress: gets the stats so far, a few times a second, on the calling thread.
    :param stop: a signal that stops this move, as `stop()` does.
    """

    def __init__(
        self,
        source: Source | Iterable[Batch],
        destination: Destination,
        source_parallelism: int = 1,
        destination_parallelism: int = 1,
        source_error_handler: ErrorHandler | None = None,
        destination_error_handler: ErrorHandler | None = None,
        *,
        transform: Transform | None = None,
        transform_format: BatchFormat = "dicts",
        on_progress: Callable[[MoveStats], None] | None = None,
        stop: StopSignal | None = None,
    ) -> None:
        if min(source_parallelism, destination_parallelism) < 1:
            raise ConfigError(
                (Option("source_parallelism"), " and ", Option("destination_parallelism")),
                " must be 1 or more.",
            )
        if isinstance(destination, type) or not hasattr(destination, "persist"):
            raise ConfigError("The destination must be an object with a persist(batch) method.")
        self.source = as_source(source)
        self.destination = destination
        self.source_parallelism = source_parallelism
        self.destination_parallelism = destination_parallelism
        self.source_error_handler = source_error_handler
        self.destination_error_handler = destination_error_handler
        self.transform = transform
        self.transform_format = transform_format
        self.on_progress = on_progress
        self.stop_signal = stop or StopSignal()

    def move(self) -> MoveStats:
        """Run the move to its end. If it fails or is stopped, raise and commit nothing."""
        return _Move(self).run()

    def stop(self) -> None:
        """Make `move()` raise `MoveStopped`. Returns at once; safe in a signal handler."""
        self.stop_signal.set()


class _Move:
    """One run of a mover."""

    def __init__(self, mover: DataMover) -> None:
        self._mover = mover
        self._stats = MoveStats()
        self._counting = threading.Lock()
        self._readers_left = mover.source_parallelism
        self._threads: list[threading.Thread] = []
        self._errors: list[BaseException] = []
        self._halted = StopSignal()
        self._channel = Channel(mover.destination_parallelism + 1, self._halted.check)
        self._started = time.monotonic()

    def run(self) -> MoveStats:
        mover = self._mover
        with ExitStack() as cleanup:
            for end in (mover.source, mover.destination):
                mover.stop_signal.check()
                cleanup.callback(_call_quietly, end, "close")
                _call(end, "initialize")
            try:
                self._start(self._read, mover.source_parallelism)
                self._start(self._write, mover.destination_parallelism)
                self._supervise()
                self._check_counts()
                _call(mover.destination, "commit")
            except BaseException:  # Also Ctrl-C, and Airflow's timeout, raised by a signal.
                self._halt()
                raise
        self._report()
        return self._stats

    def _start(self, work: Callable[[], None], count: int) -> None:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._errors.append(error)
                self._halted.set()

        for number in range(count):
            self._threads.append(start_thread(f"ferry{work.__name__}_{number}", guarded))

    def _supervise(self) -> None:
        reported = time.monotonic()
        while True:
            running = next((thread for thread in self._threads if thread.is_alive()), None)
            self._mover.stop_signal.check()
            if self._errors:
                raise self._errors[0]
            if running is None:
                return
            running.join(POLL_SECONDS)
            if time.monotonic() - reported >= PROGRESS_SECONDS:
                reported = time.monotonic()
                self._report()

    def _halt(self) -> None:
        self._halted.set()
        _call_quietly(self._mover.source, "interrupt")
        _call_quietly(self._mover.destination, "interrupt")
        deadline = time.monotonic() + GRACE_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _read(self) -> None:
        mover = self._mover
        while len(batch := self._fetch()):
            rows = len(batch)
            self._count(rows_read=rows)
            if mover.transform:
                batch = mover.transform(in_format(batch, mover.transform_format))
                check_batch(batch, "transform")
                self._count(rows_filtered=rows - len(batch))
            if len(batch):
                self._channel.put(batch)
        with self._counting:
            self._readers_left -= 1
            is_last = not self._readers_left
        if is_last:
            self._channel.end(mover.destination_parallelism)

    def _fetch(self) -> Batch:
        failures = 0
        while True:
            self._halted.check()
            try:
                batch = self._mover.source.get_data()
            except Exception as error:
                self._handle(error, self._mover.source_error_handler)
                self._count(source_errors=1)
                failures += 1
                if failures == MAX_FAILURES_IN_A_ROW:
                    error.add_note(f"The source failed {failures} times in a row.")
                    raise
                self._halted.sleep(0.02 * (failures - 1))
            else:
                check_batch(batch, "The source")
                return detached(batch)

    def _write(self) -> None:
        destination = self._mover.destination
        wanted = getattr(destination, "batch_format", Destination.batch_format)
        for batch in self._channel:
            rows = len(batch)
            try:
                destination.persist(in_format(batch, wanted))
            except Exception as error:
                self._handle(error, self._mover.destination_error_handler)
                self._count(destination_errors=1, rows_skipped=rows)
            else:
                self._count(rows_written=rows)

    def _handle(self, error: Exception, handler: ErrorHandler | None) -> None:
        if self._halted.is_set or handler is None or not handler(error):
            raise error
        log.warning("Going on after a %s, as the error handler asked.", type(error).__name__)

    def _count(self, **increments: int) -> None:
        with self._counting:
            for name, increment in increments.items():
                setattr(self._stats, name, getattr(self._stats, name) + increment)

    def _check_counts(self) -> None:
        stats = self._stats
        lost = stats.rows_read - stats.rows_written - stats.rows_filtered - stats.rows_skipped
        if lost:
            raise FerryError(
                f"{stats.rows_read:,} rows were read but {stats.rows_written:,} were written."
                " Is a batch changed after it is returned? Return a new list each time."
            )

    def _report(self) -> None:
        self._stats.duration = time.monotonic() - self._started
        if self._mover.on_progress:
            self._mover.on_progress(self._stats)


def _call(end: object, method: str) -> None:
    """Call an optional method: an end need not inherit from `Source` or `Destination`."""
    if hasattr(end, method):
        getattr(end, method)()


def _call_quietly(end: object, method: str) -> None:
    """Clean up without hiding the first error, or failing a move that has committed."""
    try:
        _call(end, method)
    except Exception as error:
        log.warning("%s.%s() failed with %s.", type(end).__name__, method, type(error).__name__)
