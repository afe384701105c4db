"""Which of a table's columns a load has filled, so that none goes stale when it stops doing so."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.shape import Shape
from airflow_ferry.core.tables.load.watermark import loaded_columns
from airflow_ferry.core.tables.refusals import newly_excluded
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.state import FILLED, Entry, StateKey, dated
from airflow_ferry.core.tables.store import StoredTable
from airflow_ferry.core.tables.strategies import Merge, Mirror, Scd2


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
        existing: Schema | None,
        incoming: Collection[str],
        origins: Mapping[str, str | None],
        left_out: Collection[str],
        fold: Callable[[str], str],
    ) -> Leftovers:
        """:param origins: the source's name for each column that earlier runs filled."""
        found, filled = cls(), set(map(fold, incoming))
        known = {fold(name): origin for name, origin in origins.items()}
        for column in existing.columns if existing else ():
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

    def __init__(
        self,
        table: StoredTable,
        existing: Schema | None,
        pipeline: Pipeline,
        fold: Callable[[str], str],
    ) -> None:
        self._pipeline, self._key = pipeline, StateKey(FILLED, pipeline.identity)
        is_kept = existing and not pipeline.options.replaces
        entry = self._read(table) if is_kept else {"columns": {}}
        before, choice = entry["columns"], pipeline.options.excluded_values
        self.has_run_before = bool(before)
        self.shape = Shape.in_entry(entry)
        """The source's, at the last run."""
        found = Leftovers.of(existing, pipeline.schema.names, before, pipeline.left_out, fold)
        excluded, self._gone = found.excluded, found.gone
        if excluded and choice is None:
            raise newly_excluded(table.name, [column.name for column in excluded])
        self.cleared = [column.name for column in excluded if choice == "clear"]
        self.has_others = bool(found.foreign or len(excluded) > len(self.cleared))
        """The rows have values that the source cannot give again."""

    @staticmethod
    def applies(pipeline: Pipeline) -> bool:
        """Only a load that matches or renews rows can put new values beside old ones."""
        options = pipeline.options
        is_renewing = (
            options.strategy in (Merge.name, Mirror.name, Scd2.name) or options.incremental_key
        )
        return bool(pipeline.identity and is_renewing)

    @property
    def gone(self) -> list[Column]:
        """The columns that the source no longer has, which are null in each row that is written."""
        return list(self._gone) if self._pipeline.schema.columns else []

    @property
    def newly_gone(self) -> list[str]:
        return [c.name for c in self.gone if self.shape and c.name in self.shape.types]

    def entries(self) -> dict[StateKey, Entry]:
        pipeline = self._pipeline
        origins = {pipeline.renamed(name): name for name in pipeline.selected.names}
        columns = {column.name: origin for column, origin in self._gone.items()}
        columns |= {name: origins.get(name, name) for name in pipeline.schema.names}
        shape = Shape.of(pipeline)
        if self.shape and (pipeline.stats.has_skips or not shape.key):
            # Rows still go by the key that the source had.
            shape = replace(shape, key=self.shape.key, is_key_asked=self.shape.is_key_asked)
        return {self._key: dated({"columns": columns, **shape.as_entry()})}

    def _read(self, table: StoredTable) -> Entry:
        """Its `columns` has the source's name for each of the table's."""
        if entry := table.state(self._key):
            return entry
        key = self._pipeline.options.incremental_key
        return {"columns": {name: name for name in loaded_columns(table, self._key.name, key)}}
