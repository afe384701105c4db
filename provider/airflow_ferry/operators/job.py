"""Runs one of the team's own jobs as a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.jobs import JobId
from airflow_ferry.core.jobs.factory import DEFAULT_PACKAGE, create_job, load_factory
from airflow_ferry.core.jobs.runner import run_job
from airflow_ferry.operators.stoppable import StoppableOperator

if TYPE_CHECKING:
    from airflow.sdk import Context


class JobOperator(StoppableOperator):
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

    def execute(self, context: Context) -> dict[str, Any]:
        ti = context["ti"]
        is_mapped = ti.map_index is not None and ti.map_index >= 0
        unique = f"{self.task_id}[{ti.map_index}]" if is_mapped else self.task_id
        job_id = JobId(self.job_type, self.task_id, unique, f"{ti.dag_id}/{ti.run_id}")
        factory = load_factory(self.jobs)
        # Serialized even within one process, so that a job acts here as it does in a request.
        args, data = plain_dict("job_args", self.job_args), plain_dict("job_data", self.job_data)
        run_job(factory, job_id, create_job(factory, job_id, args), data, self.stop_signal)
        return data


def plain_dict(field: str, value: object) -> dict[str, Any]:
    """Return a copy of a rendered field, in which a mapped task's lazy output is a list."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise ConfigError(
            f"{field} must be a dict, but it is {type(value).__name__}. Put templates and other "
            'tasks\' outputs in its values: {"host": "{{ params.host }}"}.'
        )
    return {key: _plain(item) for key, item in value.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray):
        return [_plain(item) for item in value]
    return deepcopy(value)
