"""A folder as the destination of a load."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from posixpath import basename
from typing import Never
from urllib.parse import quote, unquote

from airflow_ferry.core.connectors.files.folder.commits import Head, last_number
from airflow_ferry.core.connectors.files.folder.disk import Disk, LocalDisk
from airflow_ferry.core.connectors.files.folder.load import FolderLoad
from airflow_ferry.core.connectors.files.folder.shapes import FolderTypes
from airflow_ferry.core.connectors.files.folder.table import Folder, FolderTable
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.rejects_folder import RejectsFolder
from airflow_ferry.core.connectors.files.source import FileSource
from airflow_ferry.core.connectors.files.store import FileStore
from airflow_ferry.core.connectors.files.writer import Writer
from airflow_ferry.core.errors import ConfigError, FerryError, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.state import Entry
from airflow_ferry.core.tables.store import Capabilities, Change, Conflict, TableStore
from airflow_ferry.core.tables.strategies import Append, DeleteInsert, Replace


class FolderStore(TableStore[Never]):
    """A folder that is a table, or that has a folder for each table that a load names."""

    capabilities = Capabilities(
        strategies=frozenset({Append, Replace, DeleteInsert}),
        partitions=True,
        replaces_columns=True,
        commits_together=False,
    )

    def __init__(
        self,
        root: Location,
        options: FileOptions,
        reader: type[FileSource],
        writer: type[Writer],
        lock_timeout: float,
        stop: StopSignal,
    ) -> None:
        self.name, self.location = str(root), str(root.resolved)
        self.types = FolderTypes(is_text=options.format != "parquet")
        self._root, self._options, self._reader, self._writer = root, options, reader, writer
        self._lock_timeout, self._stop = lock_timeout, stop
        self._loads: dict[TableName, FolderLoad] = {}
        self.rejects = RejectsFolder(
            self._place,
            is_folder=True,
            keep=lambda table, file, content: self._load(table).add_rejects(file, content),
        )

    def name_for(self, table: str | None, source: TableSource | None) -> TableName:
        name = TableName(self.name)
        if table:
            with self._root.reading():
                is_table = last_number(Disk(self._root).own_files())
            if not is_table:
                name = TableName.parse(table)
            elif table != self._root.stem:
                raise ConfigError(
                    (Option("destination_table"), f" is {table!r}, but {self.name} is itself a"),
                    " table. Leave the option out, or name the folder above.",
                )
        if isinstance(source, FileSource) and self._is_read_by(source, self._place(name)):
            raise ConfigError(
                f"The destination {self._place(name)} is also the source, or shares files with it."
                " Write to another path."
            )
        return name

    def table(self, name: TableName) -> FolderTable:
        return self._folder(name).look()

    def states(self) -> Iterator[tuple[TableName, str, Entry]]:
        root, names = self._root, [TableName(self.name)]
        with root.reading():
            if not last_number(Disk(root).own_files()) and root.filesystem.isdir(root.path):
                paths = root.filesystem.ls(root.path, detail=False, refresh=True)
                parts = (basename(path.rstrip("/")).split(".", 1) for path in sorted(paths))
                names = [TableName(*map(unquote, reversed(part))) for part in parts]
            for name in names:
                manifest = Head.read(Disk(self._place(name))).manifest
                for key, entry in manifest.state.items() if manifest else ():
                    yield name, key.kind, entry

    def check(self, table: TableName, options: LoadOptions, source: TableSource | None) -> None:
        if self._options.header is False:
            raise ConfigError(
                f"Ferry reads the files of {self.name} again by their headers. Leave out the option"
                " header, or name a file."
            )
        is_taken = options.effective_strategy in self.capabilities.strategies
        if options.primary_key and not options.incremental_key and is_taken:
            raise ConfigError(
                (Option("primary_key"), " needs ", Option("incremental_key")),
                f" here, since {self.name} is a folder, which holds no constraint. Leave it out.",
            )

    @contextmanager
    def session(self, action: str) -> Iterator[None]:
        try:
            yield
        finally:
            with ExitStack() as stack:
                while self._loads:
                    stack.callback(self._loads.popitem()[1].committer.end)

    def prepare(self, table: TableName) -> None:
        """Completes the commit of a load that was killed, and clears its drafts."""
        self._load(table).settled()

    def publish(self, changes: Sequence[Change[Never]]) -> None:
        """Each table has a commit of its own, but none is made until all are ready."""
        drafts = [self._load(change.table).draft(change) for change in changes]
        for change in changes:
            for guard in change.guards:
                guard()
        for done, (change, draft) in enumerate(zip(changes, drafts, strict=True)):
            try:
                self._load(change.table).publish(change, draft)
            except Conflict as conflict:
                if done:  # To start over would repeat the others.
                    raise FerryError(f"{conflict} The tables before it are loaded.") from conflict
                raise

    def _load(self, name: TableName) -> FolderLoad:
        if name not in self._loads:
            self._loads[name] = FolderLoad(self._folder(name), self._writer)
        return self._loads[name]

    def _folder(self, name: TableName) -> Folder:
        place = self._place(name)
        disk = LocalDisk(place, self._lock_timeout, self._stop) if place.is_local else Disk(place)
        return Folder(name, disk, self._options, self._reader, self._stop)

    def _place(self, name: TableName) -> Location:
        if name == TableName(self.name):
            return self._root
        parts = filter(None, (name.schema, name.name))
        return self._root.inside(".".join(quote(p, safe="").replace(".", "%2E") for p in parts))

    def _is_read_by(self, source: FileSource, place: Location) -> bool:
        format_, read = self._options.format, source.location.resolved
        is_below = str(read).startswith(f"{place.resolved}/")
        return source.options.format == format_ and (
            is_below or source.covers(place.inside(f"part.{format_}"))
        )


def store_at(
    location: Location,
    options: FileOptions,
    reader: type[FileSource],
    writer: type[Writer],
    lock_timeout: float,
    stop: StopSignal,
) -> FileStore | FolderStore:
    with location.writing():
        is_table = location.is_folder() and "*" not in location.path
    store = FolderStore if is_table else FileStore
    return store(location, options, reader, writer, lock_timeout, stop)
