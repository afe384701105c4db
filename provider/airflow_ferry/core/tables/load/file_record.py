"""Which files a table has been given, as entries of its state."""

from __future__ import annotations

import json
from typing import NamedTuple
from uuid import uuid4

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.state import FILES, Entry, StateKey, dated
from airflow_ferry.core.tables.store import Conflict, StoredTable

FORMAT_VERSION = 1
HEAD = StateKey(FILES)
PAGE = "files_page"
_PAGE_BYTES = 60_000


class Loaded(NamedTuple):
    stamp: str
    modified: float | None
    digest: str


class FileRecord:
    """The files are kept in pages, so that a run writes only those that it changes.

    The head has a token that changes with any page, so it alone shows another run's commit.
    It belongs to the table and not to a source, so that a new glob loads no file again.
    """

    def __init__(self, table: StoredTable, head: Entry | None) -> None:
        self.columns: list[str] = head["columns"] if head else []
        """Those that options name, and that some file has had."""
        self.files: dict[str, Loaded] = {}
        self._token: str = head["token"] if head else uuid4().hex
        self._pages: list[dict[str, Loaded]] = []
        self._page_of: dict[str, int] = {}
        self._changed: set[int] = set()
        if head and head["version"] > FORMAT_VERSION:
            raise FerryError(f"A newer Ferry has loaded files into {table.name}. Upgrade this one.")
        for number in range(head["pages"] if head else 0):
            if (entry := table.state(StateKey(PAGE, str(number)))) is None:
                raise Conflict(
                    f"The record of the files in {table.name} lacks a part. If that lasts, load"
                    " them all anew with a full refresh."
                )
            self._pages.append({name: Loaded(*file) for name, file in entry["files"].items()})
            self._page_of.update(dict.fromkeys(self._pages[-1], number))
            self.files.update(self._pages[-1])
        self._room = _PAGE_BYTES - len(json.dumps(self._pages[-1])) if self._pages else 0

    def note(self, name: str, file: Loaded) -> None:
        if name not in self._page_of:
            size = len(json.dumps({name: file}))
            if size > self._room:
                self._pages.append({})
                self._room = _PAGE_BYTES
            self._room -= size
            self._page_of[name] = len(self._pages) - 1
        if not self._changed:
            self._token = uuid4().hex
        self.files[name] = self._pages[self._page_of[name]][name] = file
        self._changed.add(self._page_of[name])

    def entries(self, table: StoredTable, source: str, *, is_reset: bool) -> dict[StateKey, Entry]:
        """What to store, for a table that now has the rows."""
        entries: dict[StateKey, Entry] = {
            StateKey(PAGE, str(number)): {
                "files": {name: list(file) for name, file in self._pages[number].items()}
            }
            for number in (range(len(self._pages)) if is_reset else sorted(self._changed))
        }
        head = {
            "version": FORMAT_VERSION,
            "token": self._token,
            "pages": len(self._pages),
            "count": len(self.files),
            "columns": self.columns,
            "has_rows": table.has_rows(),
            "source": source,
        }
        return entries | {HEAD: dated(head)}
