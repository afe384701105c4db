"""How far an incremental load has come."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.interval import Bound, Interval
from airflow_ferry.core.tables.intake import Intake
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.reading import highest_key
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.sql.database import Database
from airflow_ferry.core.tables.sql.state import State
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.types import is_moment, is_number

_KIND = "watermark"
DEFAULT_LOOKBACK = timedelta(hours=1)


class Watermark:
    """The highest key that was loaded from one source into one table.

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
        self._name = f"{source.identity}\0{self._key.name}"
        self._lookback = _lookback(self._key, intake.options.lookback)

        is_kept = existing and not intake.options.full_refresh
        entry = self._state.get(_KIND, self._name) if is_kept else None
        self._entry = entry if existing and entry and self._holds(entry, existing) else None
        start = _value(self._entry) - self._lookback if self._entry else None
        intake.bounds = Interval(start, None) if self._entry else None

        # Taken before the rows are read, so it is never ahead of them. A time that has not come
        # yet does not count: one mistyped year would hide every later row.
        now = datetime.now(UTC) if is_moment(self._key.type) else None
        self._highest = highest_key(source, Window(self._key, start, now))

    @staticmethod
    def applies(intake: Intake) -> bool:
        has_identity = isinstance(intake.source, TableSource) and intake.source.identity
        return bool(has_identity and intake.options.incremental_key and not intake.options.interval)

    def advance(self, stage: str, stored_key: Column) -> None:
        """Save the new watermark, inside the transaction that applies the stage."""
        current = self._state.get(_KIND, self._name)
        if self._intake.stats.has_skips or self._highest is None:
            return
        # Another load replaced the table meanwhile, or has come further.
        if self._entry and (current is None or _value(current) >= self._highest):
            return
        entry = {
            "key": self._key.name,
            "type": "time" if isinstance(self._highest, datetime) else "number",
            "value": str(self._highest),
            "columns": self._intake.selected.names,
            "generation": self._db.generation(self._table),
            "arrived": self._has_row(stage, stored_key, self._highest),
        }
        self._state.put(_KIND, self._name, entry)

    def _holds(self, entry: dict[str, Any], existing: Schema) -> bool:
        """Whether the table still has what was loaded, in all the columns that are now read."""
        db, name = self._db, self._intake.renamed(self._key.name)
        stored_key = next((c for c in existing.columns if db.fold(c.name) == db.fold(name)), None)
        if stored_key is None or entry["generation"] != db.generation(self._table):
            return False
        if not set(self._intake.selected.names) <= set(entry["columns"]):
            return False
        if (entry["type"] == "time") != is_moment(self._key.type):
            return False
        # If a transform held the newest row back, all that can be asked is that some row is there.
        newest = _value(entry) if entry["arrived"] else None
        return self._has_row(db.qualified(self._table), stored_key, newest)

    def _has_row(self, table: str, key: Column, start: Bound | None) -> bool:
        if is_.is_null(key.type):
            key = replace(key, type=self._key.type)
        where = f" WHERE {self._db.within(Window(key, start))}" if start is not None else ""
        return bool(self._db.execute(self._db.first_row(f"SELECT 1 FROM {table}{where}")))


def _value(entry: dict[str, Any]) -> Any:
    read = datetime.fromisoformat if entry["type"] == "time" else Decimal
    return read(entry["value"])


def _lookback(key: Column, given: timedelta | float | None) -> timedelta | Decimal:
    if given is None:
        # Rows commit some time after they are stamped.
        if is_moment(key.type):
            return timedelta(days=1) if is_.is_date(key.type) else DEFAULT_LOOKBACK
        return Decimal(0)
    if isinstance(given, timedelta) and not is_number(key.type) and given >= timedelta(0):
        return given
    if isinstance(given, int | float) and not is_moment(key.type) and given >= 0:
        return Decimal(str(given))
    kind = "a timedelta" if is_moment(key.type) else "a number"
    raise ConfigError(f"lookback is {given!r}. For the key {key.name!r}, give {kind}, 0 or more.")
