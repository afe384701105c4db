"""What a load in ranges keeps in the destination until it is published."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any
from uuid import UUID

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.sql import state
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_PREFIX = "_ferry_range_"
_MANIFEST, _RECEIPT = "ranges", "range"
_CLEAN_UP_SECONDS = 5.0


@dataclass(frozen=True)
class KeyRange:
    """Names one range to the task that copies it. The keys themselves stay in the databases."""

    staging: str
    index: int
    rows: int
    """Roughly how many it has."""

    def to_json(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> KeyRange:
        if stored["version"] > FORMAT_VERSION:
            raise FerryError("These ranges were planned by a newer Ferry. Upgrade this worker.")
        return cls(stored["staging"], stored["index"], stored["rows"])


@dataclass(frozen=True)
class Manifest:
    """The plan that every range follows."""

    key: str
    cuts: list[str]
    start: str | None
    """Where a watermark starts the reading."""
    reached: dict[str, Any] | None
    """The next watermark, taken before any range was read."""
    owner: dict[str, str]
    planned_at: float
    keep_seconds: float
    digits: dict[str, list[Any]] = field(default_factory=dict)
    """What the numbers without a precision take, by the source's column."""
    widen: list[str] = field(default_factory=list)
    """The destination's columns that get those digits."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Manifest:
        highest = stored.pop("highest", None)  # What version 1 has of the watermark.
        stored.setdefault("reached", highest and {"value": highest})
        return cls(**stored)

    @property
    def indexes(self) -> range:
        return range(len(self.cuts) + 1)


@dataclass(frozen=True)
class Receipt:
    """Commits with the rows of a range."""

    load_id: str | None
    rows: int
    shape: str
    """Equal for two ranges only if the same source was read the same way, into the same types."""
    widen: list[str]
    at: float


class Staging:
    """A manifest, and for each range a table and a receipt.

    A range's table and receipt change only under the lock on that table's name.
    """

    def __init__(self, db: Database, target: TableName, id_: str) -> None:
        self._db = db
        self.name = target.sibling(f"{_PREFIX}{UUID(id_).hex}")
        # Entries of the target itself would be forgotten when another load replaces its rows.
        self._state = state.State(db, self.name)

    @classmethod
    def all_beside(cls, db: Database, target: TableName) -> list[Staging]:
        rows = db.execute(
            f"SELECT table_name FROM {db.dialect.qualified(target.sibling(state.TABLE))}"
            f" WHERE kind = {db.dialect.literal(_MANIFEST)}"
        )
        return [cls(db, target, name.removeprefix(_PREFIX)) for (name,) in rows]

    def table(self, index: int) -> TableName:
        return self.name.sibling(f"{self.name.name}_{index}")

    def tables(self) -> list[TableName]:
        manifest = self.manifest()
        return [self.table(index) for index in manifest.indexes] if manifest else []

    def manifest(self) -> Manifest | None:
        entry = self._state.get(_MANIFEST, "")
        return Manifest.from_json(entry) if entry else None

    def put_manifest(self, manifest: Manifest) -> None:
        self._state.put(_MANIFEST, "", asdict(manifest))

    def receipt(self, index: int) -> Receipt | None:
        entry = self._state.get(_RECEIPT, str(index))
        return Receipt(**entry) if entry else None

    def receipts(self) -> dict[int, Receipt]:
        found = {index: self.receipt(index) for index in range(len(self.tables()))}
        return {index: receipt for index, receipt in found.items() if receipt}

    def put_receipt(self, index: int, receipt: Receipt) -> None:
        self._state.put(_RECEIPT, str(index), asdict(receipt))

    def kept_until(self, manifest: Manifest) -> float:
        times = [manifest.planned_at, *(receipt.at for receipt in self.receipts().values())]
        return max(times) + manifest.keep_seconds

    def drop(self, is_unwanted: Callable[[Manifest], bool] = lambda manifest: True) -> None:
        """Drop it all, unless a task is at work on it. A failure is left for a later load."""
        db = self._db

        def should_go() -> bool:
            manifest = self.manifest()
            return manifest is not None and is_unwanted(manifest)

        with self._trying():
            if should_go():
                with db.transaction(*self.tables()):
                    if should_go():  # A range may have committed before the locks were ours.
                        names = ", ".join(map(db.dialect.qualified, self.tables()))
                        db.execute(f"DROP TABLE IF EXISTS {names}")
                        self._state.start_over()

    @contextmanager
    def _trying(self) -> Iterator[None]:
        db, usual = self._db, self._db.lock_timeout
        db.lock_timeout = min(usual, _CLEAN_UP_SECONDS)
        try:
            with db.reporting("drop it"):
                yield
        except FerryError as error:
            log.warning("Left the staging %s for a later load to drop. %s", self.name, error)
        finally:
            db.lock_timeout = usual
