"""Keeps `delete+insert` without a primary key from loading a changed row a second time."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.destination import Sink
from airflow_ferry.core.tables.intake import Intake
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.sql.stage import Stage
from airflow_ferry.core.tables.sql.staged import StagedRows
from airflow_ferry.core.tables.sql.strategies import Target, replaced_range

log = logging.getLogger(__name__)


def refuse_moved_rows(rows: StagedRows, target: Target, intake: Intake, keys: Stage) -> None:
    """Each row that stays in the table must still be in the source, with the same incremental key.

    :param keys: a stage of that key alone, not yet created.
    """
    db, [key] = target.db, keys.columns
    value = db.ordered(db.quote(key.name), key)
    staying = (
        f"SELECT {value} AS ferry_key, 1 AS ferry_count FROM {target.sql}"
        f" WHERE CASE WHEN {replaced_range(rows, target)} THEN 1 ELSE 0 END = 0"
    )
    if not (intake.stats.rows_written and db.execute(db.first_row(staying))):
        return
    name = str(intake.options.incremental_key)
    log.info("There is no primary key, so every %r is read, to see that no row has moved.", name)
    _stage_keys(intake, name, keys)
    both = f"({staying} UNION ALL SELECT {value}, -1 FROM {keys.sql}) ferry_keys"
    if db.execute(
        db.first_row(f"SELECT 1 FROM {both} GROUP BY ferry_key HAVING SUM(ferry_count) > 0")
    ):
        raise ConfigError(
            f"{target.table} has a row whose {name!r} the source no longer has. If that row was"
            " updated, this load would add it a second time. Pass primary_key to match rows by."
            f" If a row's {name!r} never changes, pass immutable_key=True."
        )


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
