"""Sums by key, in flat memory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Generic, Protocol, Self, TypeVar

from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.batch_file import BatchFile

MEMORY_BYTES = 4 << 20
_RUN_BYTES = 1 << 20
_ENTRY_BYTES = 120
"""What Python takes for an entry, beyond its bytes."""
_PILES = 32


class Amount(Protocol):
    def __add__(self, other: Self, /) -> Self: ...


T = TypeVar("T", bound=Amount)


class Tally(Generic[T]):
    """A sum that comes to nothing is forgotten. The oldest others go to piles on the disk.

    :param weigh: how many bytes some amounts take, if they are large.
    :param room: how many times the usual memory it may take.
    """

    def __init__(
        self,
        zero: T,
        stop: StopSignal,
        weigh: Callable[[Iterable[T]], int] = lambda amounts: 0,
        depth: int = 0,
        room: int = 1,
    ) -> None:
        self._zero, self._stop, self._weigh, self._depth = zero, stop, weigh, depth
        self._sums: dict[bytes, T] = {}
        self._piles: list[BatchFile] = []
        self._limit = room * MEMORY_BYTES
        self._most_bytes = 0

    def __contains__(self, key: bytes) -> bool:
        """Whether it has a sum in memory."""
        return key in self._sums

    def add(self, keys: Collection[bytes], amounts: Collection[T]) -> None:
        self._stop.check()
        sums, zero = self._sums, self._zero
        for key, amount in zip(keys, amounts, strict=True):
            if total := sums.pop(key, zero) + amount:
                sums[key] = total
        self._most_bytes += self._size(keys, amounts)
        if self._most_bytes > self._limit:
            # Room is made for several calls, since each weighing goes through all the sums.
            while (size := self._size(sums, sums.values())) > self._limit * 0.75 and len(sums) > 1:
                self._spill(len(sums) // 4 + 1)
            self._most_bytes = size

    def drain(self) -> Iterator[dict[bytes, T]]:
        """Yield every sum once, a few at a time, and forget them."""
        if not self._piles:
            yield from self._runs()
            return
        self._spill(len(self._sums))
        for pile in self._piles:
            tally = Tally(self._zero, self._stop, self._weigh, self._depth + 1)
            with closing(tally), closing(pile):
                for sums in pile:
                    tally.add(sums, sums.values())
                yield from tally.drain()

    def close(self) -> None:
        for pile in self._piles:
            pile.close()

    def _size(self, keys: Collection[bytes], amounts: Iterable[T]) -> int:
        return sum(map(len, keys)) + _ENTRY_BYTES * len(keys) + self._weigh(amounts)

    def _runs(self) -> Iterator[dict[bytes, T]]:
        sums, keys = self._sums, list(self._sums)
        step = len(keys) // (self._size(keys, sums.values()) // _RUN_BYTES + 1) + 1
        while keys:
            yield {key: sums.pop(key) for key in keys[-step:]}
            del keys[-step:]

    def _spill(self, count: int) -> None:
        self._piles = self._piles or [BatchFile() for _ in range(_PILES)]
        shares: list[dict[bytes, T]] = [{} for _ in self._piles]
        # Each depth takes other digits of the hash, or a pile would never be divided.
        divisor = _PILES ** (self._depth % 12)
        for key in list(islice(self._sums, count)):
            shares[hash(key) // divisor % _PILES][key] = self._sums.pop(key)
        for pile, share in zip(self._piles, shares, strict=True):
            if share:
                pile.add(share)
