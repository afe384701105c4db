"""Lets a writer pull batches in one long statement, while the mover pushes them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.mover import Batch, Destination, StopSignal
from airflow_ferry.core.mover.channel import Channel
from airflow_ferry.core.mover.stop import POLL_SECONDS, start_thread
from airflow_ferry.core.tables.rows import Sink


class SinkDestination(Destination):
    """`persist` prepares a batch while the sink's writers are busy with the one before.

    A batch that cannot be prepared may be skipped. A writer's error always fails the move.
    """

    batch_format = "any"

    def __init__(self, sink: Sink, prepare: Callable[[Batch], Any], stop: StopSignal) -> None:
        self._sink = sink
        self._prepare = prepare
        self._stop = stop
        self._halted = StopSignal()
        self._channel = Channel(len(sink.writers), self._check)
        self._threads: list[threading.Thread] = []
        self.failure: BaseException | None = None

    def initialize(self) -> None:
        for writer in self._sink.writers:
            self._threads.append(start_thread("ferry_sink", self._run, writer))

    def persist(self, batch: Batch) -> None:
        self._channel.put(self._prepare(batch))

    def commit(self) -> None:
        self._channel.end(len(self._threads))
        for thread in self._threads:
            while thread.is_alive():
                self._check()
                thread.join(POLL_SECONDS)
        self._check()

    def interrupt(self) -> None:
        self._halted.set()
        self._sink.interrupt()

    def close(self) -> None:
        # The caller goes on to close the writers' connections, which must be idle by then.
        self._halted.set()
        for thread in self._threads:
            thread.join()

    def _run(self, writer: Callable[[Iterator[Any]], None]) -> None:
        try:
            batches = iter(self._channel)
            writer(batches)
            for _ in batches:
                raise FerryError("The destination's writer returned before the last batch.")
        except BaseException as error:
            self.failure = self.failure or error

    def _check(self) -> None:
        self._stop.check()
        self._halted.check()
        if self.failure:
            raise self.failure
