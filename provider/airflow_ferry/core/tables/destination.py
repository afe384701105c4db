"""What a connector gives a load to write to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from airflow_ferry.core.tables.schema import Column

if TYPE_CHECKING:
    from airflow_ferry.core.tables.intake import Intake


class TableDestination(ABC):
    """A table or a file that takes a whole load, or none of it."""

    name: str
    """What messages call it. Never holds a secret."""

    @abstractmethod
    def load(self, intake: Intake) -> None:
        """Stage the rows with `intake.write`, then publish them as `intake.options` say.

        Call `intake.stop.check()` just before publishing. On any error, leave the old rows.
        """

    def interrupt(self) -> None:  # noqa: B027
        """Wake any call that is blocked. Called from another thread."""

    def close(self) -> None:  # noqa: B027
        """Let go of connections, locks and files."""


@dataclass(frozen=True, kw_only=True)
class Sink:
    """Where the batches of one load go, before they are published."""

    columns: Sequence[Column]
    """One for each column of `intake.schema`, in its order. Values are made to fit these."""
    writers: Sequence[Callable[[Iterator[Any]], None]]
    """Each runs on a thread of its own and consumes a share of the encoded batches.

    If the load fails, the iterator raises, so that a writer never takes a part for the whole.
    """
    encode: Callable[[pa.RecordBatch], Any] = lambda batch: batch
    check: Callable[[pa.Array, Column], None] = lambda values, column: None
    """Raises `Misfit` for values that the column's type admits but the system would change."""
    native: bool = False
    """The writers also take the source's `NativeBatch`, unencoded."""
    interrupt: Callable[[], None] = lambda: None
