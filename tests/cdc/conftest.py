from dataclasses import dataclass
from typing import Any

import pytest

from airflow_ferry.core.cdc.capture import capture_changes, remove_capture
from airflow_ferry.core.cdc.options import CdcOptions
from tests.support.embedded import DuckDbFile, SqliteFile
from tests.support.programs import wait_until
from tests.tables.generic import generic


@dataclass
class Pipe:
    """A source and a destination, and by default the table `t`."""

    source: Any
    copy: Any
    system: str
    login: str | None = None
    """The destination's URI, for another user than its owner."""

    def run(self, tables="t", stop=None, on_progress=None, uri=None, **options):
        options = CdcOptions(tables=tables, **options)
        ends = uri or self.source.uri, self._destination()
        return capture_changes(*ends, options, stop=stop, on_progress=on_progress)

    def remove(self, tables="t", **options):
        options = CdcOptions(tables=tables, **options)
        return remove_capture(self.source.uri, self._destination(), options)

    def rows(self, columns="*", table="t"):
        return self.copy.run(f"SELECT {columns} FROM {table} ORDER BY 1")

    def check(self, columns="*", table="t"):
        select = f"SELECT {columns} FROM {table}"
        assert sorted(self.copy.run(select)) == sorted(self.source.run(select))

    def slots(self):
        mine = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
        return [name for (name,) in self.source.run(mine)]

    def publications(self):
        return [name for (name,) in self.source.run("SELECT pubname FROM pg_publication")]

    def _destination(self):
        if self.system == "psycopg2":
            return generic(self.copy, "postgres")
        return (
            generic(self.copy, "sqlite") if self.system == "dbapi" else self.login or self.copy.uri
        )


@pytest.fixture(scope="session")
def prompt_log(postgres_server):
    """The server's commits are asynchronous, and each run would wait a while for their flush."""
    postgres_server.run("ALTER SYSTEM SET wal_writer_delay = '10ms'")
    postgres_server.run("SELECT pg_reload_conf()")


@pytest.fixture
def source(request, postgres_server, prompt_log):
    """On this machine's PostgreSQL, unless a test gives another server as the parameter."""
    server = request.getfixturevalue(f"{getattr(request, 'param', 'postgres')}_server")
    postgres = server.create_database()
    yield postgres
    mine = "FROM pg_replication_slots WHERE database = current_database()"
    wait_until(lambda: not postgres.run(f"SELECT 1 {mine} AND active"), "the readers to end")
    postgres.run(f"SELECT pg_drop_replication_slot(slot_name) {mine}")
    # Now, while its files are not yet on the disk, where removing them takes far longer.
    server.run(f"DROP DATABASE {postgres.name} WITH (FORCE)")


@pytest.fixture
def make_pipe(request, source, postgres_server, tmp_path):
    def make(system):
        if system == "psycopg2":
            copy = postgres_server.create_database()
        elif system in ("postgres", "mariadb", "mysql", "pgbouncer"):
            copy = request.getfixturevalue(f"{system}_server").create_database()
        else:
            copy = (DuckDbFile if system == "duckdb" else SqliteFile)(tmp_path / f"copy.{system}")
        if system == "postgres":
            drop = f"DROP DATABASE {copy.name} WITH (FORCE)"
            request.addfinalizer(lambda: postgres_server.run(drop))
        return Pipe(source, copy, system)

    return make


@pytest.fixture(params=["postgres", "mariadb", "sqlite", "duckdb", "dbapi"])
def each_pipe(request, make_pipe):
    return make_pipe(request.param)


@pytest.fixture(params=["postgres", "mariadb", "sqlite", "duckdb"])
def typed_pipe(request, make_pipe):
    """To each destination whose types Ferry knows."""
    return make_pipe(request.param)


@pytest.fixture
def pipe(make_pipe):
    return make_pipe("postgres")


@pytest.fixture
def t(source):
    source.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1,'a'), (2,'b')")
