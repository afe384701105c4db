"""A source whose server spells each row as a line, so that rows can be matched unparsed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from typing import ClassVar

import pyarrow as pa

from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.window import Window


class LineSource(ABC):
    line_form: ClassVar[str]
    """In one form, equal lines of columns of the same types are equal rows."""

    @abstractmethod
    def read_lines(
        self, columns: Sequence[Column], window: Window | None, flags: Mapping[str, bool]
    ) -> Generator[list[bytes], None, None]:
        """Yield the rows in which each of `flags` is as given. A null flag is false."""

    @abstractmethod
    def parse_lines(self, lines: Sequence[bytes], columns: Sequence[Column]) -> pa.RecordBatch:
        """The batch that `read` would have given for these rows."""
