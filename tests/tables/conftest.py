import shlex

import pytest
from click.testing import CliRunner

from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from tests.support.embedded import DuckDbFile, SqliteFile

SYSTEMS = [
    "sqlite",
    "duckdb",
    pytest.param("postgres", marks=pytest.mark.servers),
    pytest.param("mariadb", marks=pytest.mark.servers),
]
OTHER_SERVERS = [
    pytest.param(name, marks=pytest.mark.servers)
    for name in ("postgres13", "postgres18", "pgbouncer", "mysql")
]
"""What users also run. The tests of types and strategies repeat on these."""


def family(system):
    """The one of `SYSTEMS` whose SQL a server speaks."""
    return {"mysql": "mariadb", "pgbouncer": "postgres"}.get(system, system.rstrip("0123456789"))


@pytest.fixture
def new_database(request, tmp_path_factory):
    """Makes an empty database of a system."""

    def make(system):
        if family(system) in ("postgres", "mariadb"):
            return request.getfixturevalue(f"{system}_server").create_database()
        file = {"sqlite": SqliteFile, "duckdb": DuckDbFile}[system]
        return file(tmp_path_factory.mktemp(system) / f"test.{system}")

    return make


@pytest.fixture(params=SYSTEMS)
def system(request):
    return request.param


@pytest.fixture
def db(system, new_database):
    """An empty database, of each system in turn."""
    return new_database(system)


@pytest.fixture
def load():
    """Copies between test databases, URIs and lists of batches, by default table `t` to `t`."""

    def load(source, destination, stop=None, **options):
        if hasattr(source, "uri") and "sql" not in options:
            options.setdefault("table", "t")
        if hasattr(destination, "uri"):
            options.setdefault("destination_table", options.get("table") or "t")
        ends = (getattr(end, "uri", end) for end in (source, destination))
        return copy_table(*ends, LoadOptions(**options), stop=stop, on_progress=lambda *_: None)

    return load


@pytest.fixture
def ferry_copy(monkeypatch):
    """Runs the command, and returns its error, which is empty if it succeeded."""
    from airflow_ferry.cli import main

    monkeypatch.setattr("signal.signal", lambda *_: None)

    def ferry_copy(source, destination, options):
        uris = (getattr(end, "uri", end) for end in (source, destination))
        arguments = ["copy", *uris, *shlex.split(options)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        return result.stderr if result.exit_code else ""

    return ferry_copy
