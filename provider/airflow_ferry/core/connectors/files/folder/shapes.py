"""The columns and partitions that a folder has after a load."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from pyarrow import types as is_

from airflow_ferry.core.connectors.files.folder import hive
from airflow_ferry.core.connectors.files.folder.manifest import Shape
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.errors import ConfigError, Option, suggest
from airflow_ferry.core.tables.options import LoadOptions, as_list
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.store import TablePlan
from airflow_ferry.core.tables.types import TypeSystem
from airflow_ferry.core.values.types import TEXT

_SPELLING = ("format", "encoding", "delimiter", "decimal", "date_format", "null")
_PARTITION_BY = Option("partition_by")
_OR_REPLACE = ", or use replace to write all of it anew."


@dataclass(frozen=True)
class FolderTypes(TypeSystem):
    """A column with only nulls has no type, until a load brings its first value."""

    is_text: bool

    def column_for(self, column: Column, *, is_key: bool) -> Column:
        own = _stored(column)
        if self.is_text and is_.is_nested(own.type):
            own = replace(own, type=TEXT, meaning="json")
        # Most readers round a decimal of more than 38 digits, or refuse it.
        elif is_.is_decimal256(own.type) or (self.is_text and is_.is_duration(own.type)):
            own = own.as_text()
        return replace(own, native=own.meaning or str(own.type))

    def fold(self, name: str) -> str:
        """DuckDB, Spark and Hive ignore case."""
        return name.lower()


def spelling_of(options: FileOptions) -> dict[str, Any]:
    spelling = {name: getattr(options, name) for name in _SPELLING}
    return {**spelling, "delimiter": options.delimiter or ","}


def shape_after(
    name: str, old: Shape | None, plan: TablePlan, load: LoadOptions, options: FileOptions
) -> Shape:
    """:param name: the folder's, for messages."""
    kept = old.columns if old and not plan.is_new else ()
    columns = {c.name: _stored(c) for c in (*kept, *plan.schema.columns)}
    known = {name.lower(): name for name in plan.schema.names}
    asked = [load.renamed(key) for key in as_list(load.partition_by)]
    keys = old.partition_by if old and load.partition_by is None else asked
    for key in (key for key in keys if key.lower() not in known):
        raise ConfigError(
            f"The partitions of {name} go by the column {key!r}, which the rows lack. See ",
            (_PARTITION_BY, f".{suggest(key, known.values())}"),
        )
    keys = tuple(dict.fromkeys(known[key.lower()] for key in keys))
    shape = Shape(tuple(columns.values()), keys, spelling_of(options))
    for column in shape.keys:
        hive.check_column(column)
    if not shape.inner:
        raise ConfigError(_PARTITION_BY, " names every column. Leave one for the files to hold.")
    if old and not load.replaces:
        _check_alike(name, old, shape)
    return shape


def _check_alike(name: str, old: Shape, new: Shape) -> None:
    if old.partition_by != new.partition_by:
        has = ", ".join(map(repr, old.partition_by))
        raise ConfigError(
            f"{name} is {f'partitioned by {has}' if has else 'not partitioned'}. Leave out ",
            (_PARTITION_BY, _OR_REPLACE),
        )
    for option, value in old.options.items():
        if new.options[option] != value:
            raise ConfigError(
                f"{name} was written with {f'{option}={value}' if value else f'no {option}'}, and"
                f" all its files must be alike. Do the same{_OR_REPLACE}"
            )


def _stored(column: Column) -> Column:
    """As a manifest gives it back."""
    return Column.of_field(column.field.with_nullable(True))
