"""Divides rows into partitions, and into files of bounded size. It knows nothing of commits."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import IO, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.writer import GROUP_BYTES, Writer
from airflow_ferry.core.tables.batch_file import BatchFile
from airflow_ferry.core.tables.source import gathered

P = TypeVar("P", bound=Hashable)

_SORTED_BYTES = 16 << 20


def partitioned(
    batches: Iterable[pa.RecordBatch],
    keys_of: Callable[[pa.RecordBatch], Sequence[pa.Array]],
    partition_of: Callable[[tuple[object, ...]], P],
) -> Generator[tuple[P, Iterator[pa.RecordBatch]], None, None]:
    """Yield each partition once, with its rows in their order.

    The rows wait in a temporary file, so that one partition at a time is open, in whatever order
    they come. If `keys_of` gives no arrays, they stream straight through.

    :param partition_of: names the partition that has these values of the keys.
    """
    batches = filter(len, batches)
    if (first := next(batches, None)) is None:
        return
    batches = chain([first], batches)
    if not keys_of(first):
        yield partition_of(()), batches
        return
    places: dict[P, array[int]] = {}
    with closing(BatchFile()) as spool:
        for run in gathered(batches, _SORTED_BYTES):
            rows = pa.concat_batches(run)
            run.clear()
            for values, part in _groups(rows, keys_of(rows)):
                places.setdefault(partition_of(values), array("q")).append(spool.add(part))
        for partition, positions in places.items():
            yield partition, map(spool.at, positions)


def _groups(
    rows: pa.RecordBatch, keys: Sequence[pa.Array]
) -> Iterator[tuple[tuple[object, ...], pa.RecordBatch]]:
    groups = pa.repeat(pa.scalar(0, pa.int32()), len(rows))
    for key in keys:
        coded = key.dictionary_encode(null_encoding="encode")
        spread = pc.multiply(groups.cast(pa.int64()), len(coded.dictionary))
        groups = pc.add(spread, coded.indices).dictionary_encode().indices
    order, start = pc.sort_indices(groups), 0
    for count in groups.take(order).value_counts().field("counts").to_pylist():
        picks = order[start : start + count]
        yield tuple(key[picks[0].as_py()].as_py() for key in keys), rows.take(picks)
        start += count


class BoundedFiles:
    """Writes files that end once they have `size` bytes, and so have at most a quarter more."""

    def __init__(self, writer: Writer, size: int) -> None:
        self._size, self._step = size, min(GROUP_BYTES, size // 16)
        self._writer = replace(writer, group_bytes=self._step)
        self._writer.prepare()

    def pieces(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The same rows, in batches that are small beside a file."""
        for batch in batches:
            if batch.nbytes <= self._step or len(batch) == 1:
                yield batch
            else:
                yield from self.pieces([batch[: len(batch) // 2], batch[len(batch) // 2 :]])

    def fill(
        self,
        file: IO[bytes],
        pieces: Iterator[pa.RecordBatch],
        on_written: Callable[[pa.RecordBatch], None],
    ) -> None:
        """Write one whole file. The pieces that it has no room for are left for the next."""
        names = [column.name for column in self._writer.columns]

        def encoded() -> Iterator[object]:
            for piece in pieces:
                self._writer.stop.check()
                on_written(piece)
                yield self._writer.encode(piece.select(names))
                if file.tell() >= self._size:
                    return

        self._writer.write(file, encoded())
