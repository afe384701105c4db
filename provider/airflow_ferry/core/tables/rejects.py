"""Where a store keeps a load's bad rows, if not in a table."""

from __future__ import annotations

from typing import Protocol

import pyarrow as pa

from airflow_ferry.core.tables.names import TableName


class Rejects(Protocol):
    """For a store that cannot commit two tables as one. It is called just before the commit.

    A store that can, makes the rows a part of that commit.
    """

    def add(self, table: TableName, rows: pa.RecordBatch) -> str:
        """Keep the rows, once even if a retry brings them again, and return the place's name."""

    def clear_content(self, table: TableName) -> None:
        """Take the column `content` out of the rows that earlier loads have added."""
