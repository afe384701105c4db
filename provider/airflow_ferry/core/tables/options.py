"""What a user can ask of a table load. Operators import this, so it stays light."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.interval import Interval, RawBound
from airflow_ferry.core.mover import BatchFormat, ErrorHandler, Transform
from airflow_ferry.core.tables.strategies import STRATEGIES, Append, Replace, Strategy

STRATEGY_LIST = "append, replace, merge or delete+insert"


def as_list(names: str | Iterable[str] | None) -> list[str]:
    """Users write one name without a list round it."""
    return [names] if isinstance(names, str) else list(names or ())


def check_strategy(strategy: str) -> None:
    if strategy not in STRATEGIES:
        hint = suggest(str(strategy), STRATEGIES)
        raise ConfigError(f"There is no strategy {strategy!r}. Use {STRATEGY_LIST}.{hint}")


def parse_lookback(text: str) -> timedelta | float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", text.strip())):
        raise ConfigError(f"lookback is {text!r}. Give a number, or a time such as 30m, 2h or 1d.")
    seconds = {"s": 1, "m": 60, "h": 3600, "d": 86400}.get(match[2])
    return timedelta(seconds=float(match[1]) * seconds) if seconds else float(match[1])


@dataclass(kw_only=True)
class LoadOptions:
    """The options of one load. `DataMoverOperator` describes each."""

    table: str | None = None
    sql: str | None = None
    destination_table: str | None = None
    strategy: str | None = None
    """None only creates a table that is not there yet."""
    primary_key: str | Sequence[str] | None = None
    incremental_key: str | None = None
    lookback: timedelta | float | str | None = None
    interval_start: RawBound = None
    interval_end: RawBound = None
    full_refresh: bool = False
    immutable_key: bool = False
    visible_rows_only: bool = False
    exclude_children: str | Sequence[str] | None = None
    include_columns: str | Sequence[str] | None = None
    exclude_columns: str | Sequence[str] | None = None
    excluded_values: str | None = None
    rename_columns: Mapping[str, str] | None = None
    column_types: Mapping[str, str] | None = None
    schema_contract: str = "evolve"
    transform: Transform | None = None
    transform_format: BatchFormat = "dicts"
    preoperator: str | Sequence[str] | None = None
    source_parallelism: int = 1
    destination_parallelism: int = 1
    source_error_handler: ErrorHandler | None = None
    destination_error_handler: ErrorHandler | None = None
    lock_timeout: float = 600.0
    load_id: str | None = None
    """Names an append, so that a load with the same id does not repeat it."""
    load_started: datetime | None = None
    """When that id was first tried. A destination remembers it for 90 days."""
    interval: Interval | None = field(init=False)

    def __post_init__(self) -> None:
        self.interval = Interval.of(self.interval_start, self.interval_end)
        if isinstance(self.lookback, str):
            self.lookback = parse_lookback(self.lookback)
        if self.strategy is not None:
            check_strategy(self.strategy)
        for is_wrong, message in self._conflicts():
            if is_wrong:
                raise ConfigError(message)

    @property
    def replaces(self) -> bool:
        return self.effective_strategy is Replace

    @property
    def is_append(self) -> bool:
        """Whether doing the load twice could double rows, so that it needs a receipt."""
        return self.strategy == Append.name

    @property
    def effective_strategy(self) -> type[Strategy]:
        return Replace if self.full_refresh else STRATEGIES[self.strategy or Append.name]

    def renamed(self, name: str) -> str:
        """The destination's name for one of the source's columns."""
        return (self.rename_columns or {}).get(name, name)

    def _conflicts(self) -> list[tuple[object, str]]:
        key = self.incremental_key
        return [
            (self.table and self.sql, "Give either table or sql, not both."),
            (
                self.schema_contract not in ("evolve", "freeze"),
                f"schema_contract is {self.schema_contract!r}. Use 'evolve' or 'freeze'.",
            ),
            (
                self.transform_format not in ("dicts", "arrow"),
                f"transform_format is {self.transform_format!r}. Use 'dicts' or 'arrow'.",
            ),
            (
                self.include_columns is not None and not self.include_columns,
                "include_columns is empty. Name the columns, or leave it out for all of them.",
            ),
            (
                self.interval and not key,
                "An interval needs incremental_key: the column that it filters on.",
            ),
            (self.lookback is not None and not key, "lookback needs incremental_key."),
            (
                self.strategy == "delete+insert" and not key,
                "delete+insert needs incremental_key: the column whose range it replaces.",
            ),
            (
                self.strategy == "replace" and key,
                "replace with incremental_key would leave only the rows read last."
                " Use append for a file, and merge or delete+insert for a database. To replace"
                " all rows with a chosen few, choose them in sql and leave incremental_key out.",
            ),
            (
                self.full_refresh and self.interval,
                "full_refresh with an interval would leave only that interval's rows."
                " Leave one of them out.",
            ),
            *(
                (not isinstance(value, bool), f"{name} is {value!r}. Use True or False.")
                for name in ("full_refresh", "immutable_key", "visible_rows_only")
                for value in [getattr(self, name)]
            ),
            (
                self.excluded_values not in (None, "clear", "keep"),
                f"excluded_values is {self.excluded_values!r}. Use 'clear' or 'keep'.",
            ),
            (
                min(self.source_parallelism, self.destination_parallelism) < 1,
                "source_parallelism and destination_parallelism must be 1 or more.",
            ),
        ]
