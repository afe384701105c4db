"""The stages of a copy in ranges: data files in the table's own folder, which no commit names yet.

What each stage has is in the state of the plan, and so is committed with the range's receipt.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_ferry.core.connectors.lake.data_file import NewFile
from airflow_ferry.core.connectors.lake.formats import Lake, is_internal
from airflow_ferry.core.connectors.lake.journal import Journal, marks_in
from airflow_ferry.core.connectors.lake.layout import Layout
from airflow_ferry.core.connectors.lake.storage import Storage
from airflow_ferry.core.connectors.lake.table import LakeTable
from airflow_ferry.core.connectors.lake.writing import FileWriter, described
from airflow_ferry.core.connectors.lake.written import Written
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.divisible import FINGERPRINT
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.rows import Rows, Sink
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.shared_stages import SharedStages
from airflow_ferry.core.tables.source import Part
from airflow_ferry.core.tables.state import Entry, StateKey
from airflow_ferry.core.tables.store import Conflict, StoredTable

log = logging.getLogger(__name__)

KIND = "stage"


@dataclass(eq=False, kw_only=True)
class _RangeFile(NewFile):
    live: Callable[[], pa.Array]

    def live_rows(self) -> pa.Array:
        return self.live()


class StageTable(StoredTable):
    def __init__(self, name: TableName, is_whole: bool) -> None:
        self.name, self._is_whole = name, is_whole

    def describe(self) -> Schema | None:
        return Schema((FINGERPRINT,)) if self._is_whole else None


class LakeStages(SharedStages[Written | Rows]):
    """A stage's entry lists its files. Beside each is one with the fingerprints of its rows.

    :param table: gives a table as this session has found it.
    :param target: gives the table that is being loaded, and the partitions that are asked for.
    """

    def __init__(
        self,
        lake: Lake,
        table: Callable[[TableName], LakeTable],
        target: Callable[[], tuple[LakeTable, Sequence[str] | None]],
    ) -> None:
        self._lake, self._table, self._target = lake, table, target
        self._pending: dict[TableName, Entry] = {}
        self._journals: list[Journal] = []

    def create(self, name: TableName, rows: Rows) -> None:
        self._pending[name] = {"loads": {}, "files": []}
        self.add(name, rows)

    def add(self, name: TableName, rows: Rows) -> None:
        layout, (table, _) = self._layout(rows.columns), self._target()
        if not table.exists and self._lake.open(table.name).storage.url != layout.storage.url:
            raise ConfigError(
                f"{self._lake.name} chooses a table's folder only as it makes the table, so the"
                f" ranges have nowhere to go. Create {table.name} first."
            )
        self._journals.append(journal := Journal(layout.storage, "", str(_plan_of(name))))
        writer = FileWriter(layout, journal, table.stop)
        files: list[Entry] = []
        journal.begin()
        rows.write(Sink(writers=[lambda batches: files.extend(_write(writer, journal, batches))]))
        old = self._entry(name) or {"loads": {}, "files": []}
        self._pending[name] = {
            "loads": {**old["loads"], journal.id: journal.paths},
            "files": [*old["files"], *files],
            "layouts": [*old.get("layouts", ()), layout.signature],
        }

    def delete(self, name: TableName, column: Column, numbers: Iterable[int]) -> None:
        entry, doomed = self._entry(name), pa.array(numbers, column.type)
        assert entry is not None
        files = []
        for file in entry["files"]:
            found = self._fingerprints(file)
            gone = found.filter(pc.is_in(found, doomed)).to_pylist()
            files.append({**file, "gone": sorted({*file["gone"], *gone})})
        self._pending[name] = {**entry, "files": files}

    def count(self, name: TableName) -> int:
        return sum(map(len, self.read(name, [FINGERPRINT])))

    def read(self, name: TableName, columns: Sequence[Column]) -> Part:
        assert list(columns) == [FINGERPRINT]
        for file in (self._entry(name) or {}).get("files", ()):
            found = self._fingerprints(file)
            yield pa.record_batch({FINGERPRINT.name: found.filter(_is_live(found, file))})

    def combine(self, table: TableName, names: Sequence[TableName], rows: Rows) -> Written | Rows:
        layout = self._layout(rows.columns)
        entries = [self._entry(name) or {} for name in names]
        if any(set(entry["layouts"]) != {layout.signature} for entry in entries):
            log.warning("%s was altered meanwhile. This task copies it whole by itself.", table)
            return rows
        files = [self._described(layout, file) for entry in entries for file in entry["files"]]
        loads = {id_: paths for entry in entries for id_, paths in entry["loads"].items()}
        return Written(rows, layout, files, loads, str(_plan_of(names[0])))

    def drop(self, names: Sequence[TableName]) -> None:
        """Once their plan has gone, the next commit to the table clears their files."""

    def names_with_state(self, beside: TableName, kind: str) -> list[TableName]:
        names = (n for n in self._lake.tables() if is_internal(n) and n.schema == beside.schema)
        return [n for n in names if any(k.kind == kind for k in self._table(n).remembered.entries)]

    def waiting_at_most(self, seconds: float) -> AbstractContextManager[None]:
        return nullcontext()

    # For the store

    def table(self, name: TableName) -> StageTable | None:
        """None if the name is no stage's."""
        if not (is_internal(name) and name.name.rpartition("_")[2].isdigit()):
            return None
        if not self._table(_plan_of(name)).exists:
            return None
        entry = self._entry(name)
        return StageTable(name, bool(entry and self._marks() >= entry["loads"].keys()))

    def entries(self, plan: TableName) -> dict[StateKey, Entry]:
        """What the session has done to a plan's stages."""
        return {_key(name): e for name, e in self._pending.items() if _plan_of(name) == plan}

    def check(self, plan: LakeTable) -> None:
        """In place of a lock on each stage."""
        seen = self._table(plan.name)
        for key in self.entries(plan.name):
            if not plan.exists or plan.state(key) != seen.state(key):
                raise Conflict("Another task has changed the staged ranges.")

    def end(self, *, keeps_files: bool) -> None:
        self._pending = {}
        with ExitStack() as stack:
            while self._journals:
                stack.callback(self._journals.pop().end, keeps_files=keeps_files)

    def _entry(self, name: TableName) -> Entry | None:
        return self._pending.get(name) or self._table(_plan_of(name)).state(_key(name))

    def _layout(self, given: Sequence[Column]) -> Layout:
        """The table's, once it has these columns."""
        table, partition_by = self._target()
        old = table.layout.columns if table.exists else ()
        columns = {column.name: column for column in old}
        for column in (column for column in given if column.name != FINGERPRINT.name):
            is_added = table.exists and column.name not in columns
            columns[column.name] = replace(column, nullable=column.nullable or is_added)
        return table.version.planned(list(columns.values()), partition_by)

    def _storage(self) -> Storage:
        return self._target()[0].version.storage

    def _marks(self) -> set[str]:
        return marks_in(self._storage())

    def _fingerprints(self, file: Entry) -> pa.Array:
        content = pa.py_buffer(self._storage().read_note(file["fingerprints"]))
        return pa.Array.from_buffers(FINGERPRINT.type, len(content) // 8, [None, content])

    def _described(self, layout: Layout, file: Entry) -> NewFile:
        with closing(layout.storage.open(layout.storage.url_of(file["path"]))) as stream:
            footer = pq.ParquetFile(stream, pre_buffer=False).metadata
        new = described(layout, file["path"], tuple(file["partition"]), file["size"], footer)
        if not file["gone"]:
            return new
        live = partial(_is_live, self._fingerprints(file), file)
        return _RangeFile(**vars(replace(new, deletes="out of date")), live=live)


def _write(writer: FileWriter, journal: Journal, batches: Iterator[pa.RecordBatch]) -> list[Entry]:
    sides: dict[str, str] = {}
    held: dict[str, list[pa.Array]] = defaultdict(list)

    def flush() -> None:
        while held:
            path, arrays = held.popitem()
            numbers = pa.concat_arrays(arrays)
            sides[path] = journal.note(numbers.buffers()[1][: 8 * len(numbers)].to_pybytes())

    def note(path: str, piece: pa.RecordBatch) -> None:
        if path not in held:
            flush()
        held[path].append(pa.concat_arrays([piece[FINGERPRINT.name]]))

    files = writer.write(batches, note, [FINGERPRINT])
    flush()
    return [
        {"path": f.path, "size": f.size, "partition": f.partition}
        | {"fingerprints": sides[f.path], "gone": []}
        for f in files
    ]


def _is_live(fingerprints: pa.Array, file: Entry) -> pa.Array:
    return pc.invert(pc.is_in(fingerprints, pa.array(file["gone"], fingerprints.type)))


def _plan_of(stage: TableName) -> TableName:
    return stage.sibling(stage.name.rpartition("_")[0])


def _key(stage: TableName) -> StateKey:
    return StateKey(KIND, stage.name.rpartition("_")[2])
