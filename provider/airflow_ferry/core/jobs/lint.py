"""Loads specs, with the checks that look across nodes, sequences and the jobs package."""

from __future__ import annotations

from pathlib import Path

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.jobs import graph
from airflow_ferry.core.jobs.factory import JobFactory, make_job
from airflow_ferry.core.jobs.fields import Place
from airflow_ferry.core.jobs.job import JobId
from airflow_ferry.core.jobs.layout import MAX_ID_LENGTH, lay_out
from airflow_ferry.core.jobs.reader import MAX_NODES, read_specs
from airflow_ferry.core.jobs.spec import Node, Sequence, Specs, errors_in

MAX_CALL_DEPTH = 32


def load_specs(folder: Path, factory: JobFactory | None = None) -> Specs:
    """Read and check a specs folder. Job types are checked only if a factory is given."""
    specs = read_specs(folder)
    for sequence in specs.sequences.values():
        place = _place(specs, sequence)
        _check_flow(place, sequence)
        for node in sequence.nodes.values():
            if node.callees:
                _check_call(place.at_node(node.name), node, specs)
            elif factory is not None and node.type:
                _check_job_type(place.at_node(node.name), node.type.text, node.type.line, factory)
    _check_call_graph(specs)
    _check_ids(specs)
    specs.problems = sorted(set(specs.problems))
    return specs


def _place(specs: Specs, sequence: Sequence) -> Place:
    return Place(specs.problems, sequence.file, sequence.name)


def _check_flow(place: Place, sequence: Sequence) -> None:
    """Every dep exists, and every arg that a node reads is declared or set by an ancestor."""
    setters: dict[str, list[str]] = {}
    for node in sequence.nodes.values():
        for name, _, line in node.sets:
            others = [other for other in setters.get(name, ()) if other != node.name]
            if others or name in sequence.args:
                by = f"the node {others[0]!r}" if others else "the sequence's args"
                place.at_node(node.name).warning(
                    line, f"{name!r} is also set by {by}. Give it another name with `as`."
                )
            setters.setdefault(name, []).append(node.name)

    ancestors = graph.ancestry(sequence.graph)
    for node in sequence.nodes.values():
        here = place.at_node(node.name)
        for dep, line in node.deps:
            if dep not in sequence.nodes:
                remedy = suggest(dep, sequence.nodes) or " Name a node of this sequence."
                here.error(line, f"`deps` names {dep!r}, and there is no such node.{remedy}")
        set_before = {
            out.outer for name in ancestors[node.name] for out in sequence.nodes[name].sets
        }
        _check_reads(here, sequence, node, set_before, setters)


def _check_reads(
    place: Place,
    sequence: Sequence,
    node: Node,
    set_before: set[str],
    setters: dict[str, list[str]],
) -> None:
    visible = set_before | sequence.args.keys()
    reads = [(entry.outer, entry.line) for entry in node.args + node.each]
    if node.condition and node.condition.text not in (each.inner for each in node.each):
        reads.append(node.condition)
    for name, line in reads:
        if name in visible:
            continue
        if others := [other for other in setters.get(name, ()) if other != node.name]:
            remedy = f" {others[0]!r} sets it, so add that node to `deps`."
        else:
            remedy = suggest(name, [*sequence.args, *setters]) or (
                " Declare it in the sequence's `args` (under `static`, for a fixed value), or in "
                "an earlier node's `sets`."
            )
        place.error(line, f"The arg {name!r} is not set when this node is reached.{remedy}")

    # The arg that `if` tests is passed to the arm too, and would replace an input of its name.
    if node.condition and (tested := node.condition.text) in visible:
        for entry in [*node.each, *(arg for arg in node.args if arg.outer != tested)]:
            if entry.inner == tested:
                place.error(
                    entry.line,
                    f"`if` passes {tested!r} on, which would replace this value. Rename one.",
                )
    for name, _, line in node.each:
        arg = sequence.args.get(name)
        if arg and arg.default is not None and name not in set_before:
            place.warning(
                line,
                f"`each` needs a list, and the default of {name!r} is text. Make the arg required, "
                "or let an earlier job set the list.",
            )


