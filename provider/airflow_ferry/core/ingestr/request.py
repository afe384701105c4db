"""What ingestr is asked to load, checked and turned into its arguments."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

from airflow_ferry.core.errors import ConfigError, Option, suggest
from airflow_ferry.core.ingestr import intervals
from airflow_ferry.core.ingestr.options import IngestrOptions
from airflow_ferry.core.interval import Interval
from airflow_ferry.core.options import listed
from airflow_ferry.core.tables.options import as_list

ALL_TABLES = "*"

_TABLE, _SQL, _KEY = Option("table"), Option("sql"), Option("incremental_key")
_EVERY_TABLE, _DESTINATION = Option("table", ALL_TABLES), Option("destination_table")


class Request(IngestrOptions):
    """All of a run but its URIs and its mask key, so it holds no secret.

    Its rules wait for the run, since the source's URI can turn `cdc` on.
    """

    @cached_property
    def interval(self) -> Interval | None:
        return Interval.of(self.interval_start, self.interval_end)

    @cached_property
    def excluded(self) -> list[str]:
        return as_list(self.exclude_columns)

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
        return column.lower() not in map(str.lower, self.excluded)

    def type_of(self, column: str) -> str | None:
        types = {name.lower(): kind.lower() for name, kind in self._types_by_source_name().items()}
        return types.get(column.lower()) or None

    def excluding(self, *columns: str) -> Option:
        """The remedy that leaves these columns out too."""
        return Option("exclude_columns", [*self.excluded, *columns])

    def refuse_unknown_columns(self, names: Collection[str]) -> None:
        """ingestr ignores an unknown name, and so would copy a column meant to stay behind."""
        known = set(map(str.lower, names))
        for option, given in (
            (Option("exclude_columns"), self.excluded),
            (Option("column_types"), list(self._types_by_source_name())),
        ):
            for name in given:
                if known and name.lower() not in known:
                    hint = suggest(name, names)
                    raise ConfigError(
                        option, f" names {name!r}, which the source does not have.{hint}"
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
            *(("primary-key", column) for column in as_list(self.primary_key)),
            *(("sql-exclude-columns", column) for column in self.excluded),
            ("columns", ",".join(map(":".join, (self.column_types or {}).items()))),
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
        masks = self.masks or {}
        if "hmac" in masks.values():
            if not key:
                raise ConfigError(
                    "An hmac mask needs ", Option("mask_key_conn_id"), ", with the key as password."
                )
            if "," in key or key != key.strip():
                raise ConfigError(
                    "ingestr cuts a mask key at a comma and trims its spaces. Use another key."
                )
        return ",".join(
            f"{column}:hmac:{key}" if mask == "hmac" else f"{column}:{mask}"
            for column, mask in masks.items()
        )

    def check_table_or_sql(self) -> None:
        if self.table and self.sql:
            raise ConfigError("Pass ", _TABLE, " or ", _SQL, ", not both.")
        if self.sql and not self.destination_table:
            raise ConfigError(_SQL, " needs a ", _DESTINATION, ".")

    def check_copy(self) -> None:
        if self.cdc:
            return
        if self.cdc_options or self.table == ALL_TABLES:
            raise ConfigError(
                Option("cdc_options"), " and ", _EVERY_TABLE, " need ", Option("cdc", True), "."
            )
        if self.strategy == "delete+insert" and not self.incremental_key:
            raise ConfigError("The strategy delete+insert needs an ", _KEY, ".")
        if self.interval and self.full_refresh:
            raise ConfigError(
                Option("full_refresh"),
                " with an interval would leave only that interval's rows in the destination. ",
                ("Drop one of the two, or say so with ", Option("strategy", "replace"), "."),
            )

    def check_cdc(self) -> None:
        if not self.cdc:
            return
        if self.sql or self.interval or self.incremental_key:
            raise ConfigError(
                "CDC reads the log, so it takes no ", _SQL, ", interval or ", _KEY, "."
            )
        if self.visible_rows_only:
            raise ConfigError(
                "CDC reads the log, which has every row: drop ", Option("visible_rows_only"), "."
            )
        if not self.table:
            raise ConfigError("CDC needs a ", _TABLE, ", or ", _EVERY_TABLE, " for all of them.")
        if self.table != ALL_TABLES:
            if "dest_schema" in (self.cdc_options or {}):
                raise ConfigError(
                    "dest_schema is for ", _EVERY_TABLE, ". Use ", _DESTINATION, " instead."
                )
        elif self.destination_table:
            raise ConfigError(
                ("With ", _EVERY_TABLE, ", pass ", Option("cdc_options")),
                '={"dest_schema": ...} instead.',
            )
        elif self.masks or self.exclude_columns or self.column_types or self.primary_key:
            raise ConfigError(
                listed(["masks", "exclude_columns", "column_types"], ", "),
                (" and ", Option("primary_key"), ' need one table, not "*". '),
                "Give each such table a task of its own.",
            )

    def check_column_names(self) -> None:
        for column in (*as_list(self.primary_key), *self.excluded):
            _check_name(column, ",")
        for column in (*(self.column_types or ()), *(self.masks or ())):
            _check_name(column, ",:")

    def _types_by_source_name(self) -> dict[str, str]:
        # In `{"name": "type:old_name"}`, which renames, the source's name comes last.
        types = self.column_types or {}
        entries = ((name, *given.partition(":")) for name, given in types.items())
        return {old.strip() or name: kind.strip() for name, kind, _, old in entries}


def _check_name(column: str, separators: str) -> None:
    if column != column.strip():
        raise ConfigError(
            f"ingestr would trim the name {column!r}, and so miss it. Use DataMoverOperator."
        )
    if set(column) & set(separators):
        raise ConfigError(
            f"ingestr would cut the name {column!r} at {' or '.join(map(repr, separators))}. ",
            ("Pass several columns as a list, or rename this one in ", _SQL, "."),
        )
