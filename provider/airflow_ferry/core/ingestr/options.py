"""What a user can ask of ingestr, with the checks that need no connection."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, TypeAlias, get_args

from airflow_ferry.core.errors import ConfigError, Message, Option, suggest
from airflow_ferry.core.interval import RawBound
from airflow_ferry.core.options import Options, option, same_as
from airflow_ferry.core.tables.options import Names, ReadOptions

IngestrStrategy: TypeAlias = Literal["append", "replace", "merge", "delete+insert", "scd2"]
IngestrContract: TypeAlias = Literal["evolve", "freeze", "discard_row", "discard_value"]
SchemaNaming: TypeAlias = Literal["direct", "snake_case", "auto"]

# Given again, these would escape the checks here, put a secret in the process list, or (`mask`)
# silently replace the masks that go by environment.
_OWN_FLAGS: dict[str, Message] = {
    "source-uri": Option("source_conn_id"),
    "dest-uri": Option("destination_conn_id"),
    "source-table": Option("table"),
    "dest-table": Option("destination_table"),
    "incremental-strategy": Option("strategy"),
    "incremental-key": Option("incremental_key"),
    "interval-start": Option("interval_start"),
    "interval-end": Option("interval_end"),
    "primary-key": Option("primary_key"),
    "sql-exclude-columns": Option("exclude_columns"),
    "columns": Option("column_types"),
    "mask": Option("masks"),
    "schema-contract": Option("schema_contract"),
    "schema-naming": Option("schema_naming"),
    "full-refresh": Option("full_refresh"),
    "progress": "the task's log",
    "stream": "a schedule, since a task must end",
}


def refuse_own_flags(extra_args: object) -> None:
    for argument in extra_args if isinstance(extra_args, Collection) else ():
        flag = re.match(r"--?([\w-]+)", str(argument))
        if flag and flag[1] in _OWN_FLAGS:
            raise ConfigError(
                Option("extra_args"), f" cannot hold --{flag[1]}. Use ", _OWN_FLAGS[flag[1]], "."
            )


def _check_extra_args(extra_args: object) -> None:
    if isinstance(extra_args, str):
        raise ConfigError(Option("extra_args"), ' is a list, such as ["--page-size", "1000"].')
    refuse_own_flags(extra_args)


def _check_table(table: object) -> None:
    if isinstance(table, list | tuple | set):
        raise ConfigError(
            Option("table"),
            " is one name. For a task for each of several, use "
            "IngestrOperator.partial(...).expand(table=[...]).",
        )
    # ingestr's own way to say `sql` would escape the checks of a query.
    if isinstance(table, str) and table.startswith("query:"):
        raise ConfigError("Pass a query as ", Option("sql"), ', without "query:".')


def _one_of(name: str, literal: object) -> Callable[[object], None]:
    def check(value: object) -> None:
        if value not in (choices := get_args(literal)):
            hint = suggest(str(value), choices)
            raise ConfigError(
                Option(name), f" is {value!r}, not one of {', '.join(choices)}.{hint}"
            )

    return check


class IngestrOptions(Options):
    table: str | None = option(
        'The table, collection or API resource. With `cdc`, "*" means all tables.',
        default=None,
        templated=True,
        check=_check_table,
    )
    sql: str | None = option(
        "A query, or a `.sql` file, in place of `table`.", default=None, templated=True
    )
    destination_table: str | None = option(
        "By default, the source table's name.", default=None, templated=True
    )
    strategy: IngestrStrategy | None = option(
        "append, replace, merge, delete+insert or scd2. Required, except with `cdc`.",
        default=None,
        check=_one_of("strategy", IngestrStrategy),
    )
    primary_key: Names | None = option(
        "The column or columns to merge on. By default, the source's primary key.", default=None
    )
    incremental_key: str | None = option("The column that the interval applies to.", default=None)
    interval_start: RawBound = same_as(
        ReadOptions,
        "interval_start",
        default=None,
        description="The first time to load. Without a zone it is in UTC.",
    )
    interval_end: RawBound = same_as(
        ReadOptions, "interval_end", default=None, description="The first time not to load."
    )
    exclude_columns: Names | None = option("Columns to leave behind.", default=None)
    column_types: Mapping[str, str] | None = option(
        'ingestr\'s type for a column, such as `{"total": "decimal(12,2)"}`.', default=None
    )
    masks: Mapping[str, str] | None = option(
        'ingestr\'s mask for a column, such as `{"email": "hmac", "card": "partial:4"}`.',
        default=None,
    )
    schema_contract: IngestrContract = option(
        "evolve, freeze, discard_row or discard_value.",
        default="evolve",
        check=_one_of("schema_contract", IngestrContract),
    )
    schema_naming: SchemaNaming = option(
        "direct keeps column names; snake_case and auto are ingestr's renamings.",
        default="direct",
        check=_one_of("schema_naming", SchemaNaming),
    )
    full_refresh: bool = option(
        "Replace the destination table; with `cdc`, take a new snapshot.",
        default=False,
        templated=True,
    )
    visible_rows_only: bool = same_as(ReadOptions, "visible_rows_only", default=False)
    cdc: bool = option(
        "Take a snapshot on the first run, and read the source's change log on later ones.",
        default=False,
    )
    cdc_options: Mapping[str, object] | None = option(
        'The engine\'s CDC parameters, such as `{"publication": "shop"}`.',
        default=None,
        templated=True,
    )
    extra_args: Sequence[object] = option(
        "More arguments for `ingestr ingest`. They show in the process list.",
        default=(),
        templated=True,
        check=_check_extra_args,
    )

    def check_strategy(self) -> None:
        if self.cdc and self.strategy not in (None, "merge"):
            raise ConfigError(
                f"CDC cannot use the strategy {self.strategy!r}: it always merges. Leave ",
                (Option("strategy"), " out; ", Option("full_refresh", True)),
                " takes a new snapshot.",
            )
        if not self.cdc and self.strategy is None:
            raise ConfigError(
                ("Pass a ", Option("strategy"), f": {', '.join(get_args(IngestrStrategy))}. "),
                "There is no default, because ingestr's own (replace) deletes the destination's "
                "rows.",
            )

    def check_masks(self) -> None:
        for column, mask in (self.masks or {}).items():
            if mask.strip().lower().startswith("hmac") and mask != "hmac":
                raise ConfigError(
                    f'Write the mask of {column!r} as "hmac", and put its key in the password of ',
                    ("a connection that ", Option("mask_key_conn_id"), " names."),
                )
            if "," in mask:
                raise ConfigError(f"The mask of {column!r} has a comma, where ingestr cuts it.")
