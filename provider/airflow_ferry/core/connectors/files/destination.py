"""A file as the destination of a load."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from airflow_ferry.core.connectors.files.local_target import LocalTarget
from airflow_ferry.core.connectors.files.location import Location, cause
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.remote_target import RemoteTarget
from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.destination import Sink, TableDestination
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.misfit import Misfit

if TYPE_CHECKING:
    from airflow_ferry.core.tables.intake import Intake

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
    def __init__(self, location: Location, options: FileOptions, writer: type[Writer]) -> None:
        self.name = str(location)
        self._location = location
        self._options = options
        self._writer = writer

    def load(self, intake: Intake) -> None:
        options, location = intake.options, self._location
        for is_wrong, message in self._refusals(options):
            if is_wrong:
                raise ConfigError(message)
        is_append = options.strategy == "append" and not options.replaces
        load_id = options.load_id if is_append else None
        target = LocalTarget(location) if location.is_local else RemoteTarget(location)
        # An `OSError` of the source's own must not pass for one of this file.
        with ExitStack() as steps:
            with self._writing():
                steps.enter_context(target.locked(options.lock_timeout, intake.stop))
                self._check_may_write(options)
                if load_id and target.has_load(load_id):
                    log.info("An earlier try appended these rows to %s already.", self.name)
                    return
            columns = intake.schema.columns
            with self._writing():
                writer = self._prepared(columns, intake, is_append)
                file = steps.enter_context(target.replacement(load_id))
            self._fill(file, writer, intake)
            with self._writing():
                self._check_may_write(options)
                intake.stop.check()
                steps.close()

    def _prepared(self, columns: Sequence[Column], intake: Intake, is_append: bool) -> Writer:
        exists = self._location.is_file()
        writer = self._writer(
            location=self._location,
            options=self._options,
            columns=columns,
            exists=exists,
            is_appending=is_append and exists,
            is_frozen=intake.options.schema_contract == "freeze",
            stop=intake.stop,
        )
        writer.prepare()
        return writer

    def _fill(self, file: IO[bytes], writer: Writer, intake: Intake) -> None:
        def write(encoded: Iterator[Any]) -> None:
            with self._writing():
                writer.write(file, encoded)

        try:
            intake.write(Sink(columns=writer.columns, writers=[write], encode=writer.encode))
        except Misfit as misfit:
            misfit.remedy = misfit.remedy or writer.remedy(intake.renamed(misfit.column or ""))
            raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FerryError(f"Cannot write {self.name}: {cause(error)}.") from error

    def _check_may_write(self, options: LoadOptions) -> None:
        if not (options.strategy or options.replaces) and self._location.is_file():
            raise ConfigError(
                f"{self.name} exists. Choose a strategy: append or replace"
                " (merge and delete+insert need a database)."
            )

    def _refusals(self, options: LoadOptions) -> Iterator[tuple[object, str]]:
        name, location = self.name, self._location
        yield "*" in location.path, f"{name} is a glob, but a destination is one file."
        yield (
            location.packing == "zip",
            f"Ferry reads zip files but writes none. Use .gz for {name}.",
        )
        yield (
            options.strategy in ("merge", "delete+insert"),
            f"{options.strategy} needs a database, and {name} is a file. Use append or replace.",
        )
        for option in ("preoperator", "primary_key"):
            yield getattr(options, option), f"{option} needs a database, and {name} is a file."
        yield (
            options.incremental_key and not options.interval,
            f"{name} is a file, which keeps no watermark. Give incremental_key an interval_start"
            " and an interval_end, or load into a database.",
        )
        yield (
            options.strategy == "append" and not options.replaces and not location.is_local,
            f"Ferry cannot lock {name}, so an append could lose another's rows or happen twice."
            " Use replace with a file for each run, and read them with a glob.",
        )
