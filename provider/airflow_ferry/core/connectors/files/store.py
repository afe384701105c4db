"""A file as the destination of a load."""

from __future__ import annotations

import sqlite3
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import IO, Any, Never

import pyarrow as pa

from airflow_ferry.core.connectors.files.known_rows import KnownRows
from airflow_ferry.core.connectors.files.local_target import LocalTarget
from airflow_ferry.core.connectors.files.location import Location, cause
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.refusals import refusals
from airflow_ferry.core.connectors.files.rejects_folder import RejectsFolder
from airflow_ferry.core.connectors.files.remote_target import RemoteTarget
from airflow_ferry.core.connectors.files.source import FileSource
from airflow_ferry.core.connectors.files.writer import Writer
from airflow_ferry.core.errors import ConfigError, FerryError, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.rows import Rows, Sink
from airflow_ferry.core.tables.schema import Schema
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.state import RECEIPT, Entry, StateKey
from airflow_ferry.core.tables.store import Capabilities, Change, StoredTable, TableStore
from airflow_ferry.core.tables.strategies import Append, Replace


class FileTable(StoredTable):
    """A table that is known by its path."""

    @property
    @abstractmethod
    def path(self) -> str:
        """The file or folder that the user named, with its protocol unless it is local."""


@dataclass
class _OneFile(FileTable):
    name: TableName
    _file: Location
    _target: LocalTarget | RemoteTarget
    _options: FileOptions
    _reader: type[FileSource]

    @property
    def path(self) -> str:
        return str(self._file)

    def describe(self) -> Schema | None:
        """Without columns: finding them may take a pass over the file, which a replace spares."""
        with self._file.writing():
            return Schema(()) if self._file.is_file() else None

    def state(self, key: StateKey) -> Entry | None:
        with self._file.writing():
            made = self._target.receipts().get(key.name) if key.kind == RECEIPT else None
        return None if made is None else {"at": datetime.fromtimestamp(made, UTC).isoformat()}

    def source(self) -> FileSource | None:
        """It reads nothing until it is asked. None if the file holds nothing."""
        if not self._file.is_file():
            return None
        if self._options.format != "parquet":
            with closing(self._file.blocks(self._options.encoding)) as blocks:
                if not any(block.strip() for block in blocks):
                    return None
        return self._reader(self._file, self._options)

    def count(self) -> int:
        if (source := self.source()) is None:
            return 0
        with closing(source):
            return source.estimate() or 0  # A file's is exact.


