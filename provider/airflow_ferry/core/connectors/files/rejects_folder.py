"""Keeps the bad rows of a load into a file or a folder."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from glob import escape
from posixpath import basename, dirname
from typing import Any

import pyarrow as pa

from airflow_ferry.core.connectors.files.listing import matching
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.remote_target import RemoteTarget
from airflow_ferry.core.tables.names import TableName, digest

_DIGEST_LENGTH = 16


class RejectsFolder:
    """A file for each load, in a folder whose name makes readers of the table pass over it.

    No data file has their suffix either. Each is named after its rows, so a retry writes it again.

    :param place: the file or the folder of a table.
    """

    def __init__(self, place: Callable[[TableName], Location], *, is_folder: bool) -> None:
        self._place, self._is_folder = place, is_folder

    def add(self, table: TableName, rows: pa.RecordBatch) -> str:
        places = rows.select(["file", "line", "reason"]).to_pydict()
        start = self._start(table)
        file = Location(
            start.filesystem, f"{start.path}{digest(places, length=_DIGEST_LENGTH)}.ndjson"
        )
        _write(file, rows.to_pylist())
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
                _write(file, ({**row, "content": None} for row in rows))

    def _start(self, table: TableName) -> Location:
        """What the paths of the table's files start with."""
        place = self._place(table)
        folder = place.path if self._is_folder else dirname(place.path)
        return Location(place.filesystem, f"{folder}/_rejects/{basename(place.path)[:50]}-")


def _write(file: Location, rows: Iterable[dict[str, Any]]) -> None:
    with file.writing(), RemoteTarget(file).replacement() as draft:
        for row in rows:
            draft.write(json.dumps(row, ensure_ascii=False, default=str).encode() + b"\n")
