"""What ingestr is asked to load, checked and turned into its arguments."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.ingestr import intervals
from airflow_ferry.core.interval import Interval

ALL_TABLES = "*"
STRATEGIES = ("append", "replace", "merge", "delete+insert", "scd2")
SCHEMA_CONTRACTS = ("evolve", "freeze", "discard_row", "discard_value")
SCHEMA_NAMINGS = ("direct", "snake_case", "auto")

# Given again, these would escape the checks here, put a secret in the process list, or (`mask`)
# silently replace the masks that go by environment.
_OWN_FLAGS = {
    "source-uri": "source_conn_id",
    "dest-uri": "destination_conn_id",
    "source-table": "table",
    "dest-table": "destination_table",
    "incremental-strategy": "strategy",
    "incremental-key": "incremental_key",
    "interval-start": "interval_start",
    "interval-end": "interval_end",
    "primary-key": "primary_key",
    "sql-exclude-columns": "exclude_columns",
    "columns": "column_types",
    "mask": "masks",
    "schema-contract": "schema_contract",
    "schema-naming": "schema_naming",
    "full-refresh": "full_refresh",
    "progress": "the task's log",
    "stream": "a schedule, since a task must end",
}


@dataclass(frozen=True, kw_only=True)
class Load:
    """All of a run but its URIs and its mask key, so it holds no secret."""

    table: str | None = None
    sql: str | None = None
    destination_table: str | None = None
    strategy: str | None = None
    primary_key: Sequence[str] = ()
    incremental_key: str | None = None
    interval: Interval | None = None
    exclude_columns: Sequence[str] = ()
    column_types: Mapping[str, str] = field(default_factory=dict)
    masks: Mapping[str, str] = field(default_factory=dict)
    schema_contract: str = "evolve"
    schema_naming: str = "direct"
    full_refresh: bool = False
    visible_rows_only: bool = False
    cdc: bool = False
    cdc_options: Mapping[str, object] = field(default_factory=dict)
    extra_args: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_table(self.table)
        if self.table and self.sql:
            raise ConfigError("Pass table or sql, not both.")
        if self.sql and not self.destination_table:
            raise ConfigError("sql needs a destination_table.")
        check_strategy(self.strategy, cdc=self.cdc)
        if self.cdc:
            self._check_cdc()
        else:
            self._check_copy()
        _check_choice("schema_contract", self.schema_contract, SCHEMA_CONTRACTS)
        _check_choice("schema_naming", self.schema_naming, SCHEMA_NAMINGS)
        for column in (*self.primary_key, *self.exclude_columns):
            _check_name(column, ",")
        for column in (*self.column_types, *self.masks):
            _check_name(column, ",:")
        check_masks(self.masks)
        check_extra_args(self.extra_args)

    @property
    def query(self) -> str | None:
        return self.sql and intervals.fill_query(self.sql, self.interval)

    @property
    def replaces(self) -> bool:
        return self.strategy == "replace" or self.full_refresh

    @property
    def appends(self) -> bool:
        return self.strategy == "append" and not self.full_refresh

    def copies(self, column: str) -> bool:
        # Here and in column_types, ingestr ignores case.
        return column.lower() not in map(str.lower, self.exclude_columns)

    def type_of(self, column: str) -> str | None:
        types = {name.lower(): kind.lower() for name, kind in self._types_by_source_name().items()}
        return types.get(column.lower()) or None

    def check_columns(self, names: Collection[str]) -> None:
        """ingestr ignores an unknown name, and so would copy a column meant to stay behind."""
        known = set(map(str.lower, names))
        for option, given in (
            ("exclude_columns", self.exclude_columns),
            ("column_types", list(self._types_by_source_name())),
        ):
            for name in given:
                if known and name.lower() not in known:
                    raise ConfigError(
                        f"{option} names {name!r}, which the source does not have."
                        + suggest(name, names)
                    )

    def arguments(self) -> list[str]:
        table = None if self.table == ALL_TABLES else self.table
        if self.sql:
            table = f"query:{self.query}"
        flags = [
            ("source-table", table),
            ("dest-table", self.destination_table),
            ("incremental-strategy", self.strategy or "merge"),
            ("incremental-key", self.incremental_key),
            *intervals.flags(self.interval),
            *(("primary-key", column) for column in self.primary_key),
            *(("sql-exclude-columns", column) for column in self.exclude_columns),
            ("columns", ",".join(f"{name}:{kind}" for name, kind in self.column_types.items())),
            ("schema-contract", self.schema_contract),
            ("schema-naming", self.schema_naming),
        ]
        return [
            *("ingest", "--yes", "--progress=json"),
            *(f"--{flag}={value}" for flag, value in flags if value),
            *(["--full-refresh"] if self.full_refresh else []),
            *map(str, self.extra_args),
        ]

    def mask_setting(self, key: str | None) -> str:
        """Return the value of ingestr's MASK variable, which may hold the key."""
        if "hmac" in self.masks.values():
            if not key:
                raise ConfigError("An hmac mask needs mask_key_conn_id, with the key as password.")
            if "," in key or key != key.strip():
                raise ConfigError(
                    "ingestr cuts a mask key at a comma and trims its spaces. Use another key."
                )
        return ",".join(
            f"{column}:hmac:{key}" if mask == "hmac" else f"{column}:{mask}"
            for column, mask in self.masks.items()
        )

    def _types_by_source_name(self) -> dict[str, str]:
        # In `{"name": "type:old_name"}`, which renames, the source's name comes last.
        entries = ((name, *given.partition(":")) for name, given in self.column_types.items())
        return {old.strip() or name: kind.strip() for name, kind, _, old in entries}

    def _check_copy(self) -> None:
        if self.cdc_options or self.table == ALL_TABLES:
            raise ConfigError('cdc_options and table="*" need cdc=True.')
        if self.strategy == "delete+insert" and not self.incremental_key:
            raise ConfigError("The strategy delete+insert needs an incremental_key.")
        if self.full_refresh and self.interval:
            raise ConfigError(
                "full_refresh with an interval would leave only that interval's rows in the "
                'destination. Drop one of the two, or say so with strategy="replace".'
            )

    def _check_cdc(self) -> None:
        if self.sql or self.interval or self.incremental_key:
            raise ConfigError("CDC reads the log, so it takes no sql, interval or incremental_key.")
        if self.visible_rows_only:
            raise ConfigError("CDC reads the log, which has every row: drop visible_rows_only.")
        if not self.table:
            raise ConfigError('CDC needs a table, or table="*" for all of them.')
        if self.table != ALL_TABLES:
            if "dest_schema" in self.cdc_options:
                raise ConfigError('dest_schema is for table="*". Use destination_table instead.')
        elif self.destination_table:
            raise ConfigError('With table="*", pass cdc_options={"dest_schema": ...} instead.')
        elif self.masks or self.exclude_columns or self.column_types or self.primary_key:
            raise ConfigError(
                'masks, exclude_columns, column_types and primary_key need one table, not "*". '
                "Give each such table a task of its own."
            )


