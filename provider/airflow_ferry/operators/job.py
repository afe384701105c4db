"""Runs one of the team's own jobs as a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.jobs import JobId
from airflow_ferry.core.jobs.factory import DEFAULT_PACKAGE, create_job, load_factory
from airflow_ferry.core.jobs.runner import run_job
from airflow_ferry.core.options import Options, option
from airflow_ferry.operators.base import Declared, OptionsOperator, arguments
from airflow_ferry.operators.stoppable import StoppableOperator
from airflow_ferry.operators.task_arguments import TaskArguments

if TYPE_CHECKING:
    from airflow.sdk import Context


def _check_dict(name: str, value: object) -> None:
    if not isinstance(value, Mapping):
        raise ConfigError(
            Option(name),
            f" must be a dict, but it is {type(value).__name__}. Put templates and other "
            'tasks\' outputs in its values: {"host": "{{ params.host }}"}.',
        )


class JobOptions(Options):
    job_type: str = option("The name that the factory knows the job by.", templated=True)
    job_args: Mapping[str, Any] | None = option(
        "What the job's `create` gets.",
        default=None,
        templated=True,
        check=partial(_check_dict, "job_args"),
    )
    job_data: Mapping[str, Any] | None = option(
        "What the job's `run` starts with, such as another job's output.",
        default=None,
        templated=True,
        check=partial(_check_dict, "job_data"),
    )
    jobs: str = option(
        "The name of the package whose `Factory` makes the job.", default=DEFAULT_PACKAGE
    )


class JobOperator(OptionsOperator, StoppableOperator):
    """Create a job and run it. The task returns the job data as the job left it."""

    options = Declared(JobOptions)
    template_fields_renderers = {"job_args": "json", "job_data": "json"}  # noqa: RUF012

    def __init__(
        self,
        *,
        job_type: str,
        job_args: Mapping[str, Any] | str | None = None,
        job_data: Mapping[str, Any] | str | None = None,
        jobs: str = DEFAULT_PACKAGE,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def execute(self, context: Context) -> dict[str, Any]:
        ti, options = context["ti"], self.options
        is_mapped = ti.map_index is not None and ti.map_index >= 0
        unique = f"{self.task_id}[{ti.map_index}]" if is_mapped else self.task_id
        job_id = JobId(options.job_type, self.task_id, unique, f"{ti.dag_id}/{ti.run_id}")
        factory = load_factory(options.jobs)
        # Serialized even within one process, so that a job acts here as it does in a request.
        args = plain_dict("job_args", options.job_args)
        data = plain_dict("job_data", options.job_data)
        run_job(factory, job_id, create_job(factory, job_id, args), data, self.stop_signal)
        return data


def plain_dict(field: str, value: Any) -> dict[str, Any]:
    """Return a copy of a rendered field, in which a mapped task's lazy output is a list."""
    if value is None:
        return {}
    _check_dict(field, value)
    return {key: _plain(item) for key, item in value.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray):
        return [_plain(item) for item in value]
    return deepcopy(value)
