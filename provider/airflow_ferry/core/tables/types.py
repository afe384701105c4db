"""The column types of a store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.values.types import TEXT


class TypeSystem:
    """By default the types are Arrow's own."""

    family: str | None = None
    """A source with this `Schema.system` keeps its native types, and may send native batches."""

    def column_for(self, column: Column, *, is_key: bool) -> Column:
        """The column of this store that holds another system's."""
        type_ = TEXT if pa.types.is_null(column.type) else column.type
        return Column(column.name, type_, column.nullable, str(type_), column.meaning)

    def wider(self, column: Column, there: Column, *, is_key: bool) -> Column | None:
        """The column that `there` can become in place, keeping its values, to hold `column`'s."""
        return replace(self.column_for(column, is_key=is_key), name=there.name)

    def holding_both(self, column: Column, there: Column) -> Column | None:
        """A column for the values of both, if that takes more to know than their Arrow types."""
        return None

    def can_retype(self, column: Column) -> bool:
        """Whether any column can become this one while all of its values are being replaced."""
        return True

    def translated(self, schema: Schema, table: TableName, *, is_frozen: bool) -> Schema:
        """A source's columns, with this store's names for the types that its users made."""
        return schema

    def is_complete(self, column: Column) -> bool:
        """False if such a type holds less than its source's, and this load may not change it."""
        return True

    def make(self, columns: Sequence[Column], *, dry_run: bool = False) -> list[str]:
        """Create or complete those types, and say how in sentences. This commits by itself."""
        return []

    def adopt(self, column: Column) -> Column:
        """Refuse a column from another store of this family whose type is missing here."""
        return column

    def check(self, values: pa.Array, column: Column) -> None:
        """Raise `Misfit` for values that fit the column's Arrow type but would still change."""

    def fold(self, name: str) -> str:
        """Equal for names that this store cannot tell apart."""
        return name
