"""What the readers of all formats share."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, partial
from glob import has_magic
from posixpath import basename

import pyarrow as pa

from airflow_ferry.core.connectors.files.drop_folder import Listed
from airflow_ferry.core.connectors.files.folder.reading import committed
from airflow_ferry.core.connectors.files.location import Location, cause
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.partitions import Partitions
from airflow_ferry.core.errors import ConfigError, FerryError, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.bad_rows import BadLine, BadRows
from airflow_ferry.core.tables.batch_file import BatchFile
from airflow_ferry.core.tables.files import Arrival, FileRows
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.schema import Column, Schema, arrays_in, batch_of
from airflow_ferry.core.tables.source import Part, read_ahead
from airflow_ferry.core.values.types import TEXT

_PLAIN = LoadOptions()
LINES = "\0"
"""The column in which a batch of text has each row's line, if rows may be set aside."""


class FileSource(FileRows):
    can_flatten = False

    def __init__(self, location: Location, options: FileOptions) -> None:
        self.location = location
        self.options = options
        self.name = str(location)
        self.identity = str(location.resolved)
        is_pattern = has_magic(location.stem) and not location.is_file()
        name = basename(location.path) if location.has_slash else location.stem
        self.table = None if is_pattern else TableName(name)
        self._load = _PLAIN
        self.bad_rows = BadRows(_PLAIN)
        self._taken: Sequence[Arrival] = ()
        self._also: Sequence[str] = ()

    @abstractmethod
    def _columns(self) -> list[Column]:
        """The columns that are inside the files."""

    @abstractmethod
    def _batches(self, columns: Sequence[Column]) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Yield the rows as they are stored, with their file's name. A batch may lack columns."""

    @abstractmethod
    def _typed(self, values: pa.Array, column: Column, file: str) -> pa.Array:
        """Some of a column's values, not all null, as the type that it is read in."""

    def set_up(self, options: LoadOptions) -> None:
        if options.flatten and not self.can_flatten:
            raise ConfigError(
                Option("flatten"), f" is for JSON and Parquet, and {self.name} has nothing nested."
            )
        self._load, self.bad_rows = options, BadRows(options)

    @cached_property
    def drop_folder(self) -> Listed:
        return Listed(self.location, self.options, self._alone)

    def take(self, files: Sequence[Arrival], columns: Sequence[str]) -> None:
        self._taken, self._also = files, columns

    def part_of(self, file: Location) -> str:
        """The name of what is read of a file, if that is not all of it."""
        return ""

    @cached_property
    def files(self) -> list[Location]:
        if self._load.new_files_only:
            return list(map(self.drop_folder.location_of, self._taken))
        return committed(self.location, lambda: self.location.files(self.options.format))

    def covers(self, other: Location) -> bool:
        return self.location.covers(other, self.options.format)

    def describe(self) -> Schema:
        return self._schema

    def read(self, columns: Sequence[Column]) -> Part:
        self.describe()
        counts: Counter[str] = Counter()
        with self._unchanged():
            for file, batch in self._batches(columns):
                typed = partial(self._typed_batch, columns, file)
                if not self.bad_rows.limit:
                    yield typed(batch)
                    continue
                if LINES in batch.schema.names:
                    lines, batch = batch[LINES], batch.drop_columns([LINES])
                else:
                    lines = pa.arange(counts[file] + 1, counts[file] + len(batch) + 1)
                    counts[file] += len(batch)
                yield from self.bad_rows.sifted(_printable(file), lines, batch, typed)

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
        with self._unchanged():
            own = self._columns() if self.files else []
        if not own and self._load.new_files_only:
            return Schema(())
        columns = {column.name: column for column in self._partitions.beside(own)}
        if name := self._load.filename_column:
            if name in columns:
                raise ConfigError(
                    f"{self.name} has a column {name!r} of its own. Give another ",
                    (Option("filename_column"), "."),
                )
            columns[name] = Column(name, TEXT)
        lacking = (Column(name, pa.null()) for name in self._also if name not in columns)
        return Schema((*columns.values(), *lacking))

    def _typed_batch(
        self, columns: Sequence[Column], file: str, batch: pa.RecordBatch
    ) -> pa.RecordBatch:
        def typed(column: Column, values: pa.Array) -> pa.Array:
            if column.name == self._load.filename_column:
                return pa.repeat(pa.scalar(_printable(file), TEXT), len(batch))
            if values.null_count == len(values):
                values = pa.nulls(len(values), column.type)
            else:
                values = self._typed(values, column, file)
            return self._partitions.fill(values, column, file)

        return batch_of(columns, typed, arrays_in(batch, columns))

    def _alone(self, file: Location) -> FileSource:
        """A source of one file, which lets as many rows be bad."""
        source = type(self)(file, self.options)
        source.bad_rows = BadRows(self._load)
        return source

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """A file that has changed meanwhile may be at fault only for being half there."""
        try:
            yield
        except FerryError:
            if self._taken:
                self.drop_folder.verify(self._taken)
            raise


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
    def _rows_of(self, file: Location) -> Generator[pa.RecordBatch, None, None]:
        """Yield a file's rows as text. A batch may lack columns."""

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
                    if name != LINES:
                        self._see(name, text, file)
                yield file, batch

    def _scan(self) -> Generator[tuple[str, pa.RecordBatch], None, None]:
        for file in self.files:
            with closing(self._rows_of(file)) as batches:
                yield from ((str(file), batch) for batch in batches)

    def _reject(self, file: str, line: int, text: bytes, error: BadLine) -> None:
        self.bad_rows.add_line(_printable(file), line, text, error)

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
        columns = self._seen_columns()
        # A header alone would fix every column as text, for all the files that come later.
        return columns if self._rows or not self._load.new_files_only else []


def _printable(name: str) -> str:
    """A name on a disk is bytes, which need not be text."""
    return os.fsencode(name).decode(errors="backslashreplace")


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
