"""Operators that have TD write a table or a result elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, get_args

from airflow.sdk import Connection

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.interval import Interval
from airflow_ferry.core.options import listed, option
from airflow_ferry.core.treasure_data import submissions
from airflow_ferry.core.treasure_data.catalog import check_table
from airflow_ferry.core.treasure_data.jobs import check_job_id
from airflow_ferry.core.treasure_data.times import Time, to_epoch
from airflow_ferry.core.treasure_data.waits import LONGEST_PAUSE
from airflow_ferry.hooks.treasure_data_connection import DEFAULT_CONN_ID
from airflow_ferry.operators.base import Declared, arguments
from airflow_ferry.operators.task_arguments import TaskArguments
from airflow_ferry.operators.treasure_data.base import DatabaseOptions
from airflow_ferry.operators.treasure_data.job import JobOptions, TreasureDataJobTask
from airflow_ferry.operators.treasure_data.result_target import (
    ONE_OF_TARGETS,
    TARGETS,
    ResultTargetOptions,
)

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.jobs import JobInfo
    from airflow_ferry.core.treasure_data.run import Run


FileFormat: TypeAlias = Literal["jsonl.gz", "tsv.gz", "json.gz", "line-json.gz"]


class ResultExportOptions(ResultTargetOptions):
    job_id: str | int = option("The finished job.", templated=True, check=check_job_id)

    def check_has_target(self) -> None:
        if not self.given(*TARGETS):
            raise ConfigError("Pass ", ONE_OF_TARGETS)


class TreasureDataResultExportOperator(TreasureDataJobTask):
    """Has TD write the result of a finished job elsewhere, without running the query again."""

    options = Declared(ResultExportOptions)

    def __init__(
        self,
        *,
        job_id: str | int,
        result_url: str | None = None,
        result_conn_id: str | None = None,
        result_table: str | None = None,
        result_connection: str | None = None,
        result_settings: Mapping[str, Any] | str | None = None,
        wait_for_completion: bool = True,
        callback: Callable[..., Any] | str | None = None,
        results: bool = False,
        return_rows: bool = False,
        max_rows: int = 1000,
        store_last_results: bool = False,
        preview: bool = False,
        td_conn_id: str = DEFAULT_CONN_ID,
        reschedule_time: float | timedelta = LONGEST_PAUSE,
        deferrable: bool = True,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def job(self, run: Run, context: Context) -> JobInfo:
        options = self.options
        target = options.result_target(run)
        assert target
        return self.submit(run, submissions.result_export(check_job_id(options.job_id), target))


def _check_format(file_format: object) -> None:
    if file_format not in (known := get_args(FileFormat)):
        raise ConfigError(
            Option("file_format"), f" is {file_format!r}. Use one of {', '.join(known)}."
        )


class TableExportOptions(JobOptions, DatabaseOptions):
    table: str = option("`table` or `database.table`.", templated=True, check=check_table)
    bucket: str = option("The bucket to write to.", templated=True)
    file_prefix: str | None = option(
        "What the files' paths start with.", default=None, templated=True
    )
    file_format: FileFormat = option("The files' format.", default="jsonl.gz", check=_check_format)
    interval_start: Time | None = option(
        "Export the rows whose `time` is at least this.",
        default=None,
        templated=True,
        check=partial(to_epoch, "interval_start"),
    )
    interval_end: Time | None = option(
        "Export the rows whose `time` is below this.",
        default=None,
        templated=True,
        check=partial(to_epoch, "interval_end"),
    )
    aws_conn_id: str | None = option(
        "A connection whose login and password are an access key, which TD is given.",
        default=None,
        templated=True,
    )
    assume_role: str | None = option(
        "A role for TD to assume, with that key or without one.", default=None
    )
    encryption: str | None = option("Passed to TD as the export's `encryption`.", default=None)
    pool_name: str | None = option("TD's resource pool. Airflow's is `pool`.", default=None)

    def bounds(self) -> dict[str, int]:
        """The interval, as the API names its ends."""
        return {
            parameter: to_epoch(name, moment)
            for parameter, name in (("from", "interval_start"), ("to", "interval_end"))
            if (moment := getattr(self, name)) is not None
        }

    def check_access(self) -> None:
        if not self.given(*(ways := ["aws_conn_id", "assume_role"])):
            raise ConfigError("TD needs a way into the bucket. Pass ", listed(ways, " or "), ".")

    def check_interval(self) -> None:
        bounds = self.bounds()
        Interval.of(bounds.get("from"), bounds.get("to"))  # Refuses an empty one.


class TreasureDataTableExportOperator(TreasureDataJobTask):
    """Has TD write a table to Amazon S3."""

    options = Declared(TableExportOptions)

    def __init__(
        self,
        *,
        table: str,
        bucket: str,
        file_prefix: str | None = None,
        file_format: FileFormat = "jsonl.gz",
        interval_start: Time | None = None,
        interval_end: Time | None = None,
        aws_conn_id: str | None = None,
        assume_role: str | None = None,
        encryption: str | None = None,
        pool_name: str | None = None,
        wait_for_completion: bool = True,
        callback: Callable[..., Any] | str | None = None,
        results: bool = False,
        return_rows: bool = False,
        max_rows: int = 1000,
        store_last_results: bool = False,
        preview: bool = False,
        database: str | None = None,
        td_conn_id: str = DEFAULT_CONN_ID,
        reschedule_time: float | timedelta = LONGEST_PAUSE,
        deferrable: bool = True,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def job(self, run: Run, context: Context) -> JobInfo:
        options = self.options
        names = ("bucket", "file_prefix", "file_format", "assume_role", "encryption", "pool_name")
        settings: dict[str, Any] = {
            name: getattr(options, name) for name in names
        } | options.bounds()
        if options.aws_conn_id is not None:
            aws = Connection.get(options.aws_conn_id)
            if not (aws.login and aws.password):
                raise ConfigError(
                    Option("aws_conn_id"),
                    f" {options.aws_conn_id!r} needs an access key as its login and password: TD"
                    " cannot use this worker's role. Or pass ",
                    (Option("assume_role"), " alone."),
                )
            settings |= {"access_key_id": aws.login, "secret_access_key": aws.password}
        return self.submit(run, submissions.table_export(self.parse_table(options.table), settings))
