"""An error names an option as an `Option`, so that the command can spell it as a flag."""

import ast
import re

import click
import pytest

from airflow_ferry.cli._flags import as_flag
from airflow_ferry.core.errors import Option
from tests.support.programs import ROOT

SOURCE = ROOT / "provider/airflow_ferry"
TREES = {path: ast.parse(path.read_text()) for path in sorted(SOURCE.rglob("*.py"))}
# Their texts are for the manual and the log.
NOT_ERRORS = re.compile(r"option|same_as|(.*\.)?log\.\w+|click\.\w+")


def is_call(node, pattern):
    return isinstance(node, ast.Call) and re.fullmatch(pattern, ast.unparse(node.func))


def option_names():
    return {
        node.target.id
        for tree in TREES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.AnnAssign) and is_call(node.value, "option|same_as")
    }


def sentences(node):
    """All text with a space in it, since a remedy may be written far from its `raise`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
        yield node
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if not (is_docstring or is_call(node, NOT_ERRORS)):
        for child in ast.iter_child_nodes(node):
            yield from sentences(child)


def test_no_message_names_an_option_in_plain_text():
    names = [name for name in option_names() if "_" in name]
    assert {"primary_key", "soft_delete", "td_conn_id"} <= set(names)
    # Not a URI's option, a part of a longer name, an argument in code or a database's setting.
    others = r"(?<![\w?&.'\"-])(?<!\w\()(?<!SET LOCAL )(?<!SHOW )"
    plain = re.compile(rf"{others}(?:{'|'.join(names)})(?![\w(])")
    found = [
        f"{path.relative_to(SOURCE)}:{text.lineno}: {name}"
        for path, tree in TREES.items()
        if not path.is_relative_to(SOURCE / "testing")
        for text in sentences(tree)
        for name in plain.findall(text.value)
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("option", "spelled"),
    [
        (Option("exclude_columns"), "--exclude-column"),
        (Option("exclude_columns", ["a", "b c"]), "--exclude-column a --exclude-column 'b c'"),
        (Option("exclude_columns", ["v"], table="t"), "--exclude-column t.v"),
        (Option("column_types", {"v": "text"}), "--column-type v=text"),
        (Option("column_types", {"v": "text"}, table="t"), "--column-type t.v=text"),
        (Option("destination_table", "u", table="t"), "--destination-table t=u"),
        (Option("full_refresh", True), "--full-refresh"),
        (Option("cdc", True), "cdc=True"),
    ],
)
def test_an_option_is_spelled_as_the_flag_of_its_name(option, spelled):
    flags = [
        ["--exclude-column", "exclude_columns"],
        ["--column-type", "column_types"],
        ["--destination-table"],
        ["--full-refresh"],
    ]
    command = click.Command("any", params=list(map(click.Option, flags)))
    assert as_flag(command, option) == spelled