class FileStore(TableStore[Never]):
    """A file, which is its only table."""

    types = None

    def __init__(
        self,
        location: Location,
        options: FileOptions,
        reader: type[FileSource],
        writer: type[Writer],
        lock_timeout: float,
        stop: StopSignal,
    ) -> None:
        self.name = str(location)
        self.capabilities = Capabilities(
            strategies=frozenset({Append, Replace} if location.is_local else {Replace}),
            keeps_receipts=location.is_local,
            keeps_state=False,
        )
        self._file, self._options = location, replace(options, partitions=False)
        self._reader, self._writer, self._stop = reader, writer, stop
        self.rejects = RejectsFolder(lambda table: location, is_folder=False)
        self._target = (
            LocalTarget(location, lock_timeout, stop)
            if location.is_local
            else RemoteTarget(location)
        )

    def name_for(self, table: str | None, source: TableSource | None) -> TableName:
        self._file.check_table("destination_table", table, " Put the name in the path.")
        if isinstance(source, FileSource) and source.covers(self._file):
            raise ConfigError(
                f"The destination {self.name} is also the source, or one of its files."
                " Write to another path."
            )
        return TableName(self.name)

    def table(self, name: TableName) -> _OneFile:
        return _OneFile(name, self._file, self._target, self._options, self._reader)

    def check(self, table: TableName, options: LoadOptions, source: TableSource | None) -> None:
        with self._file.writing():
            if message := next(refusals(self._file, options), None):
                raise ConfigError(message)
            self._refuse_overwriting(options)

    @contextmanager
    def session(self, action: str) -> Iterator[None]:
        try:
            yield
        finally:
            self._target.unlock()

    def lock(self, tables: Sequence[TableName]) -> None:
        with self._file.writing():
            self._target.lock()

    def prepare(self, table: TableName) -> None:
        """Taking the lock makes the folder, and clears a killed load's draft."""
        self.lock([table])

    def publish(self, changes: Sequence[Change[Never]]) -> None:
        [change] = changes
        [step] = change.steps
        rows, table = step.rows, self.table(change.table)
        assert rows is not None
        self.lock([table.name])
        change.check(table)
        is_append = isinstance(step.strategy, Append)
        with ExitStack() as stack:
            if old := table.source() if is_append and rows.columns else None:
                stack.callback(old.close)
            writer = self._writer_for(rows, is_append, _cleared(old, rows) if old else [])
            with self._file.writing():
                draft = stack.enter_context(self._target.replacement())
            if old and rows.options.interval:
                self._write_new_rows(draft, writer, rows, old)
            else:
                self._write(draft, writer, rows, writer.encode)
            for receipt in change.state(table):
                self._target.add_receipt(receipt.name)
            for guard in change.guards:
                guard()
            with self._file.writing():
                self._refuse_overwriting(rows.options)
                self._stop.check()
                stack.close()  # The draft takes the file's place.

    def _refuse_overwriting(self, options: LoadOptions) -> None:
        """The file may appear at any time."""
        if not (options.strategy or options.replaces) and self._file.is_file():
            raise ConfigError(
                (f"{self.name} exists. Choose a ", Option("strategy")),
                ": append or replace (merge and delete+insert need a database).",
            )

    def _writer_for(self, rows: Rows, is_append: bool, cleared: list[str]) -> Writer:
        columns = rows.columns
        with self._file.writing():
            exists = self._file.is_file()
            writer = self._writer(
                location=self._file,
                options=self._options,
                columns=columns,
                exists=exists,
                is_appending=is_append and exists,
                is_frozen=rows.options.schema_contract == "freeze",
                cleared=cleared,
                stop=self._stop,
            )
            writer.prepare()
        return writer

    def _write_new_rows(
        self, draft: IO[bytes], writer: Writer, rows: Rows, old: FileSource
    ) -> None:
        try:
            with closing(KnownRows(old, rows, writer.columns)) as known:
                known.read(self._stop)
                self._write(draft, writer, rows, lambda batch: writer.encode(known.new_in(batch)))
                known.check()
        except sqlite3.OperationalError as error:
            raise FerryError(
                f"Cannot note the rows of {self.name} in the temporary folder: {cause(error)}."
                " Set TMPDIR to a folder with room for them."
            ) from error

    def _write(
        self, draft: IO[bytes], writer: Writer, rows: Rows, encode: Callable[[pa.RecordBatch], Any]
    ) -> None:
        def write(encoded: Iterator[Any]) -> None:
            with self._file.writing():
                writer.write(draft, encoded)

        rows.write(
            Sink(writers=[write], encode=encode, columns=writer.columns, remedy=writer.remedy)
        )


def _cleared(old: FileSource, rows: Rows) -> list[str]:
    """The columns to empty: those that have values in the file, and that the load leaves out."""
    left_out, choice = rows.left_out - set(rows.schema.names), rows.options.excluded_values
    if not left_out or choice == "keep":
        return []
    columns = [column for column in old.describe().columns if column.name in left_out]
    filled = sorted(old.filled(columns))
    if filled and choice is None:
        raise ConfigError(
            f"{old.name} has values in {', '.join(map(repr, filled))}, which this load leaves out.",
            (" Pass ", Option("excluded_values", "clear"), " to set the old values to null, or "),
            (Option("excluded_values", "keep"), " to leave them as they are."),
        )
    return filled
