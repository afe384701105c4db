"""Works on several tables at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from airflow_ferry.core.mover.stop import POLL_SECONDS, MoveStopped, start_thread
from airflow_ferry.core.tables.snapshot import SnapshotLost

T = TypeVar("T")


def side_by_side(
    items: Iterable[T], work: Callable[[T], None], threads: int, halt: Callable[[], None]
) -> None:
    """Do the work for each item, or raise the error that ended it.

    :param halt: makes the work that is still going on fail.
    """
    waiting = deque(items)
    causes: list[BaseException] = []
    effects: list[BaseException] = []

    def take() -> list[T]:
        with suppress(IndexError):
            return [] if causes or effects else [waiting.popleft()]
        return []

    def serve() -> None:
        try:
            for [item] in iter(take, []):
                work(item)
        except (SnapshotLost, MoveStopped) as error:
            effects.append(error)
        except BaseException as error:
            causes.append(error)

    for thread in [start_thread("ferry_table", serve) for _ in range(min(threads, len(waiting)))]:
        while thread.is_alive():
            thread.join(POLL_SECONDS)
            if causes:
                halt()
    if causes or effects:
        raise [*causes, *effects][0]
