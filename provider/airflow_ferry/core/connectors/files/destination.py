"""A file as the destination of a load."""

from __future__ import annotations

import logging
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from airflow_ferry.core.connectors.files.known_rows import KnownRows
from airflow_ferry.core.connectors.files.local_target import LocalTarget
from airflow_ferry.core.connectors.files.location import Location, cause
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.remote_target import RemoteTarget
from airflow_ferry.core.connectors.files.source import FileSource
from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.options import LoadOptions, as_list
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.store import Sink, TableDestination
from airflow_ferry.core.values.digits import Digits
from airflow_ferry.core.values.misfit import Misfit

if TYPE_CHECKING:
    from airflow_ferry.core.tables.load.pipeline import Pipeline

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Writer(ABC):
    """Writes the whole of one new file, which for an append starts with the old one's rows."""

    location: Location
    options: FileOptions
    columns: Sequence[Column]
    """The load's columns. `prepare` may give them the types that the file has."""
    exists: bool
    is_appending: bool
    is_frozen: bool
    cleared: Collection[str]
    """The columns that become null in the old rows."""
    stop: StopSignal

    @abstractmethod
    def prepare(self) -> None:
        """Look at the old file, if it matters, and refuse what does not suit it."""

    @abstractmethod
    def encode(self, batch: pa.RecordBatch) -> Any:
        """Do the work that needs no file. Several threads may call this."""

    @abstractmethod
    def write(self, file: IO[bytes], encoded: Iterable[Any]) -> None: ...

    def remedy(self, name: str) -> str | None:
        """The way out for a value that does not fit this column, if not the usual one."""
        return None

    def added_to(self, old: Collection[str]) -> list[str]:
        """The columns that the file gains."""
        added = [column.name for column in self.columns if column.name not in old]
        if added and self.is_frozen:
            raise FerryError(
                f"{self.location} has no column {added[0]!r}, and schema_contract is 'freeze'."
                " Leave it out with exclude_columns, or use schema_contract='evolve'."
            )
        return added


