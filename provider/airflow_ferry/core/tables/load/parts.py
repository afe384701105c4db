"""Hands the parts of a table to the mover's readers."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing

from airflow_ferry.core.mover import Batch, IterableSource, NativeBatch, Source
from airflow_ferry.core.tables.source import BATCH_ROWS, Part


class PartsSource(Source):
    """Each reading thread takes a part, reads it to its end, and takes the next."""

    def __init__(self, parts: Sequence[Part], interrupt: Callable[[], None]) -> None:
        self._parts = [IterableSource(_capped(part)) for part in parts]
        self._waiting = deque(self._parts)
        self._mine = threading.local()
        self._interrupt = interrupt

    def get_data(self) -> Batch:
        while True:
            if hasattr(self._mine, "part") and len(batch := self._mine.part.get_data()):
                return batch
            try:
                self._mine.part = self._waiting.popleft()
            except IndexError:
                return []

    def interrupt(self) -> None:
        self._interrupt()

    def close(self) -> None:
        for part in self._parts:
            part.close()


def _capped(part: Part) -> Part:
    with closing(part):
        for batch in part:
            if isinstance(batch, NativeBatch):
                yield batch
            else:
                yield from (batch[n : n + BATCH_ROWS] for n in range(0, len(batch), BATCH_ROWS))
