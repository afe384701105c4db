"""Rows that are in data files already."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from airflow_ferry.core.connectors.lake.data_file import NewFile
from airflow_ferry.core.connectors.lake.layout import Layout
from airflow_ferry.core.connectors.lake.reading import read
from airflow_ferry.core.tables.parked import ParkedRows
from airflow_ferry.core.tables.rows import Rows
from airflow_ferry.core.tables.schema import Column


@dataclass(frozen=True)
class Written:
    """:param source: the rows that they are, which are not read again."""

    source: Rows
    layout: Layout
    files: Sequence[NewFile]
    loads: Mapping[str, Sequence[str]] = field(default_factory=dict)
    plan: str = ""
    """If the ranges of this plan wrote them: the paths that each of their loads has."""

    def batches(self, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
        for file in self.files:
            yield from read(self.layout, file, columns)


class WrittenRows(ParkedRows):
    def __init__(self, written: Written) -> None:
        self._rows, self._written = written.source, written

    def encoded(self, encode: Callable[[pa.RecordBatch], Any]) -> Generator[Any, None, None]:
        yield from map(encode, self._written.batches(self.columns))
