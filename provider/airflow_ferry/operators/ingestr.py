"""Runs ingestr as a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook

from airflow_ferry.core.ingestr import Load, Run
from airflow_ferry.core.ingestr.load import (
    check_extra_args,
    check_masks,
    check_strategy,
    check_table,
)
from airflow_ferry.core.ingestr.uris import reads_changes
from airflow_ferry.core.interval import Interval, RawBound
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.hooks.connections import RefusesUriSecrets, for_connection, refuse_password
from airflow_ferry.hooks.ingestr import IngestrHook
from airflow_ferry.operators.ingestr_append import AppendGuard
from airflow_ferry.operators.reporting import ReportingOperator
from airflow_ferry.operators.source import as_flag, require_one
from airflow_ferry.reporting.datasets import uri_dataset
from airflow_ferry.reporting.live import sparing_the_task
from airflow_ferry.reporting.report import Report, label

if TYPE_CHECKING:
    from airflow.sdk import Context


class IngestrOperator(RefusesUriSecrets, ReportingOperator):
    """Loads a table, a query or a change log with ingestr, and returns `rows` and `duration`.

    :param source_conn_id: The source's connection. Or pass `source_uri`, which may hold no secret.
    :param destination_conn_id: The destination's connection. Or pass `destination_uri`.
    :param table: The table, collection or API resource. With `cdc`, "*" means all tables.
    :param sql: A query, or a `.sql` file, in place of `table`.
    :param destination_table: By default, the source table's name.
    :param strategy: append, replace, merge, delete+insert or scd2. Required, except with `cdc`.
    :param primary_key: The column or columns to merge on. By default, the source's primary key.
    :param incremental_key: The column that the interval applies to.
    :param interval_start: The first time to load. Without a zone it is in UTC.
    :param interval_end: The first time not to load.
    :param exclude_columns: Columns to leave behind.
    :param column_types: ingestr's type for a column, such as `{"total": "decimal(12,2)"}`.
    :param masks: ingestr's mask for a column, such as `{"email": "hmac", "card": "partial:4"}`.
    :param mask_key_conn_id: The connection whose password is the key of the hmac masks.
    :param schema_contract: evolve, freeze, discard_row or discard_value.
    :param schema_naming: direct keeps column names; snake_case and auto are ingestr's renamings.
    :param full_refresh: Replace the destination table; with `cdc`, take a new snapshot.
    :param visible_rows_only: Copy the rows that row-level security shows this role, where the load
        would be refused because it may hide others.
    :param cdc: Take a snapshot on the first run, and read the source's change log on later ones.
    :param cdc_options: The engine's CDC parameters, such as `{"publication": "shop"}`.
    :param extra_args: More arguments for `ingestr ingest`. They show in the process list.
    """

    template_fields: Sequence[str] = (
        "source_conn_id",
        "source_uri",
        "destination_conn_id",
        "destination_uri",
        "table",
        "sql",
        "destination_table",
        "interval_start",
        "interval_end",
        "full_refresh",
        "cdc_options",
        "extra_args",
    )
    template_ext: Sequence[str] = (".sql",)
    template_fields_renderers = {"sql": "sql"}  # noqa: RUF012
    ui_color = "#d8ecf3"
    report_kind = "ingestr"

    def __init__(
        self,
        *,
        source_conn_id: str | None = None,
        source_uri: str | None = None,
        destination_conn_id: str | None = None,
        destination_uri: str | None = None,
        table: str | None = None,
        sql: str | None = None,
        destination_table: str | None = None,
        strategy: str | None = None,
        primary_key: str | Sequence[str] | None = None,
        incremental_key: str | None = None,
        interval_start: RawBound = None,
        interval_end: RawBound = None,
        exclude_columns: str | Sequence[str] | None = None,
        column_types: Mapping[str, str] | None = None,
        masks: Mapping[str, str] | None = None,
        mask_key_conn_id: str | None = None,
        schema_contract: str = "evolve",
        schema_naming: str = "direct",
        full_refresh: bool | str = False,
        visible_rows_only: bool = False,
        cdc: bool = False,
        cdc_options: Mapping[str, object] | None = None,
        extra_args: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source_conn_id = source_conn_id
        self.source_uri = source_uri
        self.destination_conn_id = destination_conn_id
        self.destination_uri = destination_uri
        self.table = table
        self.sql = sql
        self.destination_table = destination_table
        self.strategy = strategy
        self.primary_key = primary_key
        self.incremental_key = incremental_key
        self.interval_start = interval_start
        self.interval_end = interval_end
        self.exclude_columns = exclude_columns
        self.column_types = column_types
        self.masks = masks
        self.mask_key_conn_id = mask_key_conn_id
        self.schema_contract = schema_contract
        self.schema_naming = schema_naming
        self.full_refresh = full_refresh
        self.visible_rows_only = visible_rows_only
        self.cdc = cdc
        self.cdc_options = cdc_options
        self.extra_args = extra_args
        self._run: Run | None = None

        # What needs no rendering is checked now, so that a mistake shows when the DAG is parsed.
        require_one(source_conn_id=source_conn_id, source_uri=source_uri)
        require_one(destination_conn_id=destination_conn_id, destination_uri=destination_uri)
        refuse_password("source_uri", source_uri)
        refuse_password("destination_uri", destination_uri)
        check_table(table)
        check_strategy(strategy, cdc=cdc)
        if isinstance(masks, Mapping):
            check_masks(masks)
        if isinstance(extra_args, Sequence):
            check_extra_args(extra_args)

    def execute(self, context: Context) -> dict[str, Any]:
        with self.reporting(context) as report:
            result = self._ingest(context)
            report.note_rows(result["rows"], result["duration"])
        self.announce(context, self.destination_conn_id)
        return result

    def describe(self, report: Report) -> None:
        name = "query" if self.sql else self.table
        report.source = label(self.source_conn_id, self.source_uri, name)
        name = self.destination_table or self.table
        report.destination = label(self.destination_conn_id, self.destination_uri, name)
        report.strategy = "cdc" if self.cdc else self.strategy

    def on_kill(self) -> None:
        super().on_kill()
        if self._run:
            self._run.stop()

    def _ingest(self, context: Context) -> dict[str, Any]:
        source = _uri("source", self.source_conn_id, self.source_uri)
        destination = _uri("destination", self.destination_conn_id, self.destination_uri)
        load = Load(
            table=self.table,
            sql=self.sql,
            destination_table=self.destination_table,
            strategy=self.strategy,
            primary_key=as_list(self.primary_key),
            incremental_key=self.incremental_key,
            interval=Interval.of(self.interval_start, self.interval_end),
            exclude_columns=as_list(self.exclude_columns),
            column_types=self.column_types or {},
            masks=self.masks or {},
            schema_contract=self.schema_contract,
            schema_naming=self.schema_naming,
            full_refresh=as_flag("full_refresh", self.full_refresh),
            visible_rows_only=self.visible_rows_only,
            cdc=self.cdc or reads_changes(source),
            cdc_options=self.cdc_options or {},
            extra_args=self.extra_args,
        )
        key = self.mask_key_conn_id and BaseHook.get_connection(self.mask_key_conn_id).password
        self._run = run = Run(
            source,
            destination,
            load,
            mask_key=key,
            stop=self.stop_signal,
            source_conn_id=self.source_conn_id,
            destination_conn_id=self.destination_conn_id,
        )
        execute = partial(run.execute, IngestrHook.program(), self._log_line, self.report.note_rows)
        result = AppendGuard(context).once(run, execute) if load.appends else execute()
        with sparing_the_task("name the destination's asset"):
            load = run.load
            read = None if load.sql else uri_dataset(source, load.table)
            written = uri_dataset(destination, load.destination_table or load.table)
            self.input_datasets = [read] if read else []
            self.output_datasets = [replace(written, rows=result["rows"])] if written else []
        return result

    def _log_line(self, level: int, line: str) -> None:
        self.log.log(level, "%s", line)


def _uri(role: str, conn_id: str | None, uri: str | None) -> str:
    return for_connection(conn_id, role) if conn_id is not None else str(uri)
