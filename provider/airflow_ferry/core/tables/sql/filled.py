"""Which of a table's columns a load has filled, so that none goes stale when it stops doing so."""

from __future__ import annotations

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.intake import Intake
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.sql.plan import Plan
from airflow_ferry.core.tables.sql.state import FILLED, State
from airflow_ferry.core.tables.sql.watermark import loaded_columns


class FilledColumns:
    """Making one refuses a load that would leave old values behind unasked.

    A column that this source never filled is someone else's, and is left alone.
    """

    def __init__(self, state: State, plan: Plan, intake: Intake) -> None:
        source, fold = intake.source, plan.db.fold
        assert isinstance(source, TableSource)
        self._state, self._plan, self._intake, self._name = state, plan, intake, source.identity
        self._before = {} if intake.options.replaces else self._read()
        """The source's name for each of the table's columns."""
        present = {fold(name) for name in intake.schema.names}
        known = {fold(name): origin for name, origin in self._before.items()}
        unfilled = {
            column: known[fold(column.name)]
            for column in (plan.existing.columns if plan.existing else ())
            if fold(column.name) in known.keys() - present and not column.generated
        }
        left_out = set(source.describe().names) - set(intake.selected.names)
        self.excluded = [column for column, origin in unfilled.items() if origin in left_out]
        self._gone = {c: origin for c, origin in unfilled.items() if origin not in left_out}
        self._check()

    @staticmethod
    def applies(intake: Intake) -> bool:
        """Only a load that matches or renews rows can put new values beside old ones."""
        options = intake.options
        has_identity = isinstance(intake.source, TableSource) and intake.source.identity
        return bool(has_identity and (options.strategy == "merge" or options.incremental_key))

    @property
    def has_run_before(self) -> bool:
        return bool(self._before and self._plan.existing)

    @property
    def gone(self) -> list[Column]:
        """The columns that the source no longer has, which are null in each row that is written."""
        return list(self._gone) if self._intake.schema.columns else []

    def save(self) -> None:
        """Inside the load's transaction."""
        db, intake = self._plan.db, self._intake
        if intake.options.excluded_values == "clear":
            for name in (db.quote(column.name) for column in self.excluded):
                table = db.qualified(self._plan.table)
                db.execute(f"UPDATE {table} SET {name} = NULL WHERE {name} IS NOT NULL")
        origins = {intake.renamed(name): name for name in intake.selected.names}
        columns = {column.name: origin for column, origin in self._gone.items()}
        columns |= {name: origins.get(name, name) for name in intake.schema.names}
        self._state.put_dated(FILLED, self._name, {"columns": columns})

    def _read(self) -> dict[str, str]:
        if entry := self._state.get(FILLED, self._name):
            return dict(entry["columns"])
        key = self._intake.options.incremental_key
        return {name: name for name in loaded_columns(self._state, self._name, key)}

    def _check(self) -> None:
        table, choice = self._plan.table, self._intake.options.excluded_values
        if self.excluded and choice is None:
            names = ", ".join(repr(column.name) for column in self.excluded)
            raise ConfigError(
                f"Earlier runs filled {names} in {table}, which this load now leaves out."
                ' Pass excluded_values="clear" to set the old values to null, or'
                ' excluded_values="keep" to leave them as they are.'
            )
        for column in self.gone + (self.excluded if choice == "clear" else []):
            if not column.nullable:
                raise ConfigError(
                    f"The column {column.name!r} of {table} no longer comes from the source, but"
                    " is NOT NULL. Let it hold nulls, or drop it."
                )
