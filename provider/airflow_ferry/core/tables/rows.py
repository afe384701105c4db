"""The rows of a load, as a store sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from airflow_ferry.core.errors import Message
from airflow_ferry.core.mover import MoveStats
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.schema import Column, Schema


@dataclass(frozen=True, kw_only=True)
class Sink:
    """Where the batches of one load go."""

    writers: Sequence[Callable[[Iterator[Any]], None]]
    """Each runs on a thread of its own and consumes a share of the encoded batches.

    Without any, the rows are only searched for bad ones.
    If the load fails, the iterator raises, so that a writer never takes a part for the whole.
    Rows of the store's own `TypeSystem.family` may come as the source's `NativeBatch`, unencoded.
    """
    is_brief: bool = False
    """The rows are too few to be worth threads, and whoever writes can interrupt the source."""
    encode: Callable[[pa.RecordBatch], Any] = lambda batch: batch
    interrupt: Callable[[], None] = lambda: None
    columns: Sequence[Column] | None = None
    """What values are made to fit, if not `Rows.columns`: one for each of those, in their order."""
    remedy: Callable[[str], Message | None] = lambda column: None
    """The way out for a value that does not fit one of these columns, if not the usual one."""


@runtime_checkable
class Rows(Protocol):
    """Rows that have not been read yet."""

    @property
    def columns(self) -> Sequence[Column]:
        """The columns of each batch."""

    @property
    def schema(self) -> Schema:
        """The columns and the key as the load gives them, before they meet the table's."""

    @property
    def options(self) -> LoadOptions: ...

    @property
    def stats(self) -> MoveStats: ...

    @property
    def name(self) -> str:
        """The same for every run of the same load."""

    @property
    def left_out(self) -> set[str]:
        """The source's columns that the load does not take."""

    def write(self, sink: Sink) -> None:
        """Move every row into the sink. Let whatever it raises pass: the load may start over."""

    def source_keys(self) -> AbstractContextManager[Rows | None]:
        """The incremental key of every row of the source, if that can be read again."""
