"""What the readers of all formats share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from glob import has_magic
from posixpath import basename

import pyarrow as pa

from airflow_ferry.core.connectors.files.location import Location, cause
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.partitions import Partitions
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.batch_file import BatchFile
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema, arrays_in, batch_of
from airflow_ferry.core.tables.source import Part, TableSource, read_ahead


class FileSource(TableSource):
    def __init__(self, location: Location, options: FileOptions) -> None:
        self.location = location
        self.options = options
        self.name = str(location)
        self.identity = str(location.resolved)
        is_pattern = has_magic(location.stem) and not location.is_file()
        name = basename(location.path) if location.has_slash else location.stem
        self.table = None if is_pattern else TableName(name)

    @abstractmethod
    def _columns(self) -> list[Column]:
        """The columns that are inside the files."""

    @abstractmethod
    def _batches(self, columns: Sequence[Column]) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Yield the rows as they are stored, with their file's name. A batch may lack columns."""

    @abstractmethod
    def _typed(self, values: pa.Array, column: Column, file: str) -> pa.Array:
        """Some of a column's values, not all null, as the type that it is read in."""

    @cached_property
    def files(self) -> list[Location]:
        return self.location.files(self.options.format)

    def covers(self, other: Location) -> bool:
        return self.location.covers(other, self.options.format)

    def describe(self) -> Schema:
        return self._schema

    def read(self, columns: Sequence[Column]) -> Part:
        def typed(column: Column, values: pa.Array) -> pa.Array:
            if values.null_count == len(values):
                values = pa.nulls(len(values), column.type)
            else:
                values = self._typed(values, column, file)
            return self._partitions.fill(values, column, file)

        self.describe()
        for file, batch in self._batches(columns):  # noqa: B007
            yield batch_of(columns, typed, arrays_in(batch, columns))

    def filled(self, columns: Sequence[Column]) -> set[str]:
        """Which of these columns have a value in some row."""
        return {
            column.name
            for _, batch in (self._batches(columns) if columns else ())
            for column, values in zip(columns, arrays_in(batch, columns), strict=True)
            if values.null_count < len(values)
        }

    @cached_property
    def _partitions(self) -> Partitions:
        return Partitions(self.files, self.options)

    @cached_property
    def _schema(self) -> Schema:
        return Schema(tuple(self._partitions.beside(self._columns())))


class TextSource(FileSource):
    """A format without types. Only its last value settles a column's type, so the files are read
    once into a temporary file of text columns, and the rows are typed on their way out of that.
    """

    def __init__(self, location: Location, options: FileOptions) -> None:
        super().__init__(location, options)
        self._spool: BatchFile | None = None
        self._origins: list[str] = []
        """The file that each batch of the spool came from."""
        self._rows = 0
        self._stop = StopSignal()

    @abstractmethod
    def _scan(self) -> Generator[tuple[str, pa.RecordBatch], None, None]:
        """Yield the rows of every file as text, with its name. A batch may lack columns."""

    @abstractmethod
    def _see(self, name: str, text: pa.Array, file: str) -> None:
        """Take note of some of a column's values."""

    @abstractmethod
    def _seen_columns(self) -> list[Column]:
        """The columns, once every value has been seen."""

    def estimate(self) -> int | None:
        self.describe()
        return self._rows

    def interrupt(self) -> None:
        if "_schema" not in vars(self):
            self._stop.set()

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def survey(self) -> Generator[tuple[str, pa.RecordBatch], None, None]:
        """See every value, while another thread reads the next batch."""
        with closing(read_ahead(self._scan())) as batches:
            for file, batch in batches:
                self._stop.check()
                for name, text in zip(batch.schema.names, batch.columns, strict=True):
                    self._see(name, text, file)
                yield file, batch

    def _batches(self, columns: Sequence[Column]) -> Iterator[tuple[str, pa.RecordBatch]]:
        return zip(self._origins, self._spool or (), strict=True)

    def _columns(self) -> list[Column]:
        try:
            self._spool, self._origins, self._rows = BatchFile(), [], 0
            for file, batch in self.survey():
                self._spool.add(batch)
                self._origins.append(file)
                self._rows += len(batch)
        except OSError as error:
            raise FerryError(
                f"Cannot hold the rows of {self.name} in the temporary folder: {cause(error)}."
                " Set TMPDIR to a folder with room for them."
            ) from error
        return self._seen_columns()


def united(names: Mapping[str, Sequence[str]]) -> list[str]:
    """The columns of several files. A file may lack some, but not have others in their place."""
    widest = max(names, key=lambda file: len(names[file]))
    for file, its_names in names.items():
        if extra := set(its_names) - set(names[widest]):
            lacking = min(set(names[widest]) - set(its_names))
            raise FerryError(
                f"{file} has the column {min(extra)!r} and {widest} has {lacking!r}, but neither"
                " has both. Give them the same columns, or load them one at a time."
            )
    return list(names[widest])
