"""Every awkward case to every destination. The manual's type table is made from this run."""

import os
import re
from functools import cache

import pytest

from tests.lakes.support import FORMATS, Lake
from tests.support.embedded import DuckDbFile, SqliteFile
from tests.support.programs import ROOT
from tests.tables.conftest import family
from tests.tables.type_cases import (
    FILES,
    SCRIPTS,
    TABLES,
    copy_case,
    is_same,
    spelt_rows,
    stored_rows,
)

DESTINATIONS = ("postgres", "mariadb", "sqlite", "duckdb", *FILES, *FORMATS)
OTHERS = [
    pair
    for server in ("postgres13", "postgres18", "pgbouncer", "mysql")
    for pair in [
        (server, server),
        (server, "sqlite"),
        ("postgres" if server == "mysql" else "mariadb", server),
    ]
]
"""Each is copied to its like, read by another system and written by one."""
PAGE = ROOT / "docs" / "types.md"


@pytest.fixture(scope="module")
def outcome(request, postgres_server, mariadb_server, tmp_path_factory):
    """Runs a case once, checks its values, and returns its cell of the type table."""
    folder = tmp_path_factory.mktemp("types")

    @cache
    def source_of(server):
        db = request.getfixturevalue(f"{server}_server").create_database()
        script = SCRIPTS[family(server)]
        if server == "postgres13":  # Its numeric has no infinity.
            script = re.sub("INSERT INTO n_num_inf .*", "", script)
        db.run(script)
        return db

    @cache
    def database_for(source, system):
        if system in FORMATS:
            return Lake(system, folder / f"from_{source}_{system}")
        if file := {"sqlite": SqliteFile, "duckdb": DuckDbFile}.get(system):
            return file(folder / f"from_{source}.{system}")
        db = request.getfixturevalue(f"{system}_server").create_database()
        if family(system) == "postgres":
            db.run("CREATE TYPE mood AS ENUM ('sad', 'very ok')")
        return db

    @cache
    def run(source, table, target):
        system, destination, db = family(source), family(target), source_of(source)
        is_file = destination in FILES
        place = folder / f"{table}.{destination}" if is_file else database_for(source, target)
        uri = f"{destination}://{place}" if is_file else place.uri
        was_refused = copy_case(db, table, uri, is_file)

        columns, rows = spelt_rows(system, db, table)
        names, stored = stored_rows(destination, place, table)
        assert names in ([name for name, _ in columns], None)
        for row, stored_row in zip(rows, stored, strict=True):
            for (_, type_), spelt, value in zip(columns, row, stored_row, strict=True):
                assert is_same(spelt, type_, value, destination), (spelt, value)
        if target == source:
            assert not was_refused
            assert spelt_rows(system, place, table) == (columns, rows)
        return columns[1][1], "as text" if was_refused else "exact"

    return run


@pytest.mark.parametrize("destination", DESTINATIONS)
@pytest.mark.parametrize(("source", "table"), [(s, t) for s in TABLES for t in TABLES[s]])
def test_a_case_is_exact_or_refused_and_then_exact(outcome, source, table, destination):
    assert outcome(source, table, destination)[1] in ("exact", "as text")


@pytest.mark.parametrize(
    ("source", "table", "destination"), [(s, t, d) for s, d in OTHERS for t in TABLES[family(s)]]
)
def test_the_other_servers_do_the_same(outcome, source, table, destination):
    usual = outcome(family(source), table, family(destination))
    assert outcome(source, table, destination)[1] == usual[1]


def test_all_the_cases_are_here():
    assert {system: len(tables) for system, tables in TABLES.items()} == {
        "postgres": 35,
        "mariadb": 14,
    }


@pytest.mark.parametrize("source", TABLES)
def test_the_manual_shows_this_run(outcome, source):
    """Set FERRY_WRITE_DOCS=1 to write the tables instead."""
    lines = [
        f"| Case | Type | {' | '.join(DESTINATIONS)} |",
        "|---" * (len(DESTINATIONS) + 2) + "|",
    ]
    for table in TABLES[source]:
        results = [outcome(source, table, destination) for destination in DESTINATIONS]
        cells = ["exact" if cell == "exact" else "**refused**" for _, cell in results]
        lines.append(f"| {table[2:]} | `{results[0][0]}` | {' | '.join(cells)} |")
    start, end = f"<!-- {source} cases -->\n", f"\n<!-- end of {source} cases -->"
    before, _, rest = PAGE.read_text().partition(start)
    shown, _, after = rest.partition(end)
    if os.environ.get("FERRY_WRITE_DOCS"):
        shown = "\n".join(lines)
        PAGE.write_text(before + start + shown + end + after)
    assert shown.splitlines() == lines
