"""Keeps the bad rows of a load into a file or a folder."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from glob import escape
from posixpath import basename, dirname
from typing import Any, TypeAlias

import pyarrow as pa

from airflow_ferry.core.connectors.files.listing import matching
from airflow_ferry.core.connectors.files.location import REJECTS, Location
from airflow_ferry.core.connectors.files.remote_target import RemoteTarget
from airflow_ferry.core.tables.names import TableName, digest

_DIGEST_LENGTH = 16

Keep: TypeAlias = Callable[[TableName, Location, bytes], None]


def _write(table: TableName, file: Location, content: bytes) -> None:
    with file.writing(), RemoteTarget(file).replacement() as draft:
        draft.write(content)


class RejectsFolder:
    """A file for each load, in a folder whose name makes readers of the table pass over it.

    No data file has their suffix either. Each is named after its rows, so a retry writes it again.

    :param place: the file or the folder of a table.
    :param keep: sees to it that a new file gets its content. By default it is written at once.
    """

    def __init__(
        self, place: Callable[[TableName], Location], *, is_folder: bool, keep: Keep = _write
    ) -> None:
        self._place, self._is_folder, self._keep = place, is_folder, keep

    def add(self, table: TableName, rows: pa.RecordBatch) -> str:
        name = digest(rows.drop_columns(["rejected_at"]).to_pydict(), length=_DIGEST_LENGTH)
        start = self._start(table)
        file = Location(start.filesystem, f"{start.path}{name}.ndjson")
        self._keep(table, file, _lines(rows.to_pylist()))
        return str(file)

    def clear_content(self, table: TableName) -> None:
        start = self._start(table)
        with start.reading():
            start.filesystem.invalidate_cache()
            paths = matching(start.filesystem, f"{escape(start.path)}{'?' * _DIGEST_LENGTH}.ndjson")
        for file in (Location(start.filesystem, path) for path in paths):
            with file.open() as text:
                rows = [json.loads(line) for line in text]
            if any(row["content"] for row in rows):
                _write(table, file, _lines({**row, "content": None} for row in rows))

    def _start(self, table: TableName) -> Location:
        """What the paths of the table's files start with."""
        place = self._place(table)
        if self._is_folder:  # It may be renamed, and must still find them.
            return place.inside(f"{REJECTS}/rows-")
        name = basename(place.path)[:50]
        return Location(place.filesystem, f"{dirname(place.path)}/{REJECTS}/{name}-")


def _lines(rows: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows).encode()
