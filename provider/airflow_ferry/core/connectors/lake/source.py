"""Reads a lake's table, as one commit left it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from functools import cached_property

from airflow_ferry.core.connectors.lake.data_file import DataFile
from airflow_ferry.core.connectors.lake.formats import DEFAULT_SCHEMA, Lake, is_internal
from airflow_ferry.core.connectors.lake.reading import read
from airflow_ferry.core.connectors.lake.table import LakeTable
from airflow_ferry.core.errors import ConfigError, SourceChanged, suggest
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.patterns import Relation
from airflow_ferry.core.tables.schema import Column, Schema, batch_of
from airflow_ferry.core.tables.snapshot import Snapshot
from airflow_ferry.core.tables.source import Part, TableSource
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.convert import convert


class LakeSource(TableSource):
    table: TableName

    def __init__(self, lake: Lake, table: TableName, stop: StopSignal) -> None:
        self._lake, self._stop, self.table = lake, stop, lake.resolve(table)
        self.name, self.identity = str(self.table), f"{lake.location} {self.table}"
        self.pinned: LakeTable | None = None
        """The version to read. Without one, each read takes the latest."""

    @cached_property
    def stored(self) -> LakeTable:
        """As it was first found."""
        with self._lake.reporting(f"read {self.name!r}"):
            table = LakeTable(self._lake.open(self.table), self._stop)
            if table.describe() is None:
                hint = suggest(self.name, map(str, self._lake.tables()))
                raise ConfigError(f"{self._lake.name} has no table {self.name!r}.{hint}")
            return table

    def latest(self) -> LakeTable:
        with self._lake.reporting(f"read {self.name!r}"):
            table = LakeTable(self._lake.open(self.table), self._stop)
            if table.describe() != self.describe():
                raise SourceChanged(f"The columns of {self.name} have just changed.")
            _ = table.files
        return table

    def describe(self) -> Schema:
        schema = self.stored.describe()
        assert schema is not None
        return schema

    def default_schema(self) -> str:
        return DEFAULT_SCHEMA

    def estimate(self) -> int:
        with self._lake.reporting(f"read {self.name!r}"):
            return sum(file.rows or 0 for file in self.stored.files)

    def can_filter(self, key: Column) -> bool:
        return True

    def read(self, columns: Sequence[Column]) -> Part:
        for part in self.split(columns):
            yield from part

    def split(
        self,
        columns: Sequence[Column],
        *,
        window: Window | None = None,
        readers: int = 1,
        native: bool = False,
    ) -> list[Part]:
        table = self.pinned or self.latest()
        files = [file for file in table.files if window is None or _is_read(table, file, window)]
        shares = range(max(1, min(readers, len(files))))
        return [self._rows(table, files[n :: len(shares)], columns, window) for n in shares]

    def highest(self, window: Window) -> Part:
        for part in self.split([window.key], window=window):
            yield from part

    def close(self) -> None:
        self._lake.close()

    def _rows(
        self,
        table: LakeTable,
        files: Sequence[DataFile],
        columns: Sequence[Column],
        window: Window | None,
    ) -> Part:
        names = {column.name for column in (*columns, *([window.key] if window else ()))}
        stored = [column for column in table.layout.columns if column.name in names]
        with self._lake.reporting(f"read {self.name!r}"):
            for file in files:
                with closing(read(table.layout, file, stored)) as batches:
                    for batch in batches:
                        if window:
                            batch = batch.filter(window.holds(batch[window.key.name]))
                        if len(batch):
                            yield batch_of(
                                columns,
                                lambda column, values: convert(values, column.type, asked=True),
                                (batch[column.name] for column in columns),
                            )


def _is_read(table: LakeTable, file: DataFile, window: Window) -> bool:
    """Rows whose key is null are in every window."""
    return table.may_hold(file, window) or table.layout.span(file, window.key).nulls != 0


class LakeSnapshot(Snapshot):
    """A lake has no moment of all its tables, so each is read as it was when this was taken."""

    def __init__(self, lake: Lake, stop: StopSignal) -> None:
        self.name, self.location, self._lake, self._stop = lake.name, lake.location, lake, stop
        self._sources: dict[TableName, LakeSource] = {}

    def relations(self) -> list[Relation]:
        with self._lake.reporting("list the tables"):
            names = [name for name in self._lake.tables() if not is_internal(name)]
        return [
            Relation(
                TableName(name.name, name.schema or DEFAULT_SCHEMA),
                is_visible=not name.schema,
                is_at_home=not name.schema,
            )
            for name in names
        ]

    def source(self, table: TableName) -> LakeSource:
        return self._sources.setdefault(table, LakeSource(self._lake, table, self._stop))

    def take(self, tables: Sequence[TableName], readers: int) -> None:
        for source in map(self.source, tables):
            source.pinned = source.latest()

    def close(self) -> None:
        for source in self._sources.values():
            source.pinned = None
        self._lake.close()
