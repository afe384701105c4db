"""Lets a writer pull batches in one long statement, while the mover pushes them."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.mover import Batch, Destination, StopSignal
from airflow_ferry.core.mover.stop import POLL_SECONDS
from airflow_ferry.core.tables.destination import Sink

_END = object()


class Feed(Destination):
    """`persist` prepares a batch while the sink's writers are busy with the one before.

    A batch that cannot be prepared may be skipped. A writer's error always fails the move.
    """

    batch_format = "any"

    def __init__(self, sink: Sink, prepare: Callable[[Batch], Any], stop: StopSignal) -> None:
        self._sink = sink
        self._prepare = prepare
        self._stop = stop
        self._halted = StopSignal()
        self._queue: queue.Queue[Any] = queue.Queue(len(sink.writers))
        self._threads: list[threading.Thread] = []
        self.failure: BaseException | None = None

    def initialize(self) -> None:
        for writer in self._sink.writers:
            run = copy_context().run
            thread = threading.Thread(None, run, "ferry_feed", (self._run, writer), daemon=True)
            thread.start()
            self._threads.append(thread)

    def persist(self, batch: Batch) -> None:
        self._put(self._prepare(batch))

    def commit(self) -> None:
        for _ in self._threads:
            self._put(_END)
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
            batches = self._batches()
            writer(batches)
            if next(batches, _END) is not _END:
                raise FerryError("The destination's writer returned before the last batch.")
        except BaseException as error:
            self.failure = self.failure or error

    def _batches(self) -> Iterator[Any]:
        while True:
            self._halted.check()
            try:
                payload = self._queue.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if payload is _END:
                return
            yield payload

    def _put(self, payload: Any) -> None:
        while True:
            self._check()
            with suppress(queue.Full):
                return self._queue.put(payload, timeout=POLL_SECONDS)

    def _check(self) -> None:
        self._stop.check()
        self._halted.check()
        if self.failure:
            raise self.failure
