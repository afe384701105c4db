"""Tells the files of a load that is at work from those that a killed one has left.

A load puts a mark in the table's folder before its first file, and names each file after that
mark. A commit records what became of the marks that are there: either the load has committed, and
just the files that it did not use are to go, or it never will, and all are. Files go only after
such a commit, and a mark only after its files. A load commits only while its own mark is there and
has no such record. So one that was wrongly taken for dead starts over, and no file in use is lost.
"""

from __future__ import annotations

import json
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from airflow_ferry.core.connectors.lake.storage import Storage
from airflow_ferry.core.tables.names import digest
from airflow_ferry.core.tables.store import Conflict

log = logging.getLogger(__name__)

IDLE_SECONDS = 24 * 3600
"""Another machine's load counts as dead once it has written no file for so long."""

DATA_FILE = "ferry-{id}-{number:05}.parquet"
_FORMAT_VERSION = 1
_running: set[str] = set()


class Journal:
    """The files of one load.

    :param load: the same for each try of it, and empty if nothing tells it from others.
    :param plan: that of a copy in ranges, for as long as which the files are needed.
    """

    def __init__(self, storage: Storage, load: str, plan: str = "") -> None:
        self.storage, self.id = storage, str(uuid4())
        self.paths: list[str] = []
        self._load, self._plan = load and digest(load), plan
        self._lock, self._is_marked = threading.Lock(), False

    def begin(self) -> None:
        with self._lock:
            if not self._is_marked:
                self._is_marked = True
                _running.add(self.id)
                mark = {"version": _FORMAT_VERSION, "load": self._load, "plan": self._plan}
                mark |= {"machine": _machine(), "process": os.getpid()}
                self.storage.write_note(_mark(self.storage, self.id), json.dumps(mark).encode())

    def new_path(self, folder: str, name: str = DATA_FILE) -> str:
        self.begin()
        with self._lock:
            self.paths.append(folder + name.format(id=self.id, number=len(self.paths)))
            return self.paths[-1]

    def note(self, content: bytes) -> str:
        """Keep some bytes beside the table, and return their path."""
        self.storage.write_note(path := self.new_path(f"{self.storage.own}/"), content)
        return path

    def outcomes(
        self,
        known: Mapping[str, list[str] | None],
        adopted: Collection[str],
        is_planned: Callable[[str], bool],
    ) -> dict[str, list[str] | None]:
        """What a commit is to record of other loads. Asked after the state was read.

        :param adopted: the loads whose files this one commits.
        """
        self.begin()
        marks, own = marks_in(self.storage), {self.id, *adopted}
        if own - marks or own & known.keys():
            raise Conflict("Another run has taken this one for dead, and cleared its files.")
        dead = [id_ for id_ in marks - own - known.keys() if self._is_dead(id_, is_planned)]
        return {id_: known[id_] for id_ in marks & known.keys()} | dict.fromkeys(dead)

    def end(self, *, keeps_files: bool) -> None:
        """:param keeps_files: it has committed, or may have."""
        try:
            if self._is_marked and not keeps_files:
                self.storage.remove(self.paths)
                self.storage.remove([_mark(self.storage, self.id)])
        except Exception as error:  # The load's own outcome matters more.
            log.warning("Left some files in %s for a later load: %s", self.storage.url, error)
        finally:
            _running.discard(self.id)

    def _is_dead(self, id_: str, is_planned: Callable[[str], bool]) -> bool:
        path = _mark(self.storage, id_)
        try:
            mark: dict[str, Any] = json.loads(self.storage.read_note(path) or "{}")
            if mark.get("plan"):
                return not is_planned(mark["plan"])
            if mark.get("machine") == _machine():
                if not _is_running(id_, mark["process"]):
                    return True
            elif self._load and mark.get("load") == self._load:
                return True
            if time.time() - self.storage.modified(path) < IDLE_SECONDS:
                return False
            times = map(self.storage.modified, (p for p in self.storage.paths() if id_ in p))
            return time.time() - max(times, default=0) >= IDLE_SECONDS
        except FileNotFoundError:  # It has just ended.
            return False


def marks_in(storage: Storage) -> set[str]:
    return {name.removesuffix(".parquet") for name in storage.names(f"{storage.own}/loads")}


def sweep(
    storage: Storage,
    outcomes: Mapping[str, list[str] | None],
    leftovers: Callable[[list[str], str], list[str]],
) -> None:
    """Remove the files that a commit has recorded as unwanted, and then their marks.

    :param leftovers: given all paths and a dead load's id, those that are to go.
    """
    paths = storage.paths() if None in outcomes.values() else []
    for id_, unused in outcomes.items():
        if unused is None and (
            unused := leftovers([p for p in paths if p != _mark(storage, id_)], id_)
        ):
            log.info("Clearing %d files that an earlier load left in %s.", len(unused), storage.url)
        storage.remove(unused or ())
        storage.remove([_mark(storage, id_)])


def _mark(storage: Storage, id_: str) -> str:
    return f"{storage.own}/loads/{id_}.parquet"


def _machine() -> str:
    """Equal for processes whose ids mean the same."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return digest(*parts)


def _is_running(id_: str, process: int) -> bool:
    if process == os.getpid():
        return id_ in _running
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # It is another user's.
        pass
    return True
