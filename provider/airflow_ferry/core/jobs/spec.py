"""Request specs as they were read, and the problems found in them."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Severity = Literal["error", "warning"]


@dataclass(frozen=True, order=True)
class Problem:
    file: Path
    line: int
    severity: Severity
    message: str
    sequence: str = ""  # empty for a problem with the file as a whole

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.severity}: {self.message}"


class Name(NamedTuple):
    """A use of a name, with the line to point at if it is wrong."""

    text: str
    line: int


class Binding(NamedTuple):
    """An entry of `args`, `sets` or `each`: an arg's name here, and inside the node."""

    outer: str
    inner: str
    line: int


@dataclass
class Arg:
    name: str
    line: int
    kind: str  # required, optional or static
    description: str = ""
    default: str | None = None
    choices: list[str] = field(default_factory=list)  # empty if any value will do


@dataclass
class Node:
    name: str
    line: int
    category: str = ""  # job, sequence or conditional; empty if it was wrong
    type: Name | None = None
    args: list[Binding] = field(default_factory=list)
    sets: list[Binding] = field(default_factory=list)
    each: list[Binding] = field(default_factory=list)
    deps: list[Name] = field(default_factory=list)
    parallel: int | None = None
    retry: int = 0
    retry_wait: float = 0.0
    condition: Name | None = None
    arms: dict[str, Name] = field(default_factory=dict)

    @property
    def callees(self) -> list[Name]:
        """The sequences that this node may call, each once."""
        if self.category == "sequence" and self.type:
            return [self.type]
        return list({arm.text: arm for arm in self.arms.values()}.values())


@dataclass
class Sequence:
    name: str
    file: Path
    line: int
    request: bool = False
    schedule: str | None = None
    args: dict[str, Arg] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)  # each after its deps

    @property
    def graph(self) -> dict[str, list[str]]:
        return {name: [dep.text for dep in node.deps] for name, node in self.nodes.items()}


@dataclass
class Specs:
    """All that a specs folder holds. Only a sequence without errors is fit to run."""

    sequences: dict[str, Sequence] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    @property
    def requests(self) -> list[Sequence]:
        return [sequence for sequence in self.sequences.values() if sequence.request]

    def problems_of(self, name: str) -> list[Problem]:
        """Return the problems of a sequence and of all that it calls."""
        reached, waiting = set(), [name]
        while waiting:
            if (current := waiting.pop()) not in reached and current in self.sequences:
                reached.add(current)
                nodes = self.sequences[current].nodes.values()
                waiting += [callee.text for node in nodes for callee in node.callees]
        return [problem for problem in self.problems if problem.sequence in reached]

    def list_args(self, name: str, together: int = 1) -> set[str]:
        """Return the args that a sound sequence, or one that it calls, repeats over.

        :param together: Only those in an `each` of at least so many lists.
        """
        sequence = self.sequences[name]
        lists = set()
        for node in sequence.nodes.values():
            inner = {arg for to in node.callees for arg in self.list_args(to.text, together)}
            lists |= {each.outer for each in node.each if len(node.each) >= together}
            lists |= {arg.outer for arg in node.args if arg.inner in inner}
        replaced = {entry.outer for node in sequence.nodes.values() for entry in node.sets}
        return lists - replaced


def errors_in(problems: list[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.severity == "error"]
