"""What a load in ranges keeps in the destination until it is published."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any
from uuid import UUID

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.sql.divisible import FINGERPRINT
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.state import Entry, StateKey
from airflow_ferry.core.tables.store import Change, TableStore, commit

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_PREFIX = "_ferry_range_"
_MANIFEST, _RECEIPT = StateKey("ranges"), "range"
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
        fields = dict(stored)
        highest = fields.pop("highest", None)  # What version 1 has of the watermark.
        fields.setdefault("reached", highest and {"value": highest})
        return cls(**fields)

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


class StagedRanges:
    """A manifest, and for each range a shared stage and a receipt.

    A range's stage and receipt change only under the lock on that stage's name.
    All but `drop` is called in a session of the store.
    """

    def __init__(self, store: TableStore[Any], target: TableName, id_: str) -> None:
        assert store.shared_stages
        self._store, self.stages, self.target = store, store.shared_stages, target
        # Entries of the target itself would be forgotten when another load replaces its rows.
        self.name = target.sibling(f"{_PREFIX}{UUID(id_).hex}")

    @classmethod
    def all_beside(cls, store: TableStore[Any], target: TableName) -> list[StagedRanges]:
        assert store.shared_stages
        found = store.shared_stages.names_with_state(target, _MANIFEST.kind)
        return [cls(store, target, each.name.removeprefix(_PREFIX)) for each in found]

    def stage_name(self, index: int) -> TableName:
        return self.name.sibling(f"{self.name.name}_{index}")

    def stage_names(self) -> list[TableName]:
        manifest = self.manifest()
        return list(map(self.stage_name, manifest.indexes)) if manifest else []

    def manifest(self) -> Manifest | None:
        entry = self._store.table(self.name).state(_MANIFEST)
        return Manifest.from_json(entry) if entry else None

    def commit_manifest(self, manifest: Manifest) -> None:
        self._commit({_MANIFEST: asdict(manifest)})

    def receipt(self, index: int) -> Receipt | None:
        entry = self._store.table(self.name).state(StateKey(_RECEIPT, str(index)))
        return Receipt(**entry) if entry else None

    def receipts(self) -> dict[int, Receipt]:
        found = {index: self.receipt(index) for index in range(len(self.stage_names()))}
        return {index: receipt for index, receipt in found.items() if receipt}

    def commit_receipts(self, receipts: Mapping[int, Receipt]) -> None:
        """With them goes what the session has done to their stages."""
        self._commit({StateKey(_RECEIPT, str(n)): asdict(each) for n, each in receipts.items()})

    def flaw(self, receipts: Mapping[int, Receipt], shape: str) -> str | None:
        """Why a load of this shape cannot use the ranges, if so. They must be locked."""
        manifest = self.manifest()
        if manifest is None:
            return "were published before, or dropped as abandoned"
        if missing := [str(index) for index in manifest.indexes if index not in receipts]:
            raise FerryError(
                f"{self.target} is unchanged, because these ranges have not been copied:"
                f" {', '.join(missing)}. Clear their tasks, and then this one."
            )
        if {receipt.shape for receipt in receipts.values()} != {shape}:
            return "do not all have the present arguments and column types"
        for index, receipt in receipts.items():
            name = self.stage_name(index)
            schema = self._store.table(name).describe()
            if schema is None or self.stages.count(name) != receipt.rows:
                return "have lost rows, as they do when PostgreSQL crashes"
            if FINGERPRINT.name not in schema.names:
                return "were copied by an older Ferry, and cannot be checked against the source"
        return None

    def kept_until(self, manifest: Manifest) -> float:
        times = [manifest.planned_at, *(receipt.at for receipt in self.receipts().values())]
        return max(times) + manifest.keep_seconds

    def drop(self, is_unwanted: Callable[[Manifest], bool] = lambda manifest: True) -> None:
        """Drop it all, unless a task is at work on it. A failure is left for a later load."""
        store = self._store

        def should_go() -> bool:
            manifest = self.manifest()
            return manifest is not None and is_unwanted(manifest)

        try:
            with self.stages.waiting_at_most(_CLEAN_UP_SECONDS), store.session("drop it"):
                if should_go():
                    store.lock(names := self.stage_names())
                    if should_go():  # A range may have committed before the locks were ours.
                        self.stages.drop(names)
                        commit(store, [Change(table=self.name, resets_state=True)])
        except FerryError as error:
            log.warning("Left the staging %s for a later load to drop. %s", self.name, error)

    def _commit(self, entries: Mapping[StateKey, Entry]) -> None:
        commit(self._store, [Change(table=self.name, state=lambda table: entries)])
