"""Reads one node of a sequence, and reports what is wrong with it as written."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_ferry.core.errors import suggest
from airflow_ferry.core.jobs.factory import NOOP
from airflow_ferry.core.jobs.fields import Fields, Place
from airflow_ferry.core.jobs.spec import Binding, Node
from airflow_ferry.core.jobs.yaml_tree import Value

_NODE_KEYS = (
    *("category", "type", "args", "sets", "deps"),
    *("retry", "retryWait", "each", "parallel", "if", "eq"),
)
_CATEGORIES = ("job", "sequence", "conditional")


def read_node(place: Place, value: Value) -> Node:
    fields = Fields(place, value, "A node", _NODE_KEYS)
    node = Node(fields.place.node, fields.line)
    if not fields.is_map:
        return node
    _read_kind(fields, node)
    node.deps = fields.names("deps")
    node.retry = fields.number("retry", least=0) or 0
    node.retry_wait = fields.seconds("retryWait")
    if "retryWait" in fields and fields["retry"].content in (None, "0"):
        fields.error("retryWait", "`retryWait` does nothing alone. Add `retry`, or remove it.")
    node.parallel = fields.number("parallel", least=1)
    if "parallel" in fields and "each" not in fields:
        fields.error("parallel", "`parallel` does nothing alone. Add `each`, or remove it.")
    _read_bindings(fields, node)
    _check_bindings(fields.place, node)
    return node


def _read_kind(fields: Fields, node: Node) -> None:
    choices = " Write job, sequence or conditional."
    category = fields.name("category", missing=f"The node has no `category`.{choices}")
    if category is None:
        return
    if category.text not in _CATEGORIES:
        remedy = suggest(category.text, _CATEGORIES) or choices
        fields.error("category", f"There is no category {category.text!r}.{remedy}")
        return
    node.category = category.text
    for key in ("type",) if node.category == "conditional" else ("if", "eq"):
        if key in fields:
            fields.error(key, f"A {node.category} takes no `{key}`. Remove it.")
    if node.category != "conditional":
        node.type = fields.name("type", missing=f"Add `type`, to say which {node.category} runs.")
        return
    node.condition = fields.name("if", missing="A conditional needs `if`. Name the arg to test.")
    if "eq" not in fields:
        fields.error("eq", "A conditional needs `eq`. Map the arg's values to sequences.")
    arms = fields.map("eq")
    for value in arms.entries:
        if callee := arms.name(value, missing=f"Name a sequence for {value!r}, or {NOOP}."):
            node.arms[value] = callee


def _read_bindings(fields: Fields, node: Node) -> None:
    for entry in fields.maps("args", ("expected", "given")):
        if inner := entry.name("expected", missing="Add `expected`, the arg's name in the callee."):
            node.args.append(Binding(entry.text("given") or inner.text, inner.text, entry.line))
    for entry in fields.maps("sets", ("arg", "as")):
        if inner := entry.name("arg", missing="Add `arg`, the name that the callee sets."):
            node.sets.append(Binding(entry.text("as") or inner.text, inner.text, entry.line))
    for text, line in fields.names("each"):
        parts = [part.strip() for part in text.split(":")]
        if len(parts) == 2 and all(parts):
            node.each.append(Binding(parts[0], parts[1], line))
        else:
            fields.place.error(
                line, f"Write `each` as list:element, like hosts:host, not {text!r}."
            )


def _check_bindings(place: Place, node: Node) -> None:
    inputs = node.args + node.each
    for name, line in _repeats((entry.inner, entry.line) for entry in inputs):
        place.error(line, f"`args` and `each` pass two values as {name!r}. Rename or remove one.")
    for name, line in _repeats((entry.outer, entry.line) for entry in node.sets):
        place.error(line, f"`sets` stores two values as {name!r}. Rename one with `as`.")
    for name, line in _repeats((entry.outer, entry.line) for entry in _distinct(inputs)):
        place.warning(line, f"`args` and `each` pass {name!r} under two names. Keep one.")
    for name, line in _repeats((entry.inner, entry.line) for entry in _distinct(node.sets)):
        place.warning(line, f"`sets` stores {name!r} under two names. Keep one.")


def _distinct(bindings: list[Binding]) -> Iterable[Binding]:
    return {(entry.outer, entry.inner): entry for entry in bindings}.values()


def _repeats(uses: Iterable[tuple[str, int]]) -> Iterable[tuple[str, int]]:
    seen = set()
    for name, line in uses:
        if name in seen:
            yield name, line
        seen.add(name)
