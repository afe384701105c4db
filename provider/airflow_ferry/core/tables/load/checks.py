"""What a load refuses of its store and its table, before it reads a row."""

from __future__ import annotations

from typing import Any

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.watermark import Watermark
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.store import StoredTable, TableStore
from airflow_ferry.core.tables.strategies import STRATEGIES


def check_capabilities(store: TableStore[Any], pipeline: Pipeline) -> None:
    options, can = pipeline.options, store.capabilities
    if options.strategy and options.effective_strategy not in can.strategies:
        raise ConfigError(f"{store.name} cannot take {options.strategy}. Use {_choices(store)}.")
    if options.partition_by and not can.partitions:
        raise ConfigError(
            (Option("partition_by"), f" divides a folder or a lake, which {store.name} is not."),
            " Leave it out.",
        )
    if options.preoperator and not can.runs_sql:
        raise ConfigError(Option("preoperator"), f" is SQL, which {store.name} cannot run.")
    if Watermark.applies(pipeline) and not can.keeps_state:
        raise ConfigError(
            f"{store.name} keeps no watermark, so ",
            (Option("incremental_key"), " needs ", Option("interval_start"), " or "),
            (Option("interval_end"), "."),
        )


def check_existing(store: TableStore[Any], table: StoredTable, options: LoadOptions) -> None:
    """Refuse a table that is there, unless the strategy can change it safely."""
    strategy = options.effective_strategy
    # A file is always written anew, so a full refresh says enough there.
    is_anew = store.types is None or store.capabilities.replaces_columns
    if not (options.strategy or (options.replaces and is_anew)):
        raise ConfigError(
            f"The table {str(table.name)!r} already exists in {store.name}. Choose a ",
            (Option("strategy"), f": {_choices(store)}."),
        )
    table.check_writable(edits=strategy.edits or bool(options.incremental_key))
    for child in table.cascades() if strategy.deletes and not options.keeps_history else ():
        if not (options.replaces and child == table.name):
            raise ConfigError(
                f"Deleting from {table.name} would also change {child}, which inherits from it"
                " or has ON DELETE CASCADE or SET. Use merge, which deletes nothing."
            )


def _choices(store: TableStore[Any]) -> str:
    can = store.capabilities.strategies
    *others, last = (name for name, strategy in STRATEGIES.items() if strategy in can)
    return f"{', '.join(others)} or {last}" if others else last
