"""What the writers of all formats share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.errors import FerryError, Message, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.schema import Column

GROUP_BYTES = 16 << 20


@dataclass(kw_only=True)
class Writer(ABC):
    """Writes the whole of one new file, which for an append starts with the old one's rows."""

    location: Location
    options: FileOptions
    columns: Sequence[Column]
    """The load's columns. `prepare` may give them the types that the file has."""
    exists: bool = False
    is_appending: bool = False
    is_frozen: bool = False
    cleared: Collection[str] = ()
    """The columns that become null in the old rows."""
    stop: StopSignal
    group_bytes: int = GROUP_BYTES
    """The most that a format gathers before it writes, as Parquet does for a row group."""

    @abstractmethod
    def prepare(self) -> None:
        """Look at the old file, if it matters, and refuse what does not suit it."""

    @abstractmethod
    def encode(self, batch: pa.RecordBatch) -> Any:
        """Do the work that needs no file. Several threads may call this."""

    @abstractmethod
    def write(self, file: IO[bytes], encoded: Iterable[Any]) -> None: ...

    def remedy(self, name: str) -> Message | None:
        """The way out for a value that does not fit this column, if not the usual one."""
        return None

    def added_to(self, old: Collection[str]) -> list[str]:
        """The columns that the file gains."""
        added = [column.name for column in self.columns if column.name not in old]
        if added and self.is_frozen:
            raise FerryError(
                f"{self.location} has no column {added[0]!r}, and ",
                (Option("schema_contract"), " is 'freeze'. Leave it out with "),
                (Option("exclude_columns"), ", or use ", Option("schema_contract", "evolve"), "."),
            )
        return added
