"""The base of the tasks that end with one job, and may want its rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.options import listed, option
from airflow_ferry.core.treasure_data.delivery import (
    first_row_for_xcom,
    resolve_callback,
    rows_for_xcom,
)
from airflow_ferry.core.treasure_data.errors import ResultGone
from airflow_ferry.core.treasure_data.values import unrounded
from airflow_ferry.operators.base import Declared
from airflow_ferry.operators.treasure_data.base import TreasureDataTask, WaitOptions

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.calls import Call
    from airflow_ferry.core.treasure_data.jobs import JobInfo
    from airflow_ferry.core.treasure_data.run import Run

_PREVIEW_ROWS = 20


class JobOptions(WaitOptions):
    wait_for_completion: bool = option(
        "With False, the task ends as soon as the job is submitted.", default=True
    )
    callback: Callable[..., Any] | str | None = option(
        "A callable or its import path. It runs on the worker, after success.", default=None
    )
    results: bool = option(
        "Give the callback the rows, as an iterator of sequences.", default=False
    )
    return_rows: bool = option(
        "Return the rows in place of the job id, for `.expand()`.", default=False
    )
    max_rows: int = option("With `return_rows`, a larger result fails the task.", default=1000)
    store_last_results: bool = option(
        "Push the first row, by column name, as the XCom `last_results`.", default=False
    )
    preview: bool = option(f"Log the first {_PREVIEW_ROWS} rows.", default=False)

    def check_results_have_callback(self) -> None:
        if self.results and self.callback is None:
            raise ConfigError(
                (Option("results", True), " gives the rows to a callback, and there is none."),
                (" Pass ", Option("callback"), "=, or ", Option("return_rows", True)),
                " to put them in XCom.",
            )

    def check_result_is_awaited(self) -> None:
        readers = ["callback", "return_rows", "store_last_results", "preview"]
        if not self.wait_for_completion and any(getattr(self, name) for name in readers):
            raise ConfigError(
                ("With ", Option("wait_for_completion", False), " there is no result yet. Move "),
                (listed(readers[:-1], ", "), " and ", Option(readers[-1])),
                " to a TreasureDataJobSensor.",
            )

    def check_callback(self) -> None:
        if callable(self.callback):  # A path is imported on the worker only.
            resolve_callback(self.callback, self.results)


class TreasureDataJobTask(TreasureDataTask):
    """Gets a job, waits for it and returns its id."""

    options = Declared(JobOptions)
    # A bound method's object may hold locks and connections, which cannot be copied.
    shallow_copy_attrs: Sequence[str] = ("callback",)

    def job(self, run: Run, context: Context) -> JobInfo:
        """Return the task's job, once it is as far along as the task wants it."""
        raise NotImplementedError

    def submit(self, run: Run, call: Call) -> JobInfo:
        return run.complete(call) if self.options.wait_for_completion else run.start(call)

    def work(self, run: Run, context: Context) -> Any:
        # Resolved first, so that a mistyped path costs no query.
        given, results = self.options.callback, self.options.results
        callback = None if given is None else resolve_callback(given, results)
        job = self.job(run, context)
        if self.report.rows is None and not self.live.outputs:
            self.report.rows = job.num_records
        try:
            return self._deliver(run, job, callback, context)
        except ResultGone:
            if job.has_rows:  # Never a write, whose callback has read some other job.
                run.spend()  # So that the next try runs the query again.
            raise

    def _deliver(
        self, run: Run, job: JobInfo, callback: Callable[..., None] | None, context: Context
    ) -> Any:
        from airflow_ferry.core.treasure_data.results import read_rows

        options = self.options
        value: Any = job.id
        if options.preview or options.store_last_results:
            with closing(read_rows(run.client, job)) as rows:
                head = list(islice(rows, _PREVIEW_ROWS))
            if options.preview:
                self.log.info("First rows:\n%s", "\n".join(map(repr, [job.names, *head])))
            if options.store_last_results:
                first = first_row_for_xcom(job, list(unrounded(job, head[:1])))
                context["ti"].xcom_push(key="last_results", value=first)
        if options.return_rows:
            with closing(read_rows(run.client, job)) as rows:
                value = rows_for_xcom(job.names, unrounded(job, rows), options.max_rows)
            context["ti"].xcom_push(key="columns", value=job.names)
        if callback and options.results:
            with closing(read_rows(run.client, job)) as rows:
                callback(unrounded(job, rows))
        elif callback:
            callback()
        return value
