"""Chooses the files that a table has not had yet, and commits their names with their rows."""

from __future__ import annotations

import logging
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from airflow_ferry.core.errors import ConfigError, FerryError, Option, SourceChanged
from airflow_ferry.core.tables.files import Arrival, FileRows
from airflow_ferry.core.tables.load.file_record import HEAD, FileRecord, Loaded
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.core.tables.state import Entry, StateKey
from airflow_ferry.core.tables.store import Change, StoredTable, TableStore

log = logging.getLogger(__name__)

_REFRESH = Option("full_refresh", True)
_OR_START_ANEW = (Option("strategy", "merge"), ", or load all files anew with ", _REFRESH, ".")


class NewFiles:
    def __init__(self, store: TableStore[Any], pipeline: Pipeline) -> None:
        if not store.capabilities.keeps_state:
            raise ConfigError(
                (f"{store.name} keeps no record of files, which ", Option("new_files_only")),
                " needs. Load into a database or a folder.",
            )
        assert isinstance(pipeline.source, FileRows)
        self._source, self._folder = pipeline.source, pipeline.source.drop_folder
        self._options, self._stop = pipeline.options, pipeline.stop
        self._head: Entry | None = None
        self._token: str | None = None
        """That of the record by which the files were chosen."""
        self._record: FileRecord | None = None
        self._chosen: list[Arrival] = []

    def choose(self, table: StoredTable) -> None:
        """Narrow the source to the new files. Called at the start of each session."""
        self._head = table.state(HEAD)
        head = self._head if self._holds(table) else None
        token = head["token"] if head else None
        if self._record is not None:
            if token != self._token:
                raise SourceChanged(f"Another run has loaded files into {table.name}.")
            return
        record, listing = FileRecord(table, head), self._folder.listing()
        is_taken_over = bool(listing) and head is None and self._takes_over(table)
        self._chosen = self._new_among(listing, record, table, only_notes=is_taken_over)
        log.info("%d of the %d files of %s are new.", len(self._chosen), len(listing), self._name)
        if self._options.full_refresh and not self._chosen:
            raise FerryError(
                (f"{self._name} has no finished file, so ", _REFRESH),
                f" would only empty {table.name}.",
            )
        self._source.take(self._chosen, record.columns)
        self._record, self._token = record, token

    def recorded(self, change: Change[Any]) -> Change[Any]:
        """The change, with the record of its files."""
        record = self._record
        assert record is not None
        if names := self._source.describe().names:
            record.columns = sorted(self._named_columns & set(names))
        # What emptied the table took the rows of its other sources too.
        is_reset = change.resets_state or bool(self._head and self._token is None)

        def state(table: StoredTable) -> Mapping[StateKey, Entry]:
            own = record.entries(table, self._source.identity, is_reset=is_reset)
            return ChainMap(own, change.state(table))  # type: ignore[arg-type]

        return replace(
            change,
            expected={**change.expected, HEAD: self._head},
            resets_state=is_reset,
            state=state,
            guards=[*change.guards, lambda: self._folder.verify(self._chosen)],
        )

    @property
    def _name(self) -> str:
        return self._source.name

    @property
    def _named_columns(self) -> set[str]:
        """One day's files may lack a column that an option names, as one file among many may."""
        options = self._options
        names = (options.include_columns, options.exclude_columns, options.column_types)
        more = (options.rename_columns, options.masks)
        return {name for each in (*names, *more) for name in as_list(each)}

    def _holds(self, table: StoredTable) -> bool:
        """Whether the record is about the rows that are there.

        A table's generation is not asked: after a restore from a dump, all files would be doubled.
        """
        if self._head is None or self._options.full_refresh or table.describe() is None:
            return False
        if self._head["has_rows"] and not table.has_rows():
            log.info("%s has been emptied, so all files are new.", table.name)
            return False
        return True

    def _takes_over(self, table: StoredTable) -> bool:
        """Whether a table without a record already has the rows of the files that are there."""
        choice = self._folder.existing_files
        if self._options.full_refresh or table.describe() is None or not table.has_rows():
            return False
        if choice is None and self._options.is_append:
            raise ConfigError(
                f"{table.name} has rows but no record of files, so an append could double them. If"
                " it has the rows of the files that are there now, add ?existing_files=skip to the"
                " source's URI, and if it has none of them, ?existing_files=load. Or replace its",
                (" rows with those of the files with ", _REFRESH, "."),
            )
        if choice == "skip":
            log.info("%s is taken to have the rows of the files that are there.", table.name)
        return choice == "skip"

    def _new_among(
        self,
        listing: Sequence[Arrival],
        record: FileRecord,
        table: StoredTable,
        *,
        only_notes: bool,
    ) -> list[Arrival]:
        """Also notes them in the record, along with those that were only touched or renamed."""
        known = record.files
        unsure = [f for f in listing if f.name not in known or known[f.name].stamp != f.stamp]
        finished = self._folder.finished(unsure, self._stop)
        listed = {file.name for file in listing}
        present = {file.digest: name for name, file in known.items() if name in listed}
        gone = known.keys() - listed
        absent: dict[str, list[str]] = {}
        for name in gone:
            absent.setdefault(known[name].digest, []).append(name)
        chosen = []
        for file in finished:
            self._stop.check()
            try:
                digest = self._folder.digest(file)
            except FerryError:
                self._folder.verify([file])
                raise
            if only_notes:
                is_new = False
            elif file.name in known:
                is_new = known[file.name].digest != digest
                if is_new and self._options.is_append:
                    raise _changed(file, table)
            else:
                twins = {name: known[name] for name in absent.get(digest, ())}
                is_new = self._is_another(file, twins, present.get(digest))
            chosen += [file] * is_new
            present.setdefault(digest, file.name)
            record.note(file.name, Loaded(file.stamp, file.modified, digest))
        if self._options.is_append and (anew := self._folder.replacement(chosen, gone)):
            raise FerryError(
                f"{anew} has taken the place of files that were loaded into {table.name}, so an"
                " append could double their rows. Pass ",
                _OR_START_ANEW,
            )
        return chosen

    def _is_another(self, file: Arrival, absent: Mapping[str, Loaded], twin: str | None) -> bool:
        """Whether a new name is a new file.

        :param absent: the loaded files that had the same content, and that the listing lacks.
        :param twin: such a file that it has.
        """
        choice = self._folder.duplicates
        for name, old in absent.items():
            if file.modified and old.modified == file.modified and not self._folder.exists(name):
                log.info("%s is not loaded again: it was loaded as %s.", file.name, name)
                return False
        if (twin := twin or next(iter(absent), None)) is None or choice == "load":
            return True
        if choice == "skip":
            log.info("%s is not loaded: it has the content of %s.", file.name, twin)
            return False
        gone = next((name for name in absent if not self._folder.exists(name)), None)
        # To merge a copy doubles nothing, but an old file under a new name would undo later ones.
        if not (gone or self._options.is_append) or not self._folder.has_rows(file):
            return True
        raise FerryError(
            f"{file.name} has the content of {gone or twin}, so it may be that file under another"
            " name, and not new rows. Add ?duplicates=skip to the source's URI to pass over such"
            " files, or ?duplicates=load to load them."
        )


def _changed(file: Arrival, table: StoredTable) -> FerryError:
    return FerryError(
        f"{file.name} has changed since it was loaded into {table.name}, so an append could double"
        " its rows. If they are all new, or once you have deleted the old ones, give the file a"
        " new name. Otherwise pass ",
        _OR_START_ANEW,
    )
