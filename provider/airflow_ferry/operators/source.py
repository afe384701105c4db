"""The source half of an operator that moves rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from airflow_ferry.core.errors import AttemptTooOld, ConfigError
from airflow_ferry.core.interval import RawBound
from airflow_ferry.core.mover import BatchFormat, ErrorHandler, MoveStats, Transform
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.hooks.connections import RefusesUriSecrets, refuse_password
from airflow_ferry.operators.reporting import ReportingOperator
from airflow_ferry.reporting.live import sparing_the_task
from airflow_ferry.reporting.report import Kind, Report, label
from airflow_ferry.task_state import begin_attempt, finish_attempt

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.tables.copy import DestinationEnd, SourceEnd
    from airflow_ferry.core.tables.load.pipeline import Pipeline


class SourceOperator(RefusesUriSecrets, ReportingOperator):
    """Reads rows from exactly one of `source_conn_id`, `source_uri` and `source`.

    :param source_conn_id: an Airflow connection. (templated)
    :param source_uri: a URI without secrets, such as `csv:///data/x.csv` or
        `s3://conn_id@bucket/*.parquet`. (templated)
    :param source: a `Source`, an iterable of batches, an `ObjectStoragePath`, or a function that
        takes the task's context and returns one of these.
    :param source_hook_params: arguments for the hook of `source_conn_id`.
    :param table: the table to read, as `name` or `schema.name`. (templated)
    :param sql: a query to read instead, or the path of a `.sql` file. (templated)
    :param job_id: with a Treasure Data connection, the finished job whose result to read.
        (templated)
    :param incremental_key: the column that rises when a row changes. (templated)
    :param interval_start: read the rows whose incremental key is at least this. (templated)
    :param interval_end: read the rows whose incremental key is below this. (templated)
    :param visible_rows_only: copy the rows that row-level security shows this role, where the load
        would be refused because it may hide others.
    :param exclude_children: leave out the rows of these tables, which inherit from `table`. `"*"`
        stands for all in its schema.
    :param include_columns: read these columns only. (templated)
    :param exclude_columns: never read these columns. (templated)
    :param rename_columns: the destination's name for a column. Every other option uses the
        source's names.
    :param column_types: the type to give a column, such as `{"v": "text"}`.
    :param transform: gets each batch, and returns the batch to load.
    :param transform_format: whether `transform` gets `"dicts"` or `"arrow"`.
    :param source_parallelism: how many threads read.
    :param source_error_handler: gets each read error; True goes on, False fails the task.
    """

    template_fields: Sequence[str] = (
        "source_conn_id",
        "source_uri",
        "table",
        "sql",
        "job_id",
        "incremental_key",
        "interval_start",
        "interval_end",
        "include_columns",
        "exclude_columns",
    )
    template_ext: Sequence[str] = (".sql",)
    template_fields_renderers = {"sql": "sql", "preoperator": "sql"}  # noqa: RUF012
    report_kind: ClassVar[Kind] = "move"

    def __init__(
        self,
        *,
        source_conn_id: str | None = None,
        source_uri: str | None = None,
        source: Any = None,
        source_hook_params: Mapping[str, Any] | None = None,
        table: str | None = None,
        sql: str | None = None,
        job_id: str | None = None,
        incremental_key: str | None = None,
        interval_start: RawBound = None,
        interval_end: RawBound = None,
        visible_rows_only: bool = False,
        exclude_children: str | Sequence[str] | None = None,
        include_columns: str | Sequence[str] | None = None,
        exclude_columns: str | Sequence[str] | None = None,
        rename_columns: Mapping[str, str] | None = None,
        column_types: Mapping[str, str] | None = None,
        transform: Transform | None = None,
        transform_format: BatchFormat = "dicts",
        source_parallelism: int = 1,
        source_error_handler: ErrorHandler | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_one(source_conn_id=source_conn_id, source_uri=source_uri, source=source)
        refuse_password("source_uri", source_uri)
        self.source_conn_id = source_conn_id
        self.source_uri = source_uri
        self.source = source
        self.source_hook_params = source_hook_params
        self.table = table
        self.sql = sql
        self.job_id = job_id
        self.incremental_key = incremental_key
        self.interval_start = interval_start
        self.interval_end = interval_end
        self.visible_rows_only = visible_rows_only
        self.exclude_children = exclude_children
        self.include_columns = include_columns
        self.exclude_columns = exclude_columns
        self.rename_columns = rename_columns
        self.column_types = column_types
        self.transform = transform
        self.transform_format = transform_format
        self.source_parallelism = source_parallelism
        self.source_error_handler = source_error_handler

    def move(self, context: Context, destination: DestinationEnd, **options: Any) -> MoveStats:
        """Load this operator's source into a destination, with further `LoadOptions`."""
        from airflow_ferry.core.tables.copy import copy_table

        load_options = self.load_options(**options)
        source = self.open_source(context)
        if self.source is not None and isinstance(source, str):
            self.report.source = label(None, source, self._source_name())
        try:
            stats = copy_table(
                source,
                destination,
                load_options,
                stop=self.stop_signal,
                on_progress=self.on_progress,
                on_loaded=self.on_loaded,
            )
        except AttemptTooOld:
            finish_attempt(context, begin_attempt(context))  # So that a clear starts a new one.
            raise
        self.report.note_move(stats.to_json())
        self.log.info("Moved %s.", stats)
        return stats

    def load_options(self, **options: Any) -> LoadOptions:
        return LoadOptions(
            table=self.table,
            sql=self.sql,
            incremental_key=self.incremental_key,
            interval_start=self.interval_start,
            interval_end=self.interval_end,
            visible_rows_only=self.visible_rows_only,
            exclude_children=self.exclude_children,
            include_columns=self.include_columns,
            exclude_columns=self.exclude_columns,
            rename_columns=self.rename_columns,
            column_types=self.column_types,
            transform=self.transform,
            transform_format=self.transform_format,
            source_parallelism=self.source_parallelism,
            source_error_handler=self.source_error_handler,
            **options,
        )

    def open_source(self, context: Context) -> SourceEnd:
        from airflow_ferry.hooks import connectors

        if self.job_id is not None:
            return connectors.job_result(self.source_conn_id, self.job_id)
        if self.source is not None:
            return connectors.own_end(self.source, context)  # type: ignore[no-any-return]
        return connectors.named_end(
            "source", self.source_conn_id, self.source_uri, self.source_hook_params
        )

    def describe(self, report: Report) -> None:
        end = self.source if self.source_uri is None else self.source_uri
        report.source = label(self.source_conn_id, end, self._source_name())

    def on_loaded(self, pipeline: Pipeline, target: object) -> None:
        """Called after the commit, while both ends are open."""
        with sparing_the_task("name the source for lineage"):
            from airflow_ferry.reporting.loads import inputs_of

            self.input_datasets = inputs_of(pipeline, self.source_conn_id)

    def on_progress(self, stats: MoveStats, expected: int | None) -> None:
        self.report.note_move(stats.to_json())
        self.report.rows_expected = expected
        of = f" of about {expected:,}" if expected else ""
        self.log_progress(f"Read {stats.rows_read:,}{of} rows, and wrote {stats}.")

    def _source_name(self) -> str | None:
        if self.job_id is not None:
            return f"job {self.job_id}"
        return "query" if self.sql else self.table


def as_flag(name: str, value: object) -> bool:
    """A rendered template is text, in which "False" would be true."""
    text = str(value).strip().lower()
    if text not in ("true", "false"):
        raise ConfigError(f"{name} is {value!r}. Use True or False.")
    return text == "true"


def require_one(**arguments: object) -> None:
    given = [name for name, value in arguments.items() if value is not None]
    if len(given) != 1:
        found = f", not {' and '.join(given)}" if given else ""
        raise ConfigError(f"Give exactly one of {', '.join(arguments)}{found}.")
