"""The base of the tasks that end with one job, and may want its rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data.delivery import (
    first_row_for_xcom,
    resolve_callback,
    rows_for_xcom,
)
from airflow_ferry.core.treasure_data.errors import ResultGone
from airflow_ferry.core.treasure_data.values import unrounded
from airflow_ferry.operators.treasure_data.base import TreasureDataTask

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.calls import Call
    from airflow_ferry.core.treasure_data.jobs import Job
    from airflow_ferry.core.treasure_data.run import Run

_PREVIEW_ROWS = 20


class TreasureDataJobTask(TreasureDataTask):
    """Gets a job, waits for it and returns its id.

    :param wait_for_completion: With False, the task ends as soon as the job is submitted.
    :param callback: A callable or its import path. It runs on the worker, after success.
    :param results: Give the callback the rows, as an iterator of sequences.
    :param return_rows: Return the rows in place of the job id, for `.expand()`.
    :param max_rows: With `return_rows`, a larger result fails the task.
    :param store_last_results: Push the first row, by column name, as the XCom `last_results`.
    :param preview: Log the first 20 rows.
    """

    # A bound method's object may hold locks and connections, which cannot be copied.
    shallow_copy_attrs: Sequence[str] = ("callback",)

    def __init__(
        self,
        *,
        wait_for_completion: bool = True,
        callback: Callable[..., Any] | str | None = None,
        results: bool = False,
        return_rows: bool = False,
        max_rows: int = 1000,
        store_last_results: bool = False,
        preview: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if results and callback is None:
            raise ConfigError(
                "results=True gives the rows to a callback, and there is none. Pass callback=, or"
                " return_rows=True to put them in XCom."
            )
        if not wait_for_completion and (callback or return_rows or store_last_results or preview):
            raise ConfigError(
                "With wait_for_completion=False there is no result yet. Move callback, return_rows,"
                " store_last_results and preview to a TreasureDataJobSensor."
            )
        self.wait_for_completion = wait_for_completion
        self.callback = callback
        self.results = results
        self.return_rows = return_rows
        self.max_rows = max_rows
        self.store_last_results = store_last_results
        self.preview = preview

    def job(self, run: Run, context: Context) -> Job:
        """Return the task's job, once it is as far along as the task wants it."""
        raise NotImplementedError

    def submit(self, run: Run, call: Call) -> Job:
        return run.complete(call) if self.wait_for_completion else run.start(call)

    def work(self, run: Run, context: Context) -> Any:
        # Resolved first, so that a mistyped path costs no query.
        callback = None if self.callback is None else resolve_callback(self.callback, self.results)
        job = self.job(run, context)
        if self.report.rows is None and not self.output_datasets:
            self.report.rows = job.num_records
        try:
            return self._deliver(run, job, callback, context)
        except ResultGone:
            if job.has_rows:  # Never a write, whose callback has read some other job.
                run.spend()  # So that the next try runs the query again.
            raise

    def _deliver(
        self, run: Run, job: Job, callback: Callable[..., None] | None, context: Context
    ) -> Any:
        from airflow_ferry.core.treasure_data.results import read_rows

        value: Any = job.id
        if self.preview or self.store_last_results:
            with closing(read_rows(run.client, job)) as rows:
                head = list(islice(rows, _PREVIEW_ROWS))
            if self.preview:
                self.log.info("First rows:\n%s", "\n".join(map(repr, [job.names, *head])))
            if self.store_last_results:
                first = first_row_for_xcom(job, list(unrounded(job, head[:1])))
                context["ti"].xcom_push(key="last_results", value=first)
        if self.return_rows:
            with closing(read_rows(run.client, job)) as rows:
                value = rows_for_xcom(job.names, unrounded(job, rows), self.max_rows)
            context["ti"].xcom_push(key="columns", value=job.names)
        if callback and self.results:
            with closing(read_rows(run.client, job)) as rows:
                callback(unrounded(job, rows))
        elif callback:
            callback()
        return value
