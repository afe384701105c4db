"""The tasks that a request is made of. `airflow_ferry.dag_factory` puts them together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSkipException,
)

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.jobs.factory import load_factory
from airflow_ferry.core.jobs.plan import (
    FORMAT_VERSION,
    Plan,
    Step,
    check_version,
    plan_request,
    tidy_lists,
)
from airflow_ferry.core.jobs.plan_runner import (
    Changes,
    PlanRunner,
    SequenceFailed,
    as_data,
    batch_start,
)
from airflow_ferry.core.jobs.spec import Specs
from airflow_ferry.operators.job import plain_dict
from airflow_ferry.operators.stoppable import StoppableOperator
from airflow_ferry.triggers.handover import handover_seconds

if TYPE_CHECKING:
    from airflow.sdk import Context

CHANGES_KEY = "ferry_job_data"
LABEL_VARIABLE = "ferry_copy_label"


class PlanOperator(BaseOperator):
    """Create all of a request's jobs and return the plan. Its args default to the run's params."""

    template_fields: Sequence[str] = ("request_args",)
    shallow_copy_attrs: Sequence[str] = ("specs",)

    def __init__(
        self,
        *,
        specs: Specs,
        request: str,
        jobs: str,
        request_args: Mapping[str, Any] | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(do_xcom_push=True, **kwargs)
        self.specs = specs
        self.request = request
        self.jobs = jobs
        self.request_args = request_args

    def execute(self, context: Context) -> Plan:
        ti = context["ti"]
        given = context["params"] if self.request_args is None else self.request_args
        args = plain_dict("args", given)
        self._check_names(args)
        if self.request_args is None:
            args = tidy_lists(self.specs, self.request, args)
        request_id = f"{ti.dag_id}/{ti.run_id}/{self.task_id}"
        plan = plan_request(self.specs, self.request, args, load_factory(self.jobs), request_id)

        # Airflow would refuse too, but only after the jobs before that node have run.
        limit = conf.getint("core", "max_map_length", fallback=1024)
        for task_id, step in plan["tasks"].items():
            if step and len(step["copies"]) > limit:
                raise ConfigError(
                    f"{task_id!r} has {len(step['copies'])} copies, and Airflow maps at most "
                    f"{limit}. Pass a shorter list, or raise [core] max_map_length."
                )
        return plan

    def _check_names(self, args: Mapping[str, Any]) -> None:
        """Refuse a misspelt optional arg. Other names may be meant for a callback or a plugin."""
        declared = self.specs.sequences[self.request].args
        optional = [arg for arg in declared.values() if arg.kind == "optional"]
        defaulted = [arg.name for arg in optional if args.get(arg.name) in (None, arg.default)]
        for name in sorted(args.keys() - self.params.keys()):
            if name not in declared and (remedy := suggest(name, defaulted)):
                raise ConfigError(f"The request {self.request!r} has no arg {name!r}.{remedy}")
            if name not in declared or declared[name].kind == "static":
                self.log.warning("%r is not an arg that a run can set, and is ignored.", name)


class _PlannedOperator(BaseOperator):
    """A task that follows a plan.

    It has no `__init__`: Airflow copies the DAG's params for each one, which slows parsing.
    """

    plan_task_id: str

    def _plan(self, context: Context) -> Plan:
        plan: Plan | None = context["ti"].xcom_pull(self.plan_task_id, map_indexes=-1)
        if plan is not None:
            check_version(plan)
            return plan
        if _states(context, self.plan_task_id).get(self.plan_task_id) == "skipped":
            raise AirflowSkipException("The whole request was skipped.")
        raise AirflowFailException(f"This run has no plan. Clear {self.plan_task_id!r}.")

    def _step(self, plan: Plan, step_id: str) -> Step:
        if step_id not in plan["tasks"]:
            raise self._outdated(f"gained {step_id!r}")
        if (step := plan["tasks"][step_id]) is None:
            raise AirflowSkipException("The conditional chose another arm.")
        return step

    def _outdated(self, change: str) -> AirflowFailException:
        return AirflowFailException(
            f"The spec {change} after this run was planned. Start a new run, or clear "
            f"{self.plan_task_id!r} to plan this one again."
        )

    def _inherited(self, context: Context, plan: Plan) -> Changes:
        """Collect what the request's earlier tasks did to the job data."""
        ancestors = self.dag.get_task(self.task_id).get_flat_relative_ids(upstream=True)
        group, dot, _ = self.plan_task_id.rpartition(".")
        changes: Changes = {}
        for step_id in plan["order"]:
            if plan["tasks"][step_id] and (task_id := group + dot + step_id) in ancestors:
                changes |= _pull_changes(context, task_id)
        return changes


