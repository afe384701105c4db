"""The keys that tell which rows a source has lost, shaped as the load shapes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from airflow_ferry.core.tables.load.columns import ColumnMatch
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.rows import PipelineRows
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.rows import Rows
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import ChangedRows, Part, TableSource
from airflow_ferry.core.tables.window import Window


def key_columns(key: Sequence[str], match: ColumnMatch, load: Pipeline) -> dict[str, Column]:
    """The table's columns of these names, by the source's names for them."""
    pairs = zip(load.selected.names, match.written, strict=False)  # The stamps come last.
    return {name: column for name, column in pairs if column.name in key}


def key_rows(
    source: ChangedRows, columns: Mapping[str, Column], match: ColumnMatch, load: Pipeline
) -> Rows:
    def of_key(given: Mapping[str, str] | None) -> dict[str, str]:
        return {name: value for name, value in (given or {}).items() if name in columns}

    options = LoadOptions(
        include_columns=list(columns),
        rename_columns={name: load.renamed(name) for name in columns},
        column_types=of_key(load.options.column_types),
        masks=of_key(load.options.masks),
        mask_key=load.options.mask_key,
    )
    pipeline = Pipeline(_Keys(source), options, load.stop)
    pipeline.survey = load.survey
    return PipelineRows(pipeline, match, list(columns.values()))


class _Keys(TableSource):
    """Releasing it does nothing, so the snapshot lasts until the changed rows are read."""

    def __init__(self, source: ChangedRows) -> None:
        self.name, self._source = source.name, source

    def describe(self) -> Schema:
        return self._source.describe()

    def read(self, columns: Sequence[Column]) -> Part:
        return self._source.keys(columns, native=False)

    def split(
        self,
        columns: Sequence[Column],
        *,
        window: Window | None = None,
        readers: int = 1,
        native: bool = False,
    ) -> list[Part]:
        return [self._source.keys(columns, native=native)]

    def interrupt(self) -> None:
        self._source.interrupt()
