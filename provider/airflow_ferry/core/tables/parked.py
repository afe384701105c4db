"""Rows that have been read already, and wait on the local disk."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any

import pyarrow as pa

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.mover import MoveStats, NativeBatch, StopSignal
from airflow_ferry.core.tables.batch_file import BatchFile
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.rows import Rows, Sink
from airflow_ferry.core.tables.schema import Column, Schema, batch_of
from airflow_ferry.core.tables.source import read_ahead


class ParkedRows:
    """Making one reads the rows. Any number of them may share a file.

    :param is_brief: as a `Sink` has it.
    """

    def __init__(
        self, rows: Rows, file: BatchFile, stop: StopSignal, *, is_brief: bool = False
    ) -> None:
        self._rows, self._file, self._stop = rows, file, stop
        self._places: list[int] = []

        def park(batches: Iterator[Any]) -> None:
            self._places.extend(map(file.add, batches))

        rows.write(Sink(writers=[park], is_brief=is_brief))

    @property
    def columns(self) -> Sequence[Column]:
        return self._rows.columns

    @property
    def schema(self) -> Schema:
        return self._rows.schema

    @property
    def options(self) -> LoadOptions:
        return self._rows.options

    @property
    def stats(self) -> MoveStats:
        return self._rows.stats

    @property
    def name(self) -> str:
        return self._rows.name

    @property
    def left_out(self) -> set[str]:
        return self._rows.left_out

    def source_keys(self) -> AbstractContextManager[Rows | None]:
        return self._rows.source_keys()

    def write(self, sink: Sink) -> None:
        def encode(batch: pa.RecordBatch) -> Any:
            if sink.columns is not None:
                batch = batch_of(sink.columns, Column.fit, batch.columns, self.columns)
            return sink.encode(batch)

        first, *others = sink.writers
        with closing(self.encoded(encode)) as batches:
            first(batches)
            if next(batches, None) is not None:
                raise FerryError("The destination's writer returned before the last batch.")
        for writer in others:
            writer(iter(()))

    def encoded(self, encode: Callable[[pa.RecordBatch], Any]) -> Generator[Any, None, None]:
        def batches() -> Generator[Any, None, None]:
            for place in self._places:
                self._stop.check()
                batch = self._file.at(place)
                yield batch if isinstance(batch, NativeBatch) else encode(batch)

        return read_ahead(batches()) if len(self._places) > 1 else batches()