class FileDestination(TableDestination):
    """A file, or a folder that holds one."""

    def __init__(
        self,
        location: Location,
        options: FileOptions,
        reader: type[FileSource],
        writer: type[Writer],
    ) -> None:
        self.name = str(location)
        self._location = location
        self._options = replace(options, partitions=False)
        self._reader = reader
        self._writer = writer
        self._measured: dict[str, Digits] = {}
        """The digits for which the writer chose its types."""
        with self._writing():
            is_folder = location.is_folder()
        self.file = location.inside(f"data.{options.format}") if is_folder else location

    def load(self, pipeline: Pipeline) -> None:
        options = pipeline.options
        for is_wrong, message in self._refusals(options):
            if is_wrong:
                raise ConfigError(message)
        while True:
            self._measured = {}
            try:
                return self._load(pipeline)
            except Misfit:
                if all(pipeline.survey.known[name] == old for name, old in self._measured.items()):
                    raise
                log.info("The source has gained longer numbers, so %s is begun anew.", self.name)

    def _load(self, pipeline: Pipeline) -> None:
        options = pipeline.options
        is_append = options.strategy == "append" and not options.replaces
        load_id = options.load_id if is_append else None
        target = LocalTarget(self.file) if self.file.is_local else RemoteTarget(self.file)
        # An `OSError` of the source's own must not pass for one of this file.
        with ExitStack() as steps:
            with self._writing():
                steps.enter_context(target.locked(options.lock_timeout, pipeline.stop))
                self._check_may_write(options)
                if load_id and target.has_load(load_id):
                    log.info("An earlier try appended these rows to %s already.", self.name)
                    return
            old = self._old_rows(steps) if is_append and pipeline.schema.columns else None
            cleared = _cleared(old, pipeline) if old else []
            writer = self._prepared(pipeline, is_append, cleared)
            self._measured = dict(pipeline.survey.known)
            with self._writing():
                file = steps.enter_context(target.replacement(load_id))
            if old and options.interval:
                self._fill_once(file, writer, pipeline, old)
            else:
                self._fill(file, writer, pipeline, writer.encode)
            with self._writing():
                self._check_may_write(options)
                pipeline.stop.check()
                steps.close()

    def _old_rows(self, steps: ExitStack) -> FileSource | None:
        """The file as a source, which reads nothing until it is asked. None if it holds nothing."""
        if not self.file.is_file():
            return None
        if self._options.format != "parquet":
            with closing(self.file.blocks(self._options.encoding)) as blocks:
                if not any(block.strip() for block in blocks):
                    return None
        return steps.enter_context(closing(self._reader(self.file, self._options)))

    def _prepared(self, pipeline: Pipeline, is_append: bool, cleared: list[str]) -> Writer:
        columns = pipeline.schema.columns
        with self._writing():
            exists = self.file.is_file()
            writer = self._writer(
                location=self.file,
                options=self._options,
                columns=columns,
                exists=exists,
                is_appending=is_append and exists,
                is_frozen=pipeline.options.schema_contract == "freeze",
                cleared=cleared,
                stop=pipeline.stop,
            )
            writer.prepare()
        return writer

    def _fill_once(
        self, file: IO[bytes], writer: Writer, pipeline: Pipeline, old: FileSource
    ) -> None:
        try:
            with closing(KnownRows(old, pipeline, writer.columns)) as known:
                known.read()
                self._fill(file, writer, pipeline, lambda batch: writer.encode(known.new_in(batch)))
                known.check()
        except sqlite3.OperationalError as error:
            raise FerryError(
                f"Cannot note the rows of {self.name} in the temporary folder: {cause(error)}."
                " Set TMPDIR to a folder with room for them."
            ) from error

    def _fill(
        self,
        file: IO[bytes],
        writer: Writer,
        pipeline: Pipeline,
        encode: Callable[[pa.RecordBatch], Any],
    ) -> None:
        def write(encoded: Iterator[Any]) -> None:
            with self._writing():
                writer.write(file, encoded)

        try:
            pipeline.write(Sink(columns=writer.columns, writers=[write], encode=encode))
        except Misfit as misfit:
            misfit.remedy = misfit.remedy or writer.remedy(pipeline.renamed(misfit.column or ""))
            raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FerryError(f"Cannot write {self.name}: {cause(error)}.") from error

    def _check_may_write(self, options: LoadOptions) -> None:
        folder = self._location
        for other in folder.contents(self._options.format) if self.file != folder else ():
            if other != self.file:
                raise ConfigError(
                    f"The folder {self.name} holds {other}, whose rows would be read along with"
                    " this load's. Name a file in the folder, or a folder of this load's own."
                )
        if not (options.strategy or options.replaces) and self.file.is_file():
            raise ConfigError(
                f"{self.name} exists. Choose a strategy: append or replace"
                " (merge and delete+insert need a database)."
            )

    def _refusals(self, options: LoadOptions) -> Iterator[tuple[object, str]]:
        name, location = self.name, self._location
        yield "*" in location.path, f"{name} is a glob, but a destination is one file or folder."
        yield (
            location.has_slash and self.file == location,
            f"{name} is a file, but the slash at its end asks for a folder. Leave out the slash,"
            " or move the file away.",
        )
        yield (
            location.packing == "zip",
            f"Ferry reads zip files but writes none. Use .gz for {name}.",
        )
        ways = "Use append or replace." if location.is_local else "Use replace."
        if options.incremental_key and location.is_local:
            ways = "Use append with an interval, which adds each row once."
        elif options.incremental_key:
            ways = "Use replace with a file for each run, and choose its rows in sql"
            ways += " in place of incremental_key."
        yield (
            options.strategy in ("merge", "delete+insert"),
            f"{options.strategy} needs a database, and {name} is a file. {ways}",
        )
        yield options.preoperator, f"preoperator needs a database, and {name} is a file."
        yield (
            options.primary_key and not options.interval,
            f"primary_key needs a database or an interval, and {name} is a file. Leave it out.",
        )
        yield (
            options.incremental_key and not options.interval,
            f"{name} is a file, which keeps no watermark. Give incremental_key an interval_start"
            " and an interval_end, or load into a database.",
        )
        yield (
            options.strategy == "append" and not options.replaces and not location.is_local,
            f"Ferry cannot lock {name}, so an append could lose another's rows or happen twice."
            " Use replace with a file for each run, and read them with a glob."
            + " Choose each run's rows in sql in place of incremental_key."
            * bool(options.incremental_key),
        )


def _cleared(old: FileSource, pipeline: Pipeline) -> list[str]:
    """The columns to empty: those that have values in the file, and that the load leaves out."""
    options = pipeline.options
    left_out = set(as_list(options.exclude_columns))
    if isinstance(pipeline.source, TableSource):
        left_out |= set(pipeline.source.describe().names) - set(pipeline.selected.names)
    left_out -= set(pipeline.schema.names)
    if not left_out or options.excluded_values == "keep":
        return []
    columns = [column for column in old.describe().columns if column.name in left_out]
    filled = sorted(old.filled(columns))
    if filled and options.excluded_values is None:
        raise ConfigError(
            f"{old.name} has values in {', '.join(map(repr, filled))}, which this load leaves out."
            ' Pass excluded_values="clear" to set the old values to null, or'
            ' excluded_values="keep" to leave them as they are.'
        )
    return filled
