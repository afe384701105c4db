"""`CdcOperator`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.cdc.options import CdcOptions
from airflow_ferry.core.cdc.stats import CdcStats
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.hooks.connections import (
    NoUriForm,
    RefusesUriSecrets,
    for_connection,
    refuse_password,
)
from airflow_ferry.operators.reporting import ReportingOperator
from airflow_ferry.operators.source import as_flag, require_one
from airflow_ferry.reporting.live import sparing_the_task
from airflow_ferry.reporting.report import Report, label

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.cdc.replica import Replica
    from airflow_ferry.core.tables.connector import Connector


class CdcOperator(RefusesUriSecrets, ReportingOperator):
    """Keeps copies of PostgreSQL tables current from its log, exactly once.

    The first run takes a snapshot. Each later one applies what was committed before it started.
    The run's stats, with the lag and the retained WAL, are returned to XCom.

    `destination_table` and the four options for columns map a table's name to its value, as in
    `exclude_columns={"public.users": ["email"]}`. With one table, the value alone will do.

    :param source_conn_id: a PostgreSQL connection. (templated)
    :param source_uri: a `postgresql://` or `postgres+cdc://` URI without secrets. (templated)
    :param source_hook_params: arguments for the hook of `source_conn_id`.
    :param tables: the tables to capture, which are committed together. (templated)
    :param release_tables: the copies that leave the capture, and are no longer updated. (templated)
    :param destination_conn_id: a connection to an SQL database. (templated)
    :param destination_uri: a URI without secrets. (templated)
    :param destination_hook_params: arguments for the hook of `destination_conn_id`.
    :param destination_schema: the schema of the copies; by default, the source's. (templated)
    :param destination_table: a copy's name; by default, the source's. (templated)
    :param include_columns: copy these columns only. (templated)
    :param exclude_columns: never copy these columns. (templated)
    :param excluded_values: `clear` or `keep` what earlier runs copied into a column now left out.
    :param rename_columns: the destination's name for a column.
    :param column_types: the type to give a column, such as `{"v": "text"}`.
    :param soft_delete: keep deleted rows, marked in `_cdc_deleted`.
    :param full_refresh: start again, with a new slot and a snapshot of every table. (templated)
    :param publication: the publication to read; by default, one that Ferry keeps. (templated)
    :param slot: the replication slot's name; by default, Ferry chooses one. (templated)
    :param lock_timeout: how many seconds to wait for a lock, or for another run.
    """

    template_fields: Sequence[str] = (
        "source_conn_id",
        "source_uri",
        "tables",
        "release_tables",
        "destination_conn_id",
        "destination_uri",
        "destination_schema",
        "destination_table",
        "include_columns",
        "exclude_columns",
        "full_refresh",
        "publication",
        "slot",
    )
    ui_color = "#d3eedd"
    report_kind = "cdc"

    def __init__(
        self,
        *,
        source_conn_id: str | None = None,
        source_uri: str | None = None,
        source_hook_params: Mapping[str, Any] | None = None,
        tables: str | Sequence[str],
        release_tables: str | Sequence[str] | None = None,
        destination_conn_id: str | None = None,
        destination_uri: str | None = None,
        destination_hook_params: Mapping[str, Any] | None = None,
        destination_schema: str | None = None,
        destination_table: str | Mapping[str, str] | None = None,
        include_columns: str | Sequence[str] | Mapping[str, Any] | None = None,
        exclude_columns: str | Sequence[str] | Mapping[str, Any] | None = None,
        excluded_values: str | None = None,
        rename_columns: Mapping[str, Any] | None = None,
        column_types: Mapping[str, Any] | None = None,
        soft_delete: bool = False,
        full_refresh: bool | str = False,
        publication: str | None = None,
        slot: str | None = None,
        lock_timeout: float = 600,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_one(source_conn_id=source_conn_id, source_uri=source_uri)
        require_one(destination_conn_id=destination_conn_id, destination_uri=destination_uri)
        refuse_password("source_uri", source_uri)
        refuse_password("destination_uri", destination_uri)
        self.source_conn_id = source_conn_id
        self.source_uri = source_uri
        self.source_hook_params = source_hook_params
        self.tables = tables
        self.release_tables = release_tables
        self.destination_conn_id = destination_conn_id
        self.destination_uri = destination_uri
        self.destination_hook_params = destination_hook_params
        self.destination_schema = destination_schema
        self.destination_table = destination_table
        self.include_columns = include_columns
        self.exclude_columns = exclude_columns
        self.excluded_values = excluded_values
        self.rename_columns = rename_columns
        self.column_types = column_types
        self.soft_delete = soft_delete
        self.full_refresh = full_refresh
        self.publication = publication
        self.slot = slot
        self.lock_timeout = lock_timeout

    def execute(self, context: Context) -> dict[str, Any]:
        with self.reporting(context) as report:
            stats = self._capture()
            report.note_capture(stats)
        self.announce(context, self.destination_conn_id)
        return stats.to_json()

    def describe(self, report: Report) -> None:
        report.source = label(self.source_conn_id, self.source_uri, ", ".join(as_list(self.tables)))
        name = self.destination_table if isinstance(self.destination_table, str) else None
        name = name or self.destination_schema
        report.destination = label(self.destination_conn_id, self.destination_uri, name)

    def _capture(self) -> CdcStats:
        from airflow_ferry.core.cdc.capture import capture_changes
        from airflow_ferry.hooks.connectors import named_end

        options = CdcOptions(
            tables=self.tables,
            release_tables=self.release_tables,
            destination_schema=self.destination_schema,
            destination_table=self.destination_table,
            include_columns=self.include_columns,
            exclude_columns=self.exclude_columns,
            excluded_values=self.excluded_values,
            rename_columns=self.rename_columns,
            column_types=self.column_types,
            soft_delete=self.soft_delete,
            full_refresh=as_flag("full_refresh", self.full_refresh),
            publication=self.publication,
            slot=self.slot,
            lock_timeout=self.lock_timeout,
        )
        source = self._open_source()
        destination = named_end(
            "destination",
            self.destination_conn_id,
            self.destination_uri,
            self.destination_hook_params,
        )
        stats = capture_changes(
            source,
            destination,
            options,
            stop=self.stop_signal,
            on_progress=self.on_progress,
            on_captured=self.on_captured,
        )
        self.log.info("Applied %s.", stats)
        return stats

    def on_captured(self, replicas: list[Replica]) -> None:
        # A capture runs often, and one that found nothing should start no other DAG.
        changed = [replica for replica in replicas if replica.has_changed]
        with sparing_the_task("name the tables' assets"):
            from airflow_ferry.reporting.loads import captured_from, captured_to

            self.output_datasets = [captured_to(r, self.destination_conn_id) for r in changed]
            self.input_datasets = [captured_from(r, self.source_conn_id) for r in changed]

    def on_progress(self, stats: CdcStats) -> None:
        self.report.note_capture(stats)
        if stats.phase != "done":
            self.log_progress(f"So far ({stats.phase}): {stats}.")

    def _open_source(self) -> str | Connector:
        from airflow_ferry.hooks.connectors import connection_end

        if self.source_conn_id is None:
            return str(self.source_uri)
        if not self.source_hook_params:
            # Any URI will do: it may be `postgres+cdc://`, for which the mover has no connector.
            with suppress(NoUriForm):
                return for_connection(self.source_conn_id, "source")
        return connection_end(self.source_conn_id, "source", self.source_hook_params)
