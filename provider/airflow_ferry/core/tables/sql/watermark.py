"""How far an incremental load has come."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import MAX_PREC, Decimal, localcontext
from typing import Any

from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.interval import Bound, Interval, from_stored, to_stored
from airflow_ferry.core.tables.intake import Intake
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.reading import highest_key
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.settling import Memo
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.sql.database import Database
from airflow_ferry.core.tables.sql.state import State
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.types import is_moment, is_number

log = logging.getLogger(__name__)

_KIND = "watermark"
DEFAULT_LOOKBACK = timedelta(hours=1)


@dataclass(frozen=True)
class Mark:
    """How far a run reaches, noted before it reads."""

    highest: Bound
    settled: Bound | None
    """No row below this key can still commit. None if that is known of no key."""
    memo: Memo = None

    def to_json(self) -> dict[str, Any]:
        highest, settled = to_stored(self.highest), to_stored(self.settled)
        return {"value": highest, "settled": settled, "memo": self.memo}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Mark:
        """Version 1 has only the value."""
        text = stored["value"]
        highest = datetime.fromisoformat(text) if ":" in text else Decimal(text)
        settled = from_stored(stored["settled"]) if "settled" in stored else highest
        return cls(highest, settled, stored.get("memo"))


class Watermark:
    """The key up to which one source was loaded into one table.

    Making one narrows the intake to the rows from there on, less the look-back.
    """

    def __init__(
        self, db: Database, table: TableName, existing: Schema | None, intake: Intake
    ) -> None:
        source = intake.source
        assert isinstance(source, TableSource)
        self._db, self._table, self._intake = db, table, intake
        self._state = State(db, table)
        self._key = intake.window(source).key
        self._name = _name(source.identity, self._key.name)
        self._lookback = _lookback(self._key, intake.options.lookback)

        is_kept = existing and not intake.options.full_refresh
        entry = self._state.get(_KIND, self._name) if is_kept else None
        # What emptied the table of this source's rows took those of its other sources too.
        self._was_emptied = bool(entry and existing and not self._has_rows(entry, existing))
        is_valid = entry and existing and not self._was_emptied and self._covers(entry, existing)
        self._entry = entry if is_valid else None

        # Taken before the rows are read, so it is never ahead of them. A time that has not come
        # yet does not count: one mistyped year would hide every later row.
        now = datetime.now(UTC) if is_moment(self._key.type) else None
        last = Mark.from_json(self._entry) if self._entry else None
        recent = Window(self._key, self._back(last.highest), now) if last else None
        highest = highest_key(source, recent) if recent else None
        if highest is None:
            # Also if the source has nothing that recent: it was rebuilt, and its keys start again.
            self._entry = last = None
            highest = highest_key(source, Window(self._key, None, now))
        start = self._back(last.settled) if last and last.settled is not None else None
        if start is not None:
            log.info("Reading from %s = %s: the watermark less lookback.", self._key.name, start)
            intake.bounds = Interval(start, None)
        self.unsettled = Interval(last.settled, last.highest) if last and last.memo else None
        """The keys, both ends included, among which the last run left writers at work."""
        self.reached: Mark | None = None
        if highest is not None:
            window, memo = Window(self._key, start), last.memo if last else None
            settled, memo = source.settled(window, highest, memo)
            if settled is None and last:
                settled = last.settled
            settled = None if settled is None else min(settled, highest)
            self.reached = Mark(highest, settled, memo)

    @staticmethod
    def applies(intake: Intake) -> bool:
        has_identity = isinstance(intake.source, TableSource) and intake.source.identity
        return bool(has_identity and intake.options.incremental_key and not intake.options.interval)

    def advance(self, stage: str, stored_key: Column, columns: Sequence[Column]) -> None:
        """Save the new watermark, inside the transaction that applies the stage."""
        if self._was_emptied:
            self._state.start_over()
        current = self._state.get(_KIND, self._name)
        reached = self.reached
        if self._intake.stats.has_skips or reached is None:
            return
        # Another load replaced the table meanwhile, or has come further.
        is_overtaken = self._entry and current != self._entry
        if is_overtaken and (current is None or _highest(current) >= reached.highest):
            return
        entry = {
            **reached.to_json(),
            "key": self._key.name,
            "type": "time" if isinstance(reached.highest, datetime) else "number",
            "read": self._read_columns,
            "loaded": [column.name for column in columns],
            "generation": self._db.generation(self._table),
            "arrived": self._has_row(stage, stored_key, reached.highest),
        }
        self._state.put(_KIND, self._name, entry)

    def _back(self, key: Any) -> Bound:
        with localcontext(prec=MAX_PREC):  # Rounded up, the start would pass over rows.
            return key - self._lookback  # type: ignore[no-any-return]

    @property
    def _read_columns(self) -> list[str]:
        return [self._intake.renamed(name) for name in self._intake.selected.names]

    def _covers(self, entry: dict[str, Any], existing: Schema) -> bool:
        """Whether the rows that were loaded have all the columns that are now read."""
        fold = self._db.fold
        return set(self._read_columns) <= set(entry["read"]) and set(
            map(fold, entry["loaded"])
        ) <= set(map(fold, existing.names))

    def _has_rows(self, entry: dict[str, Any], existing: Schema) -> bool:
        """Whether the table still has the rows that were loaded."""
        db, name = self._db, self._intake.renamed(self._key.name)
        stored_key = next((c for c in existing.columns if db.fold(c.name) == db.fold(name)), None)
        if stored_key is None or entry["generation"] != db.generation(self._table):
            return False
        if (entry["type"] == "time") != is_moment(self._key.type):
            return False
        # If a transform held the newest row back, all that can be asked is that some row is there.
        newest = _highest(entry) if entry["arrived"] else None
        return self._has_row(db.qualified(self._table), stored_key, newest)

    def _has_row(self, table: str, key: Column, start: Bound | None) -> bool:
        if is_.is_null(key.type):
            key = replace(key, type=self._key.type)
        where = f" WHERE {self._db.within(Window(key, start))}" if start is not None else ""
        return bool(self._db.execute(self._db.first_row(f"SELECT 1 FROM {table}{where}")))


def loaded_columns(state: State, identity: str, key: str | None) -> list[str]:
    """The columns that a source's watermark lists, which is all that version 1 says of them."""
    entry = state.get(_KIND, _name(identity, key)) if key else None
    return entry["loaded"] if entry else []


def _name(identity: str, key: str) -> str:
    return f"{identity}\0{key}"


def _highest(entry: dict[str, Any]) -> Any:
    return Mark.from_json(entry).highest


def _lookback(key: Column, given: timedelta | float | str | None) -> timedelta | Decimal:
    if given is None:
        # Rows commit some time after they are stamped.
        if is_moment(key.type):
            return timedelta(days=1) if is_.is_date(key.type) else DEFAULT_LOOKBACK
        return Decimal(0)
    if isinstance(given, timedelta) and not is_number(key.type) and given >= timedelta(0):
        return given
    if isinstance(given, int | float) and not is_moment(key.type) and given >= 0:
        return Decimal(str(given))
    kind = "a timedelta or a time such as 2h" if is_moment(key.type) else "a number"
    raise ConfigError(f"lookback is {given!r}. For the key {key.name!r}, give {kind}, not below 0.")
