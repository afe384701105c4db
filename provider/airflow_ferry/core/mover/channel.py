"""The queue between threads."""

from __future__ import annotations

import queue
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from airflow_ferry.core.mover.stop import POLL_SECONDS

_END = object()


class Channel:
    """A bounded queue that several threads iterate over. A wait ends as soon as `check` raises."""

    def __init__(self, size: int, check: Callable[[], None]) -> None:
        self._queue: queue.Queue[Any] = queue.Queue(size)
        self._check = check

    def put(self, item: Any) -> None:
        while True:
            self._check()
            with suppress(queue.Full):
                return self._queue.put(item, timeout=POLL_SECONDS)

    def end(self, takers: int) -> None:
        """End that many iterations, once the items are taken."""
        for _ in range(takers):
            self.put(_END)

    def __iter__(self) -> Iterator[Any]:
        while (item := self._get()) is not _END:
            yield item

    def _get(self) -> Any:
        while True:
            self._check()
            with suppress(queue.Empty):
                return self._queue.get(timeout=POLL_SECONDS)
