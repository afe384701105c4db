"""The columns that a load adds to each row, to say when that was written and whether it is live."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.strategies import MarkDeleted, Scd2
from airflow_ferry.core.values.types import TIMESTAMPTZ

DELETED = Column("_cdc_deleted", pa.bool_())
SYNCED_AT = Column("_cdc_synced_at", TIMESTAMPTZ)
VALID_FROM = Column(Scd2.valid_from, TIMESTAMPTZ)
VALID_TO = Column(Scd2.valid_to, TIMESTAMPTZ)
IS_CURRENT = Column("_scd_is_current", pa.bool_())


class Stamps:
    def __init__(self, options: LoadOptions) -> None:
        self.now = datetime.now(UTC)
        """One time for all rows. Each try of a load sets it before they are read."""
        name = options.loaded_at_column
        self._loaded_at = [Column(name, TIMESTAMPTZ)] if name else []
        self._has_versions, self._is_soft = options.strategy == Scd2.name, options.soft_delete

    @property
    def columns(self) -> list[Column]:
        return list(self._of_new_rows)

    @property
    def uncompared(self) -> list[str]:
        """All but a soft delete's flag, which says something of the source."""
        return [column.name for column in self.columns if column != DELETED]

    def check_free(self, names: list[str]) -> None:
        names = [*names]
        for column in self.columns:
            if column.name in names:
                raise ConfigError(
                    f"The rows already have a column {column.name!r}, which this load would add.",
                    (" Pass it in ", Option("exclude_columns"), " or ", Option("rename_columns")),
                    ".",
                )
            names.append(column.name)

    def added_to(self, schema: Schema) -> Schema:
        """A key has a row for each of its versions."""
        lacking = [column for column in self.columns if column.name not in schema.names]
        key = schema.primary_key
        if key and self._has_versions and VALID_FROM.name not in key:
            key = (*key, VALID_FROM.name)
        return replace(schema, columns=(*schema.columns, *lacking), primary_key=key)

    def arrays(self, rows: int) -> list[pa.Array]:
        return [pa.repeat(pa.scalar(v, c.type), rows) for c, v in self._of_new_rows.items()]

    def marks(self, stored_name: Callable[[str], str]) -> MarkDeleted | None:
        """What a row gets instead of being deleted, if anything."""
        if self._has_versions:
            flag, ended = IS_CURRENT, {IS_CURRENT: False, VALID_TO: self.now}
        elif self._is_soft:
            flag, ended = DELETED, {DELETED: True, SYNCED_AT: self.now}
        else:
            return None
        ended |= dict.fromkeys(self._loaded_at, self.now)
        values = {stored_name(column.name): value for column, value in ended.items()}
        return MarkDeleted(flag=stored_name(flag.name), values=values)

    @property
    def _of_new_rows(self) -> dict[Column, object]:
        values: dict[Column, object] = {}
        if self._has_versions:
            values |= {VALID_FROM: self.now, VALID_TO: None, IS_CURRENT: True}
        if self._is_soft:
            values |= {DELETED: False, SYNCED_AT: self.now}
        return values | dict.fromkeys(self._loaded_at, self.now)
