"""What a load of files does beside loading their rows."""

from __future__ import annotations

from typing import Any

from airflow_ferry.core.tables.load.new_files import NewFiles
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.rejects import RejectedRows
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.store import Change, StoredTable, TableStore


class FileSteps:
    """For any other source, these do nothing."""

    def __init__(self, store: TableStore[Any], pipeline: Pipeline) -> None:
        self._new = NewFiles(store, pipeline) if pipeline.options.new_files_only else None
        self._rejects = RejectedRows(store, pipeline) if RejectedRows.applies(pipeline) else None

    @property
    def rejected(self) -> int:
        return self._rejects.count if self._rejects else 0

    def choose(self, table: StoredTable) -> None:
        """Called in each session, before anything else looks at the source."""
        if self._new:
            self._new.choose(table)
        if self._rejects:
            self._rejects.check(table)

    def tables(self, table: TableName) -> list[TableName]:
        """All that the load may write."""
        return [table, *(self._rejects.tables(table) if self._rejects else ())]

    def changes(self, change: Change[Any]) -> list[Change[Any]]:
        """What to publish for the load's own change."""
        change = self._new.recorded(change) if self._new else change
        return self._rejects.beside(change) if self._rejects else [change]
