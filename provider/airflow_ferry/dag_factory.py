"""Turns request specs into DAGs, or into task groups of a hand-written DAG."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from os import PathLike
from pathlib import Path
from textwrap import indent
from typing import Any

from airflow.sdk import DAG, Param, TaskGroup, TriggerRule, get_parsing_context

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.jobs.factory import DEFAULT_PACKAGE
from airflow_ferry.core.jobs.layout import MAX_ID_LENGTH, Layout, Task, dag_ids, lay_out, safe_id
from airflow_ferry.core.jobs.lint import load_specs
from airflow_ferry.core.jobs.spec import Problem, Sequence, Specs, errors_in
from airflow_ferry.operators.request import (
    LABEL_VARIABLE,
    BrokenSpecOperator,
    EachOperator,
    EndOperator,
    NodeOperator,
    PlanOperator,
)

BROKEN = "broken-spec"

# Without numbers and booleans, or the trigger form would turn a typed `1.10` into 1.1.
_REQUIRED_TYPES = ["string", "array", "object"]


def load_requests(
    specs_dir: str | PathLike[str], *, jobs: str = DEFAULT_PACKAGE, **dag_kwargs: Any
) -> dict[str, DAG]:
    """Make a DAG of each request under `specs_dir`. Calling this in a DAG file is enough.

    A request with errors becomes a DAG that shows them and fails, and leaves the others alone.

    :param jobs: The name of the package whose `Factory` makes the jobs. Only tasks import it.
    :param dag_kwargs: Passed to every `DAG`, for instance `default_args` or `tags`.
    :return: The DAGs by id.
    """
    if "schedule" in dag_kwargs:
        raise ConfigError("load_requests takes no schedule. Give a request its `schedule` in YAML.")
    folder = Path(specs_dir)
    specs = load_specs(folder)
    only = get_parsing_context().dag_id  # a worker needs just the DAG of its task
    dags: dict[str, DAG] = {}
    unshown = set(errors_in(specs.problems))
    for dag_id, request in dag_ids(specs).items():
        problems = specs.problems_of(request.name)
        unshown.difference_update(problems)
        if errors_in(problems):
            # A schedule stays, so that the runs fail and alert rather than quietly stop.
            kwargs = dag_kwargs | {"schedule": request.schedule}
            dags[dag_id] = _broken_dag(dag_id, problems, kwargs)
        elif only in (None, dag_id):
            dags[dag_id] = _request_dag(dag_id, specs, request, jobs, problems, dag_kwargs)

    by_id: dict[str, list[Problem]] = {}
    for problem in sorted(unshown):
        name = safe_id(str(problem.file.relative_to(folder)))[:MAX_ID_LENGTH]
        by_id.setdefault(f"{BROKEN}.{name}", []).append(problem)
    for dag_id, problems in by_id.items():
        dags[dag_id] = _broken_dag(dag_id, problems, dag_kwargs | {"schedule": None})
    return dags


def request_group(
    specs_dir: str | PathLike[str],
    request: str,
    *,
    args: Mapping[str, Any] | None = None,
    group_id: str | None = None,
    jobs: str = DEFAULT_PACKAGE,
) -> TaskGroup:
    """Place a request in the current DAG as a task group. Its task `end` returns the job data.

    :param args: The request's args. Values may be templates or other tasks' outputs.
    :param group_id: Defaults to the request's name.
    """
    specs = load_specs(Path(specs_dir))
    names = [sequence.name for sequence in specs.requests]
    if request in names:
        errors = errors_in(specs.problems_of(request))
    else:  # it may be in a file that cannot be read
        errors = [problem for problem in errors_in(specs.problems) if not problem.sequence]
        if not errors:
            remedy = suggest(request, set(names) - {request}) or " It needs `request: true`."
            raise ConfigError(f"There is no request {request!r} in {specs_dir}.{remedy}")

    with TaskGroup(group_id or safe_id(request)) as group:
        if any(True for _ in group.iter_mapped_task_groups()):
            raise ConfigError(
                f"The request {request!r} cannot be placed in a mapped task group. Pass it the "
                "list, and repeat with `each` in the spec."
            )
        if errors:
            group.tooltip = _report(errors)
            BrokenSpecOperator(task_id=BROKEN, report=_report(errors), doc_md=_markdown(errors))
            return group
        sequence = specs.sequences[request]
        _check_args(sequence, args or {})
        layout = lay_out(specs, sequence)
        plan, last = _add_tasks(specs, sequence, layout, jobs, args or {})
        end = EndOperator(
            task_id=layout.end_name, plan_task_id=plan.task_id, trigger_rule=TriggerRule.NONE_FAILED
        )
        end.set_upstream(last or plan)
    return group


def _check_args(request: Sequence, args: Mapping[str, Any]) -> None:
    settable = {name: arg for name, arg in request.args.items() if arg.kind != "static"}
    for name in args:
        if name not in settable:
            raise ConfigError(
                f"The request {request.name!r} has no required or optional arg {name!r}."
                + (suggest(name, settable) or " Remove it.")
            )
    for name, arg in settable.items():
        if arg.kind == "required" and name not in args:
            raise ConfigError(f"The request {request.name!r} requires {name!r}. Add it to `args`.")


def _request_dag(
    dag_id: str,
    specs: Specs,
    request: Sequence,
    jobs: str,
    warnings: list[Problem],
    dag_kwargs: dict[str, Any],
) -> DAG:
    kwargs = {"catchup": False, **dag_kwargs, "schedule": request.schedule}
    kwargs["params"] = {**(kwargs.get("params") or {}), **_params(specs, request)}
    if warnings:
        kwargs["doc_md"] = _markdown(warnings)
    with DAG(dag_id, **kwargs) as dag:
        _add_tasks(specs, request, lay_out(specs, request), jobs, args=None)
    return dag


def _params(specs: Specs, request: Sequence) -> dict[str, Param]:
    lists = specs.list_args(request.name)
    params = {}
    for name, arg in request.args.items():
        description = arg.description or None
        schema: dict[str, Any] = {"type": "string", "enum": arg.choices} if arg.choices else {}
        if arg.kind == "required" and name in lists:
            # The form offers a list's `examples` to pick from.
            schema = {"items": schema, "examples": arg.choices} if arg.choices else {}
            params[name] = Param(description=description, type="array", **schema)
        elif arg.kind == "required":
            params[name] = Param(description=description, **(schema or {"type": _REQUIRED_TYPES}))
        elif arg.kind == "optional":
            params[name] = Param(arg.default, description=description, **schema)
    return params


def _add_tasks(
    specs: Specs, request: Sequence, layout: Layout, jobs: str, args: Mapping[str, Any] | None
) -> tuple[PlanOperator, list[Any]]:
    """Add a request to the current DAG or group. Return its plan, and the tasks that end it."""
    plan = PlanOperator(
        task_id=layout.plan_name, specs=specs, request=request.name, jobs=jobs, request_args=args
    )
    groups: dict[tuple[str, ...], TaskGroup | None] = {(): plan.task_group}
    tasks: dict[str, Any] = {}
    for task in layout.tasks:
        for depth, name in enumerate(task.groups):
            if (path := task.groups[: depth + 1]) not in groups:
                groups[path] = TaskGroup(name, parent_group=groups[path[:-1]])
        first, tasks[task.id] = _operators(task, plan, groups[task.groups])
        first.set_upstream([tasks[task_id] for task_id in task.upstream] or plan)
    return plan, [tasks[task_id] for task_id in layout.last]


def _operators(task: Task, plan: PlanOperator, group: TaskGroup | None) -> tuple[Any, Any]:
    """Return the first and the last operator of a node; without `each` they are the same."""
    common: dict[str, Any] = {
        "task_group": group,
        "plan_task_id": plan.task_id,
        "step_id": task.id,
    }
    # An arm that was not chosen and an empty list are skipped, and what follows must still run.
    after_skips = TriggerRule.NONE_FAILED
    node: dict[str, Any] = common | {
        "task_id": task.name,
        "jobs": plan.jobs,
        # Always set, since a default must not run a job more often than its spec says.
        "retries": task.node.retry,
        "retry_delay": timedelta(seconds=task.node.retry_wait),
    }
    if task.list_name is None:
        operator = NodeOperator(**node, trigger_rule=after_skips)
        return operator, operator
    copies = EachOperator(
        **common, task_id=task.list_name, trigger_rule=after_skips, do_xcom_push=True
    )
    mapped = NodeOperator.partial(
        **node,
        trigger_rule=TriggerRule.ALL_SUCCESS,
        max_active_tis_per_dagrun=task.node.parallel,
        map_index_template=f"{{{{ {LABEL_VARIABLE} }}}}",
    )
    return copies, mapped.expand(copy=copies.output)


def _broken_dag(dag_id: str, problems: list[Problem], dag_kwargs: dict[str, Any]) -> DAG:
    kwargs = {"catchup": False, **dag_kwargs}
    kwargs["tags"] = {*(kwargs.get("tags") or ()), BROKEN}
    kwargs["description"] = str(errors_in(problems)[0])
    kwargs["doc_md"] = _markdown(problems)
    with DAG(dag_id, **kwargs) as dag:
        BrokenSpecOperator(task_id=BROKEN, report=_report(problems))
    return dag


def _report(problems: list[Problem]) -> str:
    return "\n".join(map(str, problems))


def _markdown(problems: list[Problem]) -> str:
    # Each item is an indented code block, so that nothing from a spec is taken for markup.
    items = (f"-{indent(str(problem), ' ' * 6)[1:]}\n" for problem in problems)
    return f"`ferry lint` reports:\n\n{''.join(items)}"
