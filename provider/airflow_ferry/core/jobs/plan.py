"""Planning a request: every job is created, every list expanded and every arm chosen, before any
job runs. The plan is plain JSON, since it travels between tasks."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from copy import deepcopy
from itertools import count
from typing import Any, TypedDict, cast, final

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.jobs import graph
from airflow_ferry.core.jobs.factory import JobFactory, create_job
from airflow_ferry.core.jobs.job import JobId
from airflow_ferry.core.jobs.layout import Task, lay_out
from airflow_ferry.core.jobs.spec import Arg, Node, Sequence, Specs

FORMAT_VERSION = 1
_MAX_LABEL_LENGTH = 100

Args = dict[str, Any]


@final
class PlannedJob(TypedDict):
    label: str  # the elements of `each` that this copy got
    type: str
    id: str
    state: str  # base64


@final
class PlannedSequence(TypedDict):
    label: str
    sequence: str
    steps: list[Step]  # each after its deps


Copy = PlannedJob | PlannedSequence


class Step(TypedDict):
    """A planned node. Without `each` it has exactly one copy."""

    name: str
    deps: list[str]
    retry: int
    retry_wait: float
    parallel: int | None
    copies: list[Copy]


class Plan(TypedDict):
    version: int
    request_id: str
    order: list[str]  # task ids, each after its upstream; a database may reorder `tasks`
    tasks: dict[str, Step | None]  # None for a task in an arm that was not chosen


def check_version(stored: Mapping[str, Any]) -> None:
    if stored["version"] > FORMAT_VERSION:
        raise FerryError("This request was begun by a newer Ferry. Upgrade this worker.")


def tidy_lists(specs: Specs, name: str, args: Mapping[str, Any]) -> Args:
    """Trim the lists that were typed into a form, one element on each line."""
    tidy, paired = dict(args), specs.list_args(name, together=2)
    for arg in specs.list_args(name):
        if not isinstance(lines := args.get(arg), list) or not lines:
            continue
        lines = [line.strip() if isinstance(line, str) else line for line in lines]
        while lines and lines[-1] == "":
            lines.pop()
        if arg not in paired:  # There, a blank line keeps the others beside their partners.
            lines = [line for line in lines if line != ""]
        tidy[arg] = lines or None
    return tidy


def plan_request(
    specs: Specs, name: str, args: Mapping[str, Any], factory: JobFactory, request_id: str
) -> Plan:
    """Plan a sound request. Of `args`, only its required and optional ones are read."""
    request = specs.sequences[name]
    given = {}
    for arg in request.args.values():
        # Airflow's trigger form sends an empty field as null.
        if arg.kind != "static" and args.get(arg.name) is not None:
            given[arg.name] = args[arg.name]
        elif arg.kind == "required":
            raise ConfigError(f"The request {name!r} requires the arg {arg.name!r}. Give it one.")
    steps = _Planner(specs, factory, request_id).sequence(request, given)
    tasks = {task.id: _step_of(task, steps) for task in lay_out(specs, request).tasks}
    return Plan(version=FORMAT_VERSION, request_id=request_id, order=list(tasks), tasks=tasks)


def _step_of(task: Task, steps: list[Step]) -> Step | None:
    for node, sequence in task.route:
        (copy,) = next(step for step in steps if step["name"] == node)["copies"]
        called = cast(PlannedSequence, copy)
        if called["sequence"] != sequence:
            return None
        steps = called["steps"]
    return next(step for step in steps if step["name"] == task.node.name)


class _Planner:
    def __init__(self, specs: Specs, factory: JobFactory, request_id: str) -> None:
        self._specs = specs
        self._factory = factory
        self._request_id = request_id
        self._job_numbers = count(1)

    def sequence(self, sequence: Sequence, args: Args) -> list[Step]:
        """Plan a sequence, and add what its nodes set to `args`."""
        for arg in sequence.args.values():
            _check_choice(arg, args.setdefault(arg.name, arg.default))
        steps = []
        sets: dict[str, Args] = {}
        for name, ancestors in graph.ancestry(sequence.graph).items():
            node = sequence.nodes[name]
            visible = dict(args)
            for ancestor in ancestors:
                visible.update(sets[ancestor])
            try:
                step, sets[name] = self._node(node, visible)
            except Exception as error:
                error.add_note(f"While planning {name!r} at {sequence.file}:{node.line}.")
                raise
            steps.append(step)
        for values in sets.values():
            args.update(values)
        return steps

    def _node(self, node: Node, visible: Args) -> tuple[Step, Args]:
        copies = []
        sets = {}
        for elements in _positions(node, visible):
            # Copied, so that a job that alters a list alters it for nobody else.
            args = deepcopy({arg.inner: _get(visible, arg.outer) for arg in node.args} | elements)
            if node.condition and node.condition.text in visible:
                args[node.condition.text] = visible[node.condition.text]
            label = ", ".join(str(value) for value in elements.values())[:_MAX_LABEL_LENGTH]
            copies.append(self._copy(node, args, label))
            for outer, inner, _ in node.sets:
                if inner not in args:
                    raise ConfigError(
                        f"The node {node.name!r} did not set {inner!r}. Set it in the job's "
                        f"create, as args[{inner!r}], or remove it from `sets`."
                    )
                visible[outer] = sets[outer] = args[inner]
        step = Step(
            name=node.name,
            deps=[dep.text for dep in node.deps],
            retry=node.retry,
            retry_wait=node.retry_wait,
            parallel=node.parallel,
            copies=copies,
        )
        return step, sets

    def _copy(self, node: Node, args: Args, label: str) -> Copy:
        callee = node.type.text if node.type else _choose_arm(node, args)
        if node.category != "job":
            steps = self.sequence(self._specs.sequences[callee], args)
            return PlannedSequence(label=label, sequence=callee, steps=steps)
        job_id = JobId(callee, node.name, str(next(self._job_numbers)), self._request_id)
        state = b64encode(create_job(self._factory, job_id, args)).decode()
        return PlannedJob(label=label, type=callee, id=job_id.id, state=state)


def _check_choice(arg: Arg, given: Any) -> None:
    for value in given if isinstance(given, list | tuple) else [given]:
        if arg.choices and value not in arg.choices:
            choices = ", ".join(map(repr, arg.choices))
            raise ConfigError(f"The arg {arg.name!r} is {value!r}. Give one of {choices}.")


def _get(args: Args, name: str) -> Any:
    if name not in args:
        raise ConfigError(
            f"The arg {name!r} is not set, because the node that sets it repeats over an empty "
            "list. Set it in a node without `each`, or give it a default."
        )
    return args[name]


def _positions(node: Node, args: Args) -> list[Args]:
    """Return the elements that each copy of a node gets."""
    if not node.each:
        return [{}]
    lists = {}
    for name, element, _ in node.each:
        lists[element] = value = _get(args, name)
        if not isinstance(value, list | tuple):
            raise ConfigError(
                f"`each` needs a list, but {name!r} is {type(value).__name__}. Pass a list, or "
                "let an earlier job set one."
            )
    if len({len(values) for values in lists.values()}) > 1:
        lengths = ", ".join(f"{each.outer} has {len(lists[each.inner])}" for each in node.each)
        raise ConfigError(f"The lists of `each` must be equally long, but {lengths}.")
    return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]


def _choose_arm(node: Node, args: Args) -> str:
    assert node.condition is not None
    name = node.condition.text
    value = _get(args, name)
    if not isinstance(value, str):
        raise ConfigError(f"`if` compares text, but {name!r} is {value!r}. Pass it in quotes.")
    arm = node.arms.get(value) or node.arms.get("default")
    if arm is None:
        raise ConfigError(
            f"{name!r} is {value!r}, and `eq` has only {', '.join(node.arms)}. Pass one of "
            "those, or add a `default` arm."
        )
    return arm.text
