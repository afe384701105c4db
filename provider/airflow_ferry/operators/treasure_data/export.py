"""Operators that have TD write a table or a result elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow.sdk import Connection

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.interval import Interval
from airflow_ferry.core.treasure_data import submissions
from airflow_ferry.core.treasure_data.jobs import check_job_id
from airflow_ferry.core.treasure_data.times import to_epoch
from airflow_ferry.operators.treasure_data.job import TreasureDataJobTask
from airflow_ferry.operators.treasure_data.result_target import TreasureDataExportingTask

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.jobs import Job
    from airflow_ferry.core.treasure_data.run import Run


class TreasureDataResultExportOperator(TreasureDataExportingTask):
    """Has TD write the result of a finished job elsewhere, without running the query again."""

    template_fields: Sequence[str] = ("job_id", *TreasureDataExportingTask.template_fields)

    def __init__(self, *, job_id: str | int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not self._exports:
            raise ConfigError("Pass one of result_url, result_conn_id and result_connection.")
        self.job_id = job_id

    def job(self, run: Run, context: Context) -> Job:
        target = self.result_target(run)
        assert target
        return self.submit(run, submissions.result_export(check_job_id(self.job_id), target))


class TreasureDataTableExportOperator(TreasureDataJobTask):
    """Has TD write a table to Amazon S3.

    :param table: `table` or `database.table`.
    :param interval_start: With `interval_end`, the half-open range of `time` to export.
    :param aws_conn_id: A connection whose login and password are an access key, which TD is given.
    :param assume_role: A role for TD to assume, with that key or without one.
    """

    template_fields: Sequence[str] = (
        "td_conn_id",
        "table",
        "database",
        "bucket",
        "file_prefix",
        "interval_start",
        "interval_end",
        "aws_conn_id",
    )

    def __init__(
        self,
        *,
        table: str,
        bucket: str,
        database: str | None = None,
        file_prefix: str | None = None,
        file_format: str = "jsonl.gz",
        interval_start: datetime | int | str | None = None,
        interval_end: datetime | int | str | None = None,
        aws_conn_id: str | None = None,
        assume_role: str | None = None,
        encryption: str | None = None,
        pool_name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if file_format not in submissions.EXPORT_FORMATS:
            known = ", ".join(submissions.EXPORT_FORMATS)
            raise ConfigError(f"file_format is {file_format!r}. Use one of {known}.")
        if aws_conn_id is None and assume_role is None:
            raise ConfigError("TD needs a way into the bucket. Pass aws_conn_id or assume_role.")
        self.table = table
        self.bucket = bucket
        self.database = database
        self.file_prefix = file_prefix
        self.file_format = file_format
        self.interval_start = interval_start
        self.interval_end = interval_end
        self.aws_conn_id = aws_conn_id
        self.assume_role = assume_role
        self.encryption = encryption
        self.pool_name = pool_name

    def job(self, run: Run, context: Context) -> Job:
        names = ("bucket", "file_prefix", "file_format", "assume_role", "encryption", "pool_name")
        settings = {name: getattr(self, name) for name in names}
        for parameter, name in (("from", "interval_start"), ("to", "interval_end")):
            if (moment := getattr(self, name)) is not None:
                settings[parameter] = to_epoch(name, moment)
        Interval.of(settings.get("from"), settings.get("to"))  # Refuses an empty one.
        if self.aws_conn_id is not None:
            aws = Connection.get(self.aws_conn_id)
            if not (aws.login and aws.password):
                raise ConfigError(
                    f"aws_conn_id {self.aws_conn_id!r} needs an access key as its login and"
                    " password: TD cannot use this worker's role. Or pass assume_role alone."
                )
            settings |= {"access_key_id": aws.login, "secret_access_key": aws.password}
        return self.submit(run, submissions.table_export(self.parse_table(self.table), settings))
