"""Which of a table's columns a load has filled, so that none goes stale when it stops doing so."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.load.columns import ColumnMatch
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.watermark import loaded_columns
from airflow_ferry.core.tables.refusals import newly_excluded
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.state import FILLED, Entry, StateKey, dated
from airflow_ferry.core.tables.store import StoredTable
from airflow_ferry.core.tables.strategies import Merge


@dataclass(frozen=True)
class Leftovers:
    """The columns of a table that the incoming rows do not fill."""

    gone: dict[Column, str | None] = field(default_factory=dict)
    """The source no longer has them. Each comes with the name that it had there."""
    excluded: list[Column] = field(default_factory=list)
    """Earlier runs filled them, and this one leaves them out."""
    foreign: list[Column] = field(default_factory=list)
    """Someone else's."""

    @classmethod
    def of(
        cls,
        match: ColumnMatch,
        origins: Mapping[str, str | None],
        left_out: Collection[str],
        *,
        has_columns: bool = True,
    ) -> Leftovers:
        """:param origins: the source's name for each column that earlier runs filled.
        :param has_columns: false if no rows came, so that the match has the table's own columns.
        """
        found, fold = cls(), match.types.fold
        filled = set(map(fold, match.incoming.names if has_columns else ()))
        known = {fold(name): origin for name, origin in origins.items()}
        for column in match.existing.columns if match.existing else ():
            if (name := fold(column.name)) in filled or column.generated:
                continue
            if name not in known:
                found.foreign.append(column)
            elif known[name] in left_out:
                found.excluded.append(column)
            else:
                found.gone[column] = known[name]
        return found


class FilledColumns:
    """Making one refuses a load that would leave old values behind unasked.

    A column that this source never filled is someone else's, and is left alone.
    """

    def __init__(self, table: StoredTable, match: ColumnMatch, pipeline: Pipeline) -> None:
        self._pipeline, self._key = pipeline, StateKey(FILLED, pipeline.identity)
        before = {} if pipeline.options.replaces else self._read(table)
        self.has_run_before = bool(before and match.existing)
        has_columns, choice = bool(pipeline.schema.columns), pipeline.options.excluded_values
        found = Leftovers.of(match, before, pipeline.left_out, has_columns=has_columns)
        excluded, self._gone = found.excluded, found.gone
        if excluded and choice is None:
            raise newly_excluded(table.name, [column.name for column in excluded])
        cleared = excluded if choice == "clear" else []
        self.cleared = [column.name for column in cleared]
        for column in self.gone + cleared:
            if not column.nullable:
                raise ConfigError(
                    f"The column {column.name!r} of {table.name} no longer comes from the source,"
                    " but is NOT NULL. Let it hold nulls, or drop it."
                )

    @staticmethod
    def applies(pipeline: Pipeline) -> bool:
        """Only a load that matches or renews rows can put new values beside old ones."""
        options = pipeline.options
        is_renewing = options.strategy == Merge.name or options.incremental_key
        return bool(pipeline.identity and is_renewing)

    @property
    def gone(self) -> list[Column]:
        """The columns that the source no longer has, which are null in each row that is written."""
        return list(self._gone) if self._pipeline.schema.columns else []

    def entries(self) -> dict[StateKey, Entry]:
        pipeline = self._pipeline
        origins = {pipeline.renamed(name): name for name in pipeline.selected.names}
        columns = {column.name: origin for column, origin in self._gone.items()}
        columns |= {name: origins.get(name, name) for name in pipeline.schema.names}
        return {self._key: dated({"columns": columns})}

    def _read(self, table: StoredTable) -> dict[str, str]:
        """The source's name for each of the table's columns."""
        if entry := table.state(self._key):
            return dict(entry["columns"])
        key = self._pipeline.options.incremental_key
        return {name: name for name in loaded_columns(table, self._key.name, key)}