def _check_call(place: Place, node: Node, specs: Specs) -> None:
    """A node gives each sequence what it requires, and takes only what it sets."""
    inputs = {entry.inner: entry.line for entry in node.args + node.each}
    accepted = {node.condition.text} if node.condition else set()
    all_known = True
    for name, line in node.callees:
        if (callee := specs.sequences.get(name)) is None:
            remedy = suggest(name, specs.sequences) or " Add it, or fix the file that holds it."
            place.error(line, f"There is no sequence {name!r}.{remedy}")
            all_known = False
            continue
        accepted |= {arg.name for arg in callee.args.values() if arg.kind != "static"}
        for arg in callee.args.values():
            if arg.kind == "required" and arg.name not in inputs:
                place.error(line, f"{name!r} requires {arg.name!r}. Pass it in `args` or `each`.")
        sets = {*callee.args, *(out.outer for inner in callee.nodes.values() for out in inner.sets)}
        for entry in node.sets:
            if entry.inner not in sets:
                remedy = suggest(entry.inner, sets) or " Add it to the `sets` of a node there."
                place.error(entry.line, f"{name!r} does not set {entry.inner!r}.{remedy}")
    for name, line in inputs.items():
        if all_known and name not in accepted:
            remedy = suggest(name, accepted) or " Declare it there, or remove it here."
            place.warning(line, f"No callee has a required or optional arg {name!r}.{remedy}")


def _check_job_type(place: Place, job_type: str, line: int, factory: JobFactory) -> None:
    try:
        make_job(factory, JobId(job_type, place.node))
    except ConfigError as error:
        place.error(line, str(error))
    except Exception as error:
        place.error(
            line,
            f"Factory.make must return a job or raise UnknownJobType, but for {job_type!r} it "
            f"raised {error!r}.",
        )


def _check_call_graph(specs: Specs) -> None:
    """Calls end, stay within the limits, and reach only sound sequences."""
    order, cycles = graph.sort(
        {
            name: [callee.text for node in sequence.nodes.values() for callee in node.callees]
            for name, sequence in specs.sequences.items()
        }
    )
    in_cycles = {name for cycle in cycles for name in cycle}
    broken = in_cycles | {problem.sequence for problem in errors_in(specs.problems)}
    for cycle in cycles:
        first = specs.sequences[cycle[0]]
        _place(specs, first).error(
            first.line, f"These sequences call each other: {' -> '.join(cycle)}. Remove one call."
        )

    sizes: dict[str, int] = {}
    depths: dict[str, int] = {}
    for name in order:
        sequence = specs.sequences[name]
        place = _place(specs, sequence)
        calls = [(node, callee) for node in sequence.nodes.values() for callee in node.callees]
        for node, (callee, line) in calls:
            if callee in broken and name not in in_cycles:
                place.at_node(node.name).error(line, f"{callee!r} has errors. Fix those first.")
                broken.add(name)
        if name in broken:
            continue
        sizes[name] = len(sequence.nodes) + sum(sizes[callee.text] for _, callee in calls)
        depths[name] = max((depths[callee.text] + 1 for _, callee in calls), default=0)
        if sizes[name] > MAX_NODES or depths[name] > MAX_CALL_DEPTH:
            place.error(
                sequence.line,
                f"With all that it calls, the sequence has {sizes[name]:,} nodes, {depths[name]} "
                f"calls deep. The limits are {MAX_NODES:,} and {MAX_CALL_DEPTH}. Split it, or "
                "repeat with `each`.",
            )
            broken.add(name)


def _check_ids(specs: Specs) -> None:
    """Each request's names make ids that Airflow takes."""
    broken = {problem.sequence for problem in errors_in(specs.problems)}
    for request in specs.requests:
        if request.name in broken:
            continue
        ids = [request.name, *(task.id for task in lay_out(specs, request).tasks)]
        if len(longest := max(ids, key=len)) > MAX_ID_LENGTH:
            _place(specs, request).error(
                request.line,
                f"The id {longest!r} is over {MAX_ID_LENGTH} characters. Use shorter names.",
            )
