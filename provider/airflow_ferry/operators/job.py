"""Runs one of the team's own jobs as a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_ferry.core.jobs import JobId
from airflow_ferry.core.jobs.factory import DEFAULT_PACKAGE, create_job, load_factory
from airflow_ferry.core.jobs.runner import run_job
from airflow_ferry.core.mover import StopSignal

if TYPE_CHECKING:
    from airflow.sdk import Context


class JobOperator(BaseOperator):
    """Create a job and run it. The task returns the job data as the job left it.

    :param job_type: The name that the factory knows the job by. (templated)
    :param job_args: What the job's `create` gets. (templated)
    :param job_data: What the job's `run` starts with, such as another job's output. (templated)
    :param jobs: The name of the package whose `Factory` makes the job.
    """

    template_fields: Sequence[str] = ("job_type", "job_args", "job_data")
    template_fields_renderers = {"job_args": "json", "job_data": "json"}  # noqa: RUF012

    def __init__(
        self,
        *,
        job_type: str,
        job_args: Mapping[str, Any] | None = None,
        job_data: Mapping[str, Any] | None = None,
        jobs: str = DEFAULT_PACKAGE,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.job_type = job_type
        self.job_args = job_args
        self.job_data = job_data
        self.jobs = jobs
        self._stop = StopSignal()

    def execute(self, context: Context) -> dict[str, Any]:
        ti = context["ti"]
        is_mapped = ti.map_index is not None and ti.map_index >= 0
        unique = f"{self.task_id}[{ti.map_index}]" if is_mapped else self.task_id
        job_id = JobId(self.job_type, self.task_id, unique, f"{ti.dag_id}/{ti.run_id}")
        factory = load_factory(self.jobs)
        # Serialized even within one process, so that a job acts here as it does in a request.
        state = create_job(factory, job_id, deepcopy(dict(self.job_args or {})))
        data = deepcopy(dict(self.job_data or {}))
        run_job(factory, job_id, state, data, self._stop)
        return data

    def on_kill(self) -> None:
        self._stop.set()
