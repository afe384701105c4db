"""The operator that loads rows into Treasure Data."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data.submissions import QueryOptions
from airflow_ferry.operators.source import SourceOperator
from airflow_ferry.operators.treasure_data.base import TreasureDataTask, scheduled_epoch
from airflow_ferry.reporting.report import Report, label

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.tables.store import TableDestination
    from airflow_ferry.core.treasure_data.run import Run


class TreasureDataLoadOperator(TreasureDataTask, SourceOperator):
    """Loads any source of the mover by bulk import: all or nothing, and once.

    It uploads on the worker, and defers while TD works. `SourceOperator` describes the source's
    arguments. The move's stats are returned to XCom.

    :param destination_table: `table` or `database.table`. By default the source's `table`.
    :param strategy: `append` or `replace`.
    :param time_column: The column that gives TD's `time`, if the source has none of that name.
    :param scheduled_time: The `time` of all rows if no column gives it. By default the run's
        logical time.
    :param immutable_key: A row's `incremental_key` never changes, so an interval is appended
        without comparing the table's keys with the source's.
    :param excluded_values: `keep` lets an interval leave out a column that the table has.
    :param schema_contract: `evolve` adds new columns to a table; `freeze` fails instead.
    :param destination_parallelism: How many threads upload.
    :param priority: With `pool_name`, for the job that checks and converts the rows.
    """

    template_fields: Sequence[str] = (
        *SourceOperator.template_fields,
        "td_conn_id",
        "database",
        "destination_table",
        "strategy",
        "scheduled_time",
        "pool_name",
    )

    def __init__(
        self,
        *,
        strategy: str | None = None,
        database: str | None = None,
        destination_table: str | None = None,
        time_column: str | None = None,
        scheduled_time: datetime | int | str | None = None,
        immutable_key: bool = False,
        excluded_values: str | None = None,
        schema_contract: str = "evolve",
        destination_parallelism: int = 1,
        priority: int = 1,
        pool_name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if strategy is None or (isinstance(strategy, str) and "{" not in strategy):
            _check_strategy(strategy)
        if destination_table is None and self.table is None:
            raise ConfigError("Give destination_table: this source has no table to name it after.")
        if excluded_values not in (None, "keep"):
            raise ConfigError(
                f"excluded_values is {excluded_values!r}, but an append to Treasure Data can only"
                " 'keep' them. A replace clears them."
            )
        self.strategy = strategy
        self.database = database
        self.destination_table = destination_table
        self.time_column = time_column
        self.scheduled_time = scheduled_time
        self.immutable_key = immutable_key
        self.excluded_values = excluded_values
        self.schema_contract = schema_contract
        self.destination_parallelism = destination_parallelism
        self.priority = priority
        self.pool_name = pool_name

    def describe(self, report: Report) -> None:
        SourceOperator.describe(self, report)
        report.destination = label(self.td_conn_id, name=self.destination_table or self.table)
        report.strategy = self.strategy

    def work(self, run: Run, context: Context) -> dict[str, Any]:
        from airflow_ferry.core.treasure_data.load import Load

        _check_strategy(self.strategy)
        options = {
            "strategy": self.strategy,
            "immutable_key": self.immutable_key,
            "excluded_values": self.excluded_values,
            "schema_contract": self.schema_contract,
            "destination_parallelism": self.destination_parallelism,
        }
        key = self.incremental_key
        if key and not self.load_options(**options).interval:
            raise ConfigError(
                "Treasure Data keeps no watermark, so incremental_key needs interval_start or"
                " interval_end."
            )

        def move(upload: TableDestination) -> dict[str, Any]:
            return self.move(context, upload, **options).to_json()

        stored_key = key and (self.rename_columns or {}).get(key, key)
        name = self.destination_table
        if name is None:
            name = str(self.table).rpartition(".")[2]
        table = self.parse_table(name)
        stats = Load(
            run,
            table,
            replaces=self.strategy == "replace",
            move=move,
            time_column=self.time_column,
            default_time=scheduled_epoch(self.scheduled_time, context),
            perform_params={"priority": self.priority, "pool_name": self.pool_name},
            changing_key=None if self.immutable_key else stored_key,
            query_options=QueryOptions(self.hook.engine, self.priority),
        ).carry_out()
        self.report.note_move(stats)
        self.wrote(run, table, stats["rows_written"])
        return stats


def _check_strategy(strategy: object) -> None:
    if strategy not in ("append", "replace"):
        raise ConfigError(
            f"strategy is {strategy!r}. A load into Treasure Data takes 'append' or 'replace'."
        )
