"""Reads a specs folder, and reports what is wrong within any one file or sequence as written."""

from __future__ import annotations

import re
from pathlib import Path

from croniter import CroniterError, croniter

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.jobs import graph
from airflow_ferry.core.jobs.factory import NOOP
from airflow_ferry.core.jobs.fields import Fields, Place
from airflow_ferry.core.jobs.node_reader import read_node
from airflow_ferry.core.jobs.spec import Arg, Sequence, Specs
from airflow_ferry.core.jobs.yaml_tree import UnreadableYaml, Value, read_yaml

MAX_NODES = 1_000

_SEQUENCE_KEYS = ("request", "schedule", "args", "nodes", "acl")
_ARG_KINDS = ("required", "optional", "static")
_PRESETS = ("@hourly", "@daily", "@weekly", "@monthly", "@quarterly", "@yearly")


def read_specs(folder: Path) -> Specs:
    specs = Specs()
    for file in _spec_files(folder):
        for sequence in _read_file(Place(specs.problems, file)):
            first = specs.sequences.setdefault(sequence.name, sequence)
            if first is not sequence:
                first.request |= sequence.request
                Place(specs.problems, file, sequence.name).error(
                    sequence.line,
                    f"{first.file}:{first.line} has a sequence of this name too. Rename one.",
                )
    if not specs.sequences and not specs.problems:
        raise ConfigError(
            f"There are no specs in {folder.absolute()}. Name a folder of .yaml or .yml files."
        )
    specs.sequences.setdefault(NOOP, Sequence(NOOP, folder, line=1))
    return specs


def _spec_files(folder: Path) -> list[Path]:
    # Hidden files are editors' leftovers, or the second copy that a Kubernetes volume keeps.
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in (".yaml", ".yml")
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )


def _read_file(place: Place) -> list[Sequence]:
    try:
        document, repeated_keys = read_yaml(place.file)
    except UnreadableYaml as error:
        place.error(error.line, str(error))
        return []
    root = Fields(place, document, "A spec file", ("sequences",))
    entries = root.map("sequences").entries
    if root.entries and "sequences" not in root.entries:
        place.error(root.line, "The file has no key `sequences`. Put its sequences under one.")
    for key, line in repeated_keys:
        above = [(value.line, name) for name, value in entries.items() if value.line <= line]
        Place(place.problems, place.file, max(above)[1] if above else "").warning(
            line, f"The key {key!r} is repeated, and only this one counts. Rename or remove one."
        )
    return [
        _sequence(Place(place.problems, place.file, name), value) for name, value in entries.items()
    ]


def _sequence(place: Place, value: Value) -> Sequence:
    fields = Fields(place, value, "A sequence", _SEQUENCE_KEYS)
    sequence = Sequence(place.sequence, place.file, fields.line, request=fields.flag("request"))
    sequence.args = _args(fields.map("args", _ARG_KINDS))
    sequence.schedule = _schedule(fields, sequence)
    _refuse_acl(fields)

    entries = fields.map("nodes").entries
    if fields.is_map and "nodes" not in fields:
        fields.error("nodes", "The sequence has no nodes. Add one under `nodes`.")
    if len(entries) > MAX_NODES:
        fields.error("nodes", f"The sequence has over {MAX_NODES:,} nodes. Repeat with `each`.")
        return sequence
    sequence.nodes = {
        name: read_node(place.at_node(name), entry) for name, entry in entries.items()
    }
    order, cycles = graph.sort(sequence.graph)
    sequence.nodes = {name: sequence.nodes[name] for name in order}
    for cycle in cycles:
        place.error(
            sequence.nodes[cycle[0]].line,
            f"These nodes wait for each other: {' -> '.join(cycle)}. Remove one of the deps.",
        )
    return sequence


def _args(fields: Fields) -> dict[str, Arg]:
    args: dict[str, Arg] = {}
    for kind in _ARG_KINDS:
        for entry in fields.maps(kind, ("name", "desc", "default", "choices")):
            if not (name := entry.name("name", missing="The arg has no name. Add `name`.")):
                continue
            has_default = entry["default"].content is not None
            if kind == "required" and has_default:
                entry.error(
                    "default",
                    f"The required arg {name.text!r} has a default. Remove it, or move the arg "
                    "to `optional`.",
                )
            if kind != "required" and not has_default:
                entry.error(
                    "name", f'The {kind} arg {name.text!r} has no default. Add one; "" will do.'
                )
            if name.text in args:
                entry.error("name", f"The arg {name.text!r} is declared twice. Remove one.")
            description, default = entry.text("desc") or "", entry.text("default")
            choices = list(dict.fromkeys(choice.text for choice in entry.names("choices")))
            if choices and default is not None and default not in choices:
                entry.error("default", f"The default {default!r} is not among `choices`. Add it.")
            args[name.text] = Arg(name.text, name.line, kind, description, default, choices)
    return args


def _schedule(fields: Fields, sequence: Sequence) -> str | None:
    schedule = fields.text("schedule")
    if schedule is None:
        return None
    required = [arg.name for arg in sequence.args.values() if arg.kind == "required"]
    if not sequence.request:
        fields.error("schedule", "Only a request can have a schedule. Add `request: true`.")
    if required:
        fields.error(
            "schedule",
            f"A scheduled run has nobody to give it {', '.join(required)}. Move the required "
            "args to `optional`, with defaults.",
        )
    if schedule in _PRESETS or _is_cron(schedule):
        return schedule
    fields.error(
        "schedule",
        f'`schedule` must be a cron expression of five fields such as "30 2 * * *" or one of '
        f"{', '.join(_PRESETS)}, not {schedule!r}.",
    )
    return None


def _is_cron(text: str) -> bool:
    # croniter takes more: a sixth field is seconds, so that Quartz's daily "0 0 2 * * *" would run
    # every second for a minute each month, and R is another random time whenever it is read.
    if len(text.split()) != 5 or re.search(r"\br\b", text, re.IGNORECASE):
        return False
    try:
        croniter(text).get_next()  # which also refuses a day that never comes
    except CroniterError:
        return False
    return True


def _refuse_acl(fields: Fields) -> None:
    if "acl" not in fields:
        return
    fields.error(
        "acl",
        "`acl` is not supported, and ignoring it would open the request to everyone. Grant "
        "access to the DAG in Airflow's auth manager, then remove `acl`.",
    )
    # The entries are still checked, since they are what the user will carry over.
    roles = set()
    for entry in fields.maps("acl", ("role", "admin", "ops")):
        if role := entry.name("role", missing="The acl entry has no role. Add `role`."):
            if role.text in roles:
                entry.error("role", f"The role {role.text!r} is listed twice. Remove one.")
            roles.add(role.text)
        if entry.flag("admin") and "ops" in entry:
            entry.error("ops", "An admin may do everything. Remove `admin` or `ops`.")
        for op in entry.names("ops"):
            if op.text not in ("start", "stop"):
                entry.place.error(op.line, f"{op.text!r} is not an op. Write start or stop.")