def check_table(table: object) -> None:
    if isinstance(table, list | tuple | set):
        raise ConfigError(
            "table is one name. For a task for each of several, use "
            "IngestrOperator.partial(...).expand(table=[...])."
        )
    # ingestr's own way to say `sql` would escape the checks of a query.
    if isinstance(table, str) and table.startswith("query:"):
        raise ConfigError('Pass a query as sql, without "query:".')


def check_strategy(strategy: str | None, *, cdc: bool) -> None:
    if cdc:
        if strategy not in (None, "merge"):
            raise ConfigError(
                f"CDC cannot use the strategy {strategy!r}: it always merges. Leave strategy out; "
                "full_refresh=True takes a new snapshot."
            )
    elif strategy is None:
        raise ConfigError(
            f"Pass a strategy: {', '.join(STRATEGIES)}. There is no default, because ingestr's own "
            "(replace) deletes the destination's rows."
        )
    else:
        _check_choice("strategy", strategy, STRATEGIES)


def check_masks(masks: Mapping[str, str]) -> None:
    for column, mask in masks.items():
        if mask.strip().lower().startswith("hmac") and mask != "hmac":
            raise ConfigError(
                f'Write the mask of {column!r} as "hmac", and put its key in the password of a '
                "connection that mask_key_conn_id names."
            )
        if "," in mask:
            raise ConfigError(f"The mask of {column!r} has a comma, where ingestr cuts it.")


def check_extra_args(extra_args: Sequence[str]) -> None:
    if isinstance(extra_args, str):
        raise ConfigError('extra_args is a list, such as ["--page-size", "1000"].')
    for argument in extra_args:
        flag = re.match(r"--?([\w-]+)", str(argument))
        if flag and flag[1] in _OWN_FLAGS:
            raise ConfigError(f"extra_args cannot hold --{flag[1]}. Use {_OWN_FLAGS[flag[1]]}.")


def _check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ConfigError(
            f"{name} is {value!r}, not one of {', '.join(choices)}.{suggest(value, choices)}"
        )


def _check_name(column: str, separators: str) -> None:
    if column != column.strip():
        raise ConfigError(
            f"ingestr would trim the name {column!r}, and so miss it. Use DataMoverOperator."
        )
    if set(column) & set(separators):
        raise ConfigError(
            f"ingestr would cut the name {column!r} at {' or '.join(map(repr, separators))}. "
            "Pass several columns as a list, or rename this one in sql."
        )
