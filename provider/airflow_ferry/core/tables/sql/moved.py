"""Keeps `delete+insert` without a primary key from loading a changed row a second time."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.destination import Sink
from airflow_ferry.core.tables.intake import Intake
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.sql.stage import Stage
from airflow_ferry.core.tables.sql.staged import StagedRows
from airflow_ferry.core.tables.sql.state import State
from airflow_ferry.core.tables.sql.strategies import Target, extent, replaced_range

log = logging.getLogger(__name__)

_KIND = "extent"


class MovedRows:
    """Each row that a source has loaded must still be in it, with the same incremental key.

    Its rows are those between the lowest and the highest key that it has given. Others may come
    from another file or query, such as one for each day.
    """

    def __init__(self, rows: StagedRows, target: Target, intake: Intake, has_run: bool) -> None:
        assert rows.incremental_key
        assert isinstance(intake.source, TableSource)
        self._rows, self._target, self._intake = rows, target, intake
        self._db, self._key = target.db, rows.incremental_key
        self._state, self._name = State(target.db, target.table), intake.source.identity
        self._value = self._db.ordered(self._db.quote(self._key.name), self._key)
        self._is_own = self._extent_so_far() if has_run else ""

    def refuse(self, keys: Stage) -> None:
        """:param keys: a stage of the incremental key alone, not yet created."""
        db, target, value = self._db, self._target, self._value
        if not (self._is_own and self._intake.stats.rows_written):
            return
        staying = (
            f"SELECT {value} AS ferry_key, 1 AS ferry_count FROM {target.sql} WHERE {self._is_own}"
            f" AND CASE WHEN {replaced_range(self._rows, target)} THEN 1 ELSE 0 END = 0"
        )
        if not db.execute(db.first_row(staying)):
            return
        name = str(self._intake.options.incremental_key)
        log.info("There is no primary key, so every %r is read, to see that none has moved.", name)
        _stage_keys(self._intake, name, keys)
        both = f"({staying} UNION ALL SELECT {value}, -1 FROM {keys.sql}) ferry_keys"
        if db.execute(
            db.first_row(f"SELECT 1 FROM {both} GROUP BY ferry_key HAVING SUM(ferry_count) > 0")
        ):
            raise ConfigError(
                f"{target.table} has a row whose {name!r} the source no longer has. If that row was"
                " updated, this load would add it a second time. Pass primary_key to match rows by."
                f" If a row's {name!r} never changes, pass immutable_key=True."
            )

    def save(self) -> None:
        """Inside the load's transaction, once the stage is applied."""
        db, name = self._db, self._db.quote(self._key.name)
        keys = f"SELECT {name} FROM {self._rows.stage}"
        if self._is_own:
            keys += f" UNION ALL SELECT {name} FROM {self._target.sql} WHERE {self._is_own}"
        [(*ends, nulls)] = db.execute(extent(db, f"({keys}) ferry_keys", self._key))
        low, high = (end if isinstance(end, int | float | None) else str(end) for end in ends)
        entry = {"key": self._key.name, "low": low, "high": high, "nulls": bool(nulls)}
        self._state.put_dated(_KIND, self._name, entry)

    def _extent_so_far(self) -> str:
        entry = self._state.get(_KIND, self._name)
        if entry is None or entry["key"] != self._key.name:
            return "1 = 1"
        low, high = (self._db.literal(entry[end]) for end in ("low", "high"))
        nulls = f" OR {self._value} IS NULL" if entry["nulls"] else ""
        return f"({self._value} BETWEEN {low} AND {high}{nulls})"


def _stage_keys(intake: Intake, name: str, stage: Stage) -> None:
    db, given = stage.db, intake.options
    options = LoadOptions(include_columns=name, lock_timeout=given.lock_timeout)
    if name in (given.column_types or {}):
        options = replace(options, column_types={name: (given.column_types or {})[name]})

    def encode(batch: Any) -> Any:
        return db.encode(batch, stage.columns)

    stage.create()
    keys = Intake(intake.source, options, intake.stop)
    try:
        keys.write(
            Sink(
                columns=stage.nullable_columns,
                writers=stage.writers,
                encode=encode,
                interrupt=db.interrupt,
            )
        )
    finally:
        keys.close()