class EachOperator(_PlannedOperator):
    """Return the numbers of a node's copies, as Airflow maps only over a task's return value."""

    def __init__(self, *, plan_task_id: str, step_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plan_task_id = plan_task_id
        self.step_id = step_id

    def execute(self, context: Context) -> list[int]:
        return list(range(len(self._step(self._plan(context), self.step_id)["copies"])))


class NodeOperator(_PlannedOperator, StoppableOperator):
    """Run one copy of a node, be it a job or a whole sequence, and return the job data."""

    def __init__(
        self, *, plan_task_id: str, step_id: str, jobs: str, copy: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.plan_task_id = plan_task_id
        self.step_id = step_id
        self.jobs = jobs
        self.copy = copy

    def execute(self, context: Context) -> dict[str, Any]:
        variables: Any = context
        variables[LABEL_VARIABLE] = str(self.copy)
        plan = self._plan(context)
        step = self._step(plan, self.step_id)
        if context["ti"].map_index in (None, -1) and len(step["copies"]) != 1:
            raise self._outdated(f"lost the `each` of {self.step_id!r}")
        copy = step["copies"][self.copy]
        variables[LABEL_VARIABLE] = copy["label"]

        earlier_copies = batch_start(step, self.copy)
        if earlier_copies:
            self._wait_for_copies(context, earlier_copies)
        before = self._inherited(context, plan)
        if earlier_copies:
            before |= _pull_changes(context, self.task_id, earlier_copies)

        runner = PlanRunner(load_factory(self.jobs), plan["request_id"], self.stop_signal)
        try:
            changes = runner.try_copy(step["name"], copy, before)
        except SequenceFailed as error:
            raise AirflowFailException(str(error)) from error
        if changes:
            stored = {"version": FORMAT_VERSION, "copy": self.copy, "changes": changes}
            context["ti"].xcom_push(CHANGES_KEY, stored)
        return as_data(before | changes)

    def _wait_for_copies(self, context: Context, count: int) -> None:
        """Go on only once the earlier batches have succeeded.

        Airflow's limit on running copies is not enough: it starts the next one when a copy fails
        or waits for its retry, which would stop a second host while the first is down.
        """
        by_key = _states(context, self.task_id)
        states = [by_key.get(f"{self.task_id}_{index}") for index in range(count)]
        for index, state in enumerate(states):
            if state in ("failed", "upstream_failed"):
                raise AirflowFailException(
                    f"Nothing was run, because copy {index} in an earlier batch failed. Fix "
                    "that, then clear the failed copies."
                )
        if any(state not in ("success", "skipped") for state in states):
            self.log.info("Waiting for the batch before this one.")
            when = datetime.now(UTC) + timedelta(seconds=handover_seconds())
            raise AirflowRescheduleException(when)  # type: ignore[no-untyped-call]


class EndOperator(_PlannedOperator):
    """End a request's task group, so that its skipped arms skip nothing after it."""

    def __init__(self, *, plan_task_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plan_task_id = plan_task_id

    def execute(self, context: Context) -> dict[str, Any]:
        return as_data(self._inherited(context, self._plan(context)))


class BrokenSpecOperator(BaseOperator):
    """Stand in for a request that cannot be built, and fail with the reasons."""

    def __init__(self, *, report: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.report = report

    def execute(self, context: Context) -> None:
        raise AirflowFailException(f"The spec has errors, so nothing was run.\n{self.report}")


def _states(context: Context, task_id: str) -> dict[str, str | None]:
    ti = context["ti"]
    by_run = ti.get_task_states(dag_id=ti.dag_id, task_ids=[task_id], run_ids=[ti.run_id])
    return dict(by_run.get(ti.run_id, {}))


def _pull_changes(context: Context, task_id: str, copies: int | None = None) -> Changes:
    """Return the changes that a task made: all of its copies, or only the first `copies`."""
    pulled = [stored for stored in context["ti"].xcom_pull([task_id], key=CHANGES_KEY) if stored]
    for stored in pulled:
        check_version(stored)
    changes: Changes = {}
    for stored in sorted(pulled, key=lambda stored: stored["copy"]):
        if copies is None or stored["copy"] < copies:
            changes |= stored["changes"]
    return changes
