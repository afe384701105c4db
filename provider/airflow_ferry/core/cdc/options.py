"""What a user can ask of a capture. The operator imports this, so it stays light."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import LoadOptions, as_list

PER_TABLE = (
    "destination_table",
    "include_columns",
    "exclude_columns",
    "rename_columns",
    "column_types",
)
_BY_COLUMN = ("rename_columns", "column_types")


@dataclass(kw_only=True)
class CdcOptions:
    """The options of one capture. `CdcOperator` describes each."""

    tables: str | Sequence[str]
    release_tables: str | Sequence[str] | None = None
    destination_schema: str | None = None
    destination_table: str | Mapping[str, str] | None = None
    include_columns: str | Sequence[str] | Mapping[str, Any] | None = None
    exclude_columns: str | Sequence[str] | Mapping[str, Any] | None = None
    excluded_values: str | None = None
    rename_columns: Mapping[str, Any] | None = None
    column_types: Mapping[str, Any] | None = None
    soft_delete: bool = False
    full_refresh: bool = False
    publication: str | None = None
    slot: str | None = None
    lock_timeout: float = 600.0

    def __post_init__(self) -> None:
        if not as_list(self.tables):
            raise ConfigError("Give tables: the tables to capture.")
        if self.slot is not None and not re.fullmatch("[a-z0-9_]{1,63}", self.slot):
            raise ConfigError(
                f"{self.slot!r} cannot name a slot. Use up to 63 of a to z, digits and underscores."
            )
        LoadOptions(excluded_values=self.excluded_values)  # Refuses a wrong word.
        for option in ("soft_delete", "full_refresh"):
            if not isinstance(value := getattr(self, option), bool):
                raise ConfigError(f"{option} is {value!r}. Use True or False.")

    def loads(self, resolve: Callable[[TableName], TableName]) -> list[LoadOptions]:
        """The options of each table. `resolve` gives one spelling to the names of one table."""
        names = as_list(self.tables)
        chosen: dict[TableName, dict[str, Any]] = {}
        for name in names:
            table = resolve(TableName.parse(name))
            if table in chosen:
                raise ConfigError(f"tables names {table} twice.")
            chosen[table] = {"table": name}
        for option in PER_TABLE:
            for name, value in self._by_table(option).items():
                # A mistyped name must not let a personal column through.
                if (table := resolve(TableName.parse(name))) not in chosen:
                    hint = suggest(name, names)
                    raise ConfigError(f"{option} names {name!r}, which is not in tables.{hint}")
                if option in chosen[table]:
                    raise ConfigError(f"{option} names {table} twice.")
                chosen[table][option] = value
        return [LoadOptions(**options) for options in chosen.values()]

    def _by_table(self, option: str) -> Mapping[str, Any]:
        value, names = getattr(self, option), as_list(self.tables)
        if value is None:
            return {}
        if isinstance(value, Mapping) and (
            option not in _BY_COLUMN or all(isinstance(v, Mapping) for v in value.values())
        ):
            return value
        if len(names) > 1:
            example = json.dumps({names[0]: value}, ensure_ascii=False, default=list)
            raise ConfigError(f"With several tables, say which one is meant: {option}={example}.")
        return {names[0]: value}
