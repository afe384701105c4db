"""What a user can ask of a sync. The operator imports this, so it stays light."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, TypeAlias

from airflow_ferry.core.errors import ConfigError, Option, suggest
from airflow_ferry.core.options import declarations, option, same_as
from airflow_ferry.core.tables.options import (
    ColumnNames,
    CopyOptions,
    LoadOptions,
    SchemaContract,
    StrategyName,
)
from airflow_ferry.core.tables.overrides import TableOverrides, hiding, rendered
from airflow_ferry.core.tables.patterns import Pattern, Relation, TableChoice

Overrides: TypeAlias = Mapping[str, Mapping[str, Any]]

_OVERRIDES = Option("overrides")
_ONLY_FOR_ALL = ("dry_run", "lock_timeout", "visible_rows_only")
_NOT_IN_A_SYNC = {
    "table": "the sync chooses the tables",
    "sql": "a sync copies tables and views",
    "exclude_children": "each table comes with its own rows only",
    "source_error_handler": "a read that fails ends the snapshot",
    "destination_parallelism": "one transaction writes all tables",
    **dict.fromkeys(
        ("flatten", "filename_column", "new_files_only", "max_bad_rows"), "it is for files"
    ),
}
PER_TABLE = frozenset(declarations(CopyOptions).keys() - _NOT_IN_A_SYNC.keys() - {*_ONLY_FOR_ALL})
"""The options that `overrides` takes."""


def _check_overrides(overrides: object) -> None:
    for pattern, own in overrides.items() if isinstance(overrides, Mapping) else ():
        Pattern(str(pattern))
        for name in own if isinstance(own, Mapping) else ():
            has = (_OVERRIDES, f" has {name!r} for {pattern!r}")
            if name in _ONLY_FOR_ALL:
                raise ConfigError(has, ". Give ", Option(name), " to the sync itself.")
            if name in _NOT_IN_A_SYNC:
                raise ConfigError(has, f", but {_NOT_IN_A_SYNC[name]}. Leave it out.")
            if name not in PER_TABLE:
                raise ConfigError(has, f", which is no option.{suggest(str(name), PER_TABLE)}")
        if isinstance(own, Mapping):
            LoadOptions.validate(rendered(own))


class SyncChoices(TableChoice):
    """The tables of a sync, and the options that they share."""

    strategy: StrategyName | None = same_as(
        CopyOptions,
        "strategy",
        default=None,
        description="What to do with the rows that are there, in every table.",
    )
    overrides: Overrides | None = option(
        "Further or other options of a load, by a table's name or by a pattern.",
        default=None,
        templated=True,
        check=_check_overrides,
    )
    incremental_key: str | None = same_as(CopyOptions, "incremental_key", default=None)
    lookback: timedelta | float | str | None = same_as(CopyOptions, "lookback", default=None)
    full_refresh: bool = same_as(CopyOptions, "full_refresh", default=False)
    visible_rows_only: bool = same_as(CopyOptions, "visible_rows_only", default=False)
    column_names: ColumnNames | None = same_as(CopyOptions, "column_names", default=None)
    schema_contract: SchemaContract = same_as(CopyOptions, "schema_contract", default="evolve")
    full_schema: bool = same_as(CopyOptions, "full_schema", default=False)
    soft_delete: bool = same_as(CopyOptions, "soft_delete", default=False)
    loaded_at_column: str | None = same_as(CopyOptions, "loaded_at_column", default=None)
    min_rows: int = same_as(
        CopyOptions,
        "min_rows",
        default=0,
        description="Fail, and change nothing, if any table gives fewer rows than this.",
    )
    max_deleted: int | str | None = same_as(
        CopyOptions,
        "max_deleted",
        default=None,
        description="Fail, and change nothing, if any table would lose more rows: a count, or a"
        " share such as `10%`.",
    )
    dry_run: bool = same_as(CopyOptions, "dry_run", default=False)
    source_parallelism: int = same_as(
        CopyOptions,
        "source_parallelism",
        default=4,
        description="How many tables are read at once.",
    )
    lock_timeout: float = same_as(CopyOptions, "lock_timeout", default=600)


class SyncOptions(SyncChoices):
    """The options of one sync."""

    load_id: str | None = same_as(LoadOptions, "load_id", default=None)
    load_started: datetime | None = same_as(LoadOptions, "load_started", default=None)
    mask_key: str | None = same_as(LoadOptions, "mask_key", default=None)

    def of_table(self, table: Relation) -> dict[str, Any]:
        """The arguments of one table's `LoadOptions`. A name counts for more than a pattern."""
        shared = declarations(SyncOptions).keys() & declarations(LoadOptions).keys()
        own = {name: getattr(self, name) for name in shared - {"source_parallelism"}}
        return self._overrides.of_table(table, own)

    def refuse_unused_overrides(
        self, relations: Sequence[Relation], gone: Sequence[Relation], new: Sequence[Relation]
    ) -> None:
        """Neither a mistyped name nor a renamed table may let a personal column through."""
        for pattern, more in self._overrides.unused(relations):
            if not any(pattern.matches(relation.name) for relation in gone):
                raise pattern.unmatched("overrides", [*relations, *gone])
            if new and hiding(more):
                raise ConfigError(
                    (_OVERRIDES, f" has {next(iter(hiding(more)))} for {pattern.text!r}, which"),
                    f" has gone from the source, while {new[0].name} is new there. If the table"
                    " was renamed, give its new name. If it was dropped, take that entry out.",
                )

    @cached_property
    def _overrides(self) -> TableOverrides:
        return TableOverrides(self.overrides)
