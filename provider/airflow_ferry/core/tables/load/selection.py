"""Which of a source's columns a load takes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.mover import Batch
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.values.python import check_unique
from airflow_ferry.core.values.types import TEXT


class Selection:
    """`include_columns` and `exclude_columns`. The columns keep the source's order."""

    def __init__(self, include: str | Iterable[str] | None, exclude: str | Iterable[str] | None):
        self._include = as_list(include)
        self._exclude = as_list(exclude)
        self._seen: dict[str, None] = {}

    def of_schema(self, schema: Schema) -> Schema:
        for option, names in (
            ("include_columns", self._include),
            ("exclude_columns", self._exclude),
        ):
            for name in names:
                schema.column(name, option)
        columns = tuple(column for column in schema.columns if self._takes(column.name))
        if schema.columns and not columns:
            raise ConfigError(Option("exclude_columns"), " leaves no column to load.")
        check_unique([column.name for column in columns])
        # Part of a key is no key.
        key = schema.primary_key if all(map(self._takes, schema.primary_key)) else ()
        return Schema(columns, key, schema.system)

    def of_batch(self, batch: Any) -> Batch:
        """For a source without a schema. `check_names` follows the last batch."""
        if not (self._include or self._exclude):
            return batch
        if isinstance(batch, list | tuple):
            self._seen.update(dict.fromkeys(name for row in batch for name in row))
            return [{k: v for k, v in row.items() if self._takes(k)} for row in batch]
        self._seen.update(dict.fromkeys(batch.schema.names))
        return batch.select([i for i, name in enumerate(batch.schema.names) if self._takes(name)])

    def check_names(self) -> None:
        if self._seen:
            self.of_schema(Schema(tuple(Column(name, TEXT) for name in self._seen)))

    def _takes(self, name: str) -> bool:
        return (not self._include or name in self._include) and name not in self._exclude
