"""Destinations with policies, children, sequences, a pooler or strict settings."""

import psycopg
import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from tests.cdc.test_changes import LARGE
from tests.cdc.test_refusals import refusal
from tests.support.pgbouncer import PooledDatabase
from tests.tables.mysql_users import WRITER, login

WRITES = "UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2"


def test_policies_that_would_drop_updates_and_deletes(pipe, t):
    pipe.run()
    pipe.login = pipe.copy.role("""
        GRANT ALL ON t, _ferry_state TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY reads ON t FOR SELECT USING (true);
        CREATE POLICY adds ON t FOR INSERT WITH CHECK (true)""")
    pipe.source.run(WRITES)
    with pytest.raises(ConfigError, match=r"row-level security.*FOR ALL"):
        pipe.run()
    pipe.copy.run("CREATE POLICY everything ON t FOR ALL USING (true)")
    assert pipe.run().changes == 2
    pipe.check()


def test_a_child_that_points_at_a_partition(pipe, t):
    pipe.copy.run("""
        CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF t DEFAULT;
        CREATE TABLE notes (id int REFERENCES part ON DELETE CASCADE)""")
    refusal(pipe, "would also change public.notes")


@pytest.fixture
def parent(make_pipe, t):
    """A copy in MariaDB with a child, and a user whose rights hide that."""
    pipe = make_pipe("mariadb")
    pipe.run()
    pipe.copy.run("""
        CREATE TABLE notes (id int, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
        INSERT INTO notes VALUES (1)""")
    pipe.login = login(pipe.copy, WRITER).uri
    return pipe


@pytest.mark.parametrize("change", ["DELETE FROM t WHERE id = 1", "TRUNCATE t"])
def test_a_delete_never_reaches_a_hidden_child(parent, change):
    parent.source.run(change)
    with pytest.raises(FerryError, match="foreign key"):
        parent.run()
    assert parent.copy.run("DELETE FROM notes RETURNING id") == [(1,)]
    parent.run()
    parent.check()


def test_a_snapshot_keeps_the_rows_of_a_hidden_child(parent):
    parent.source.run("DELETE FROM t WHERE id = 2; ALTER TABLE t DROP v")
    assert parent.run().snapshots == ["public.t"]
    assert (parent.rows(), parent.rows(table="notes")) == ([(1, None)], [(1,)])


@pytest.mark.parametrize("key", ["serial", "int GENERATED ALWAYS AS IDENTITY"])
def test_a_sequence_is_past_the_copied_keys(pipe, t, key):
    pipe.copy.run(f"CREATE TABLE t (id {key} PRIMARY KEY, v text)")
    insert = "INSERT INTO t (v) VALUES ('own') RETURNING id"
    pipe.run()
    assert pipe.copy.run(insert) == [(3,)]
    pipe.source.run("INSERT INTO t VALUES (50)")
    pipe.run()
    assert pipe.copy.run(insert) == [(51,)]


def test_a_mysql_that_requires_primary_keys(make_pipe, mysql_server, request):
    pipe = make_pipe("mysql")
    mysql_server.run("SET GLOBAL sql_require_primary_key = ON")
    request.addfinalizer(lambda: mysql_server.run("SET GLOBAL sql_require_primary_key = DEFAULT"))
    pipe.source.run(LARGE)
    pipe.run()
    pipe.source.run("UPDATE t SET n = 1, id = id + 10; DELETE FROM t WHERE id = 12")
    assert pipe.run().snapshots == []
    pipe.check()


def test_a_pooler_keeps_exact_values_and_no_setting(make_pipe):
    pipe = make_pipe("pgbouncer")
    pipe.copy.run(f"ALTER DATABASE {pipe.copy.name} SET extra_float_digits = 0")
    pipe.source.run("CREATE TABLE t (id int PRIMARY KEY, f float8, m money)")
    pipe.run()
    pipe.source.run("INSERT INTO t VALUES (1, 0.30000000000000004, 1.25)")
    seen = []
    pipe.run(
        on_progress=lambda stats: stats.phase == "done" and seen.extend(settings_at(pipe.copy))
    )
    assert pipe.rows("f = 0.30000000000000004, m::numeric::text") == [(True, "1.25")]
    assert seen == []


def settings_at(pooled):
    """What the pool's sessions hand on to their next clients."""
    left = """SELECT name FROM pg_settings WHERE source = 'session'
        AND name NOT IN ('client_encoding', 'standard_conforming_strings', 'application_name')"""
    with psycopg.connect(pooled.uri, autocommit=True, prepare_threshold=None) as client:
        return [row for _ in range(5) for row in client.execute(left)]


def test_a_pooler_is_no_source_and_no_disguise_for_it(pipe, t, pgbouncer_server):
    pooled = PooledDatabase(pipe.source.port, pipe.source.name, pgbouncer_server.port)
    refusal(pipe, "pooler such as PgBouncer", uri=pooled.uri)
    assert settings_at(pooled) == []
    pipe.login = pooled.uri
    refusal(pipe, r"both public\.t", full_refresh=True)


def test_postgres_through_the_generic_connector(make_pipe, t):
    pipe = make_pipe("psycopg2")
    pipe.source.run("ALTER TABLE t ADD at timestamptz DEFAULT now(), ADD n numeric DEFAULT 1.5")
    pipe.run()
    pipe.source.run(WRITES)
    assert pipe.run().changes == 2
    pipe.check()
