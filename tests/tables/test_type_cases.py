"""Every awkward case to every destination. The manual's type table is made from this run."""

import os

import pytest

from tests.support.embedded import DuckDbFile, SqliteFile
from tests.support.programs import ROOT
from tests.tables.type_cases import (
    FILES,
    SCRIPTS,
    TABLES,
    copy_case,
    is_same,
    spelt_rows,
    stored_rows,
)

DESTINATIONS = ("postgres", "mariadb", "sqlite", "duckdb", *FILES)
PAGE = ROOT / "docs" / "types.md"


@pytest.fixture(scope="module")
def outcome(postgres_server, mariadb_server, tmp_path_factory):
    """Runs a case once, checks its values, and returns its cell of the type table."""
    servers = {"postgres": postgres_server, "mariadb": mariadb_server}
    sources = {system: server.create_database() for system, server in servers.items()}
    for system, db in sources.items():
        db.run(SCRIPTS[system])
    folder = tmp_path_factory.mktemp("types")
    databases = {system: server.create_database() for system, server in servers.items()}
    databases |= {
        "sqlite": SqliteFile(folder / "x.sqlite"),
        "duckdb": DuckDbFile(folder / "x.duckdb"),
    }
    databases["postgres"].run("CREATE TYPE mood AS ENUM ('sad', 'very ok')")
    known = {}

    def run(system, table, destination):
        is_file = destination in FILES
        place = folder / f"{table}.{destination}" if is_file else databases[destination]
        uri = f"{destination}://{place}" if is_file else place.uri
        was_refused = copy_case(sources[system], table, uri, is_file)

        columns, rows = spelt_rows(system, sources[system], table)
        names, stored = stored_rows(destination, place, table)
        assert names in ([name for name, _ in columns], None)
        for row, stored_row in zip(rows, stored, strict=True):
            for (_, type_), spelt, value in zip(columns, row, stored_row, strict=True):
                assert is_same(spelt, type_, value, destination), (spelt, value)
        if destination == system:
            assert not was_refused
            assert spelt_rows(system, place, table) == (columns, rows)
        return columns[1][1], "as text" if was_refused else "exact"

    def cached(*case):
        if case not in known:
            known[case] = run(*case)
        return known[case]

    return cached


@pytest.mark.parametrize("destination", DESTINATIONS)
@pytest.mark.parametrize(("source", "table"), [(s, t) for s in TABLES for t in TABLES[s]])
def test_a_case_is_exact_or_refused_and_then_exact(outcome, source, table, destination):
    assert outcome(source, table, destination)[1] in ("exact", "as text")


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
