"""A lake's table, as a load sees it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.lake.data_file import DataFile
from airflow_ferry.core.connectors.lake.formats import Version, is_internal
from airflow_ferry.core.connectors.lake.layout import Layout
from airflow_ferry.core.connectors.lake.reading import read
from airflow_ferry.core.connectors.lake.state import State
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.names import digest
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.state import Entry, StateKey
from airflow_ferry.core.tables.store import StoredTable
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.text import to_text


class LakeTable(StoredTable):
    def __init__(self, version: Version, stop: StopSignal) -> None:
        self.version, self.name, self.stop = version, version.name, stop
        self.exists = version.exists

    @cached_property
    def remembered(self) -> State:
        state = self.version.state
        return state.rewound() if state.commit and self.version.was_rewound() else state

    @cached_property
    def layout(self) -> Layout:
        return self.version.layout

    @cached_property
    def files(self) -> Sequence[DataFile]:
        return self.version.files if self.exists else ()

    @property
    def place(self) -> str:
        """Its folder's path or URL, by which assets and lineage know it."""
        return str(self.version.storage.location)

    def changed(self, layout: Layout, files: Sequence[DataFile], state: State) -> LakeTable:
        """As a commit will leave it."""
        table = LakeTable(self.version, self.stop)
        table.exists, table.layout, table.files, table.remembered = True, layout, files, state
        return table

    def describe(self) -> Schema | None:
        if not self.exists or is_internal(self.name):
            return None
        columns, key = self.layout.columns, self.remembered.key
        return Schema(columns, key if set(key) <= {column.name for column in columns} else ())

    def state(self, key: StateKey) -> Entry | None:
        entry = self.remembered.entries.get(key)
        if not isinstance(entry, str):
            return entry
        try:
            return dict(json.loads(self.layout.storage.read_note(entry)))
        except FileNotFoundError:
            return None

    def has_rows(self, window: Window | None = None) -> bool:
        if window is None:
            return any(map(self.rows_in, self.files))
        column = self._column(window.key.name)
        # What is looked for is most often in the newest file.
        files = [f for f in self.files[::-1] if self.may_hold(f, window)]
        keys = (convert(each, window.key.type, asked=True) for each in self._values(column, files))
        return any(window.holds(each.drop_null()).true_count for each in keys)

    def may_hold(self, file: DataFile, window: Window) -> bool:
        """Whether a file can have a key within the bounds."""
        column = self._column(window.key.name)
        is_comparable = column.type == window.key.type
        return not is_comparable or self.layout.span(file, column).overlaps(
            window.start, window.end
        )

    def extremes(self, column: Column) -> Sequence[object]:
        ends = (pc.min_max(each).as_py() for each in self._values(self._column(column.name)))
        found = [end for pair in ends for end in pair.values() if end is not None]
        return min(found, default=None), max(found, default=None)

    def is_own(self, key: Sequence[str] = ()) -> bool:
        return self.remembered.is_own and not (key and self.remembered.is_key_asked)

    def defaulted(self) -> list[str]:
        return []

    def can_convert(self, was: Column, column: Column) -> bool:
        def is_kept(values: pa.Array) -> bool:
            back = convert(convert(values, column.type, asked=True), values.type, asked=True)
            return bool(to_text(back).equals(to_text(values)))

        try:
            return all(map(is_kept, self._values(self._column(was.name))))
        except FerryError:
            self.stop.check()
            return False

    def generation(self) -> str:
        """The state goes with a table that is dropped, so only a rollback changes this."""
        return self.remembered.generation

    def count(self) -> int:
        return sum(map(self.rows_in, self.files))

    def rows_in(self, file: DataFile) -> int:
        if file.rows is None or file.deletes:
            return sum(map(len, self._values(self.layout.columns[0], [file])))
        return file.rows

    def checksum(self) -> str | None:
        if not self.exists:
            return None
        found = self.digest()
        after, before = self.remembered.compacted or (found, found)
        return before if found == after else found

    def digest(self) -> str:
        """Files never change, so their names stand for their rows."""
        files = sorted(file.url.rpartition("/")[2] + file.deletes for file in self.files)
        return digest(self.layout.fields.to_string(), *files)

    def check_writable(self, *, edits: bool) -> None:
        self.version.check_writable(removes=False)

    def _column(self, name: str) -> Column:
        return next(c for c in self.layout.columns if c.name.lower() == name.lower())

    def _values(
        self, column: Column, files: Sequence[DataFile] | None = None
    ) -> Iterator[pa.Array]:
        for file in self.files if files is None else files:
            with closing(read(self.layout, file, [column])) as batches:
                for batch in batches:
                    self.stop.check()
                    yield batch.column(0)
