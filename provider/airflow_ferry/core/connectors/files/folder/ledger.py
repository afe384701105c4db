"""Facts about the rows of files, in a temporary DuckDB, since they may not fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.folder.manifest import DataFile
from airflow_ferry.core.connectors.files.folder.table import FolderTable
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.batch_file import ROOM_REMEDY, needing_room
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.source import gathered

Facts: TypeAlias = Callable[[pa.RecordBatch], Mapping[str, pa.Array]]

_INSERTED_BYTES = 8 << 20
_SETTINGS: dict[str, Any] = {
    "memory_limit": "256MiB",
    "threads": 2,
    "autoinstall_known_extensions": False,
}


class Ledger:
    """A row is known by its `file` and its `place` there. The table `dropped` has those that go."""

    def __init__(self, connection: Any) -> None:
        self._db = connection
        self._numbers: dict[DataFile, int] = {}
        self.run("CREATE TABLE dropped (file BIGINT, place BIGINT)")

    @classmethod
    @contextmanager
    def open(cls) -> Iterator[Ledger]:
        import duckdb  # Slow to import, and most loads of files do without.

        with needing_room():
            spill = TemporaryDirectory(prefix="ferry-")
        try:
            with spill, duckdb.connect(config={**_SETTINGS, "temp_directory": spill.name}) as db:
                yield cls(db)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise FerryError(
                f"Could not match rows in the temporary folder: {str(error).splitlines()[0]}"
                f" {ROOM_REMEDY}"
            ) from error

    def run(self, sql: str) -> None:
        self._db.execute(sql)

    def first(self, sql: str) -> Any:
        return next(iter(self._db.execute(f"{sql} LIMIT 1").fetchall()), None)

    def drop(self, rows: str) -> None:
        """:param rows: what follows FROM."""
        self.run(f"INSERT INTO dropped SELECT file, place FROM {rows}")

    def add(self, name: str, batches: Iterable[pa.RecordBatch]) -> None:
        for run in gathered(batches, _INSERTED_BYTES):
            self._db.register("incoming", pa.Table.from_batches([pa.concat_batches(run)]))
            self.run(f"CREATE TABLE IF NOT EXISTS {name} AS FROM incoming LIMIT 0")
            self.run(f"INSERT INTO {name} FROM incoming")
            self._db.unregister("incoming")

    def note(
        self,
        name: str,
        table: FolderTable,
        files: Iterable[DataFile],
        columns: Sequence[Column],
        facts: Facts,
    ) -> None:
        """Make a table with the facts of each row of these files."""
        columns = list(dict.fromkeys(columns))

        def noted(batch: pa.RecordBatch, file: int, start: int) -> pa.RecordBatch:
            places = pc.cumulative_sum(pa.repeat(1, len(batch)), start=start - 1)
            return pa.record_batch(
                {"file": pa.repeat(file, len(batch)), "place": places, **facts(batch)}
            )

        def batches() -> Iterator[pa.RecordBatch]:
            yield noted(pa.record_batch({c.name: pa.nulls(0, c.type) for c in columns}), 0, 0)
            for file in files:
                number, start = self._numbers.setdefault(file, len(self._numbers)), 0
                for batch in table.read(file, columns):
                    yield noted(batch, number, start)
                    start += len(batch)

        self.add(name, batches())

    def losses(self) -> dict[DataFile, int]:
        """How many rows each file loses. Call this last, but before `kept`."""
        self.run("CREATE TABLE lost AS SELECT DISTINCT * FROM dropped ORDER BY file, place")
        files = list(self._numbers)
        counts = self._db.execute("SELECT file, count(*) FROM lost GROUP BY file").fetchall()
        return {files[number]: count for number, count in counts}

    def kept(self, file: DataFile, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """:param batches: all of the file's rows."""
        start, query = 0, "SELECT place FROM lost WHERE file = ? AND place >= ? AND place < ?"
        for batch in batches:
            stays, end = [True] * len(batch), start + len(batch)
            for (place,) in self._db.execute(query, [self._numbers[file], start, end]).fetchall():
                stays[place - start] = False
            yield batch.filter(pa.array(stays, pa.bool_()))
            start = end
