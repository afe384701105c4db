"""The generic connector on servers whose habits could make a load wrong."""

from uuid import uuid4

import pytest

from airflow_ferry.core.errors import FerryError
from airflow_ferry.testing.conformance import Collector
from tests.tables.generic import generic

ROWS = [{"id": 1, "the name": "it's \\"}]


@pytest.mark.parametrize("dialect", ["jdbc", "impala", "gcpbigquery"])
@pytest.mark.parametrize("chosen", [{"sql": "SELECT * FROM t"}, {"table": "t"}])
def test_a_server_on_which_double_quotes_make_a_string_is_read(mariadb, load, dialect, chosen):
    mariadb.run(r"CREATE TABLE t AS SELECT 1 AS id, 'it''s \\' AS `the name`")
    load(generic(mariadb, "mariadb", dialect), found := Collector(), **chosen)
    assert found.rows == ROWS


def test_such_a_server_is_written(mariadb, load):
    options = {"destination_table": "t", "strategy": "append", "load_id": "once"}
    for _ in range(2):
        load([ROWS], generic(mariadb, "mariadb", "jdbc"), **options)
    assert list(mariadb.run("SELECT * FROM t")) == [tuple(ROWS[0].values())]


def test_a_wrong_dialect_is_refused(mariadb, load):
    with pytest.raises(FerryError, match=r'takes "name" for a string.*"dialect": "mysql"'):
        load(generic(mariadb, "mariadb", "oracle"), Collector(), sql="SELECT 1 AS id")
    load(generic(mariadb, "mariadb", "mysql"), found := Collector(), sql="SELECT 1 AS id")
    assert found.rows == [{"id": 1}]


def test_floats_keep_their_digits_on_postgres(postgres, load):
    [(name,)] = postgres.run("SELECT current_database()")
    postgres.run(f"ALTER DATABASE {name} SET extra_float_digits = 0")
    rows = [{"v": 0.1 + 0.2}]
    load([rows], generic(postgres, "postgres"), destination_table="t")
    load(generic(postgres, "postgres"), found := Collector(), table="t")
    assert found.rows == rows


def test_row_level_security_is_refused_at_both_ends(postgres, load):
    role = f"r{uuid4().hex}"
    postgres.run(f"""
        CREATE ROLE {role}; GRANT CREATE ON SCHEMA public TO {role};
        CREATE TABLE t AS SELECT generate_series(1, 2) AS id; GRANT ALL ON t TO {role};
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id = 1)""")
    uri = f"{postgres.uri}{'&' if '?' in postgres.uri else '?'}options=-crole%3D{role}"
    with pytest.raises(FerryError, match="visible_rows_only"):
        load(generic(uri, "postgres"), Collector(), table="t")
    load(generic(uri, "postgres"), found := Collector(), table="t", visible_rows_only=True)
    assert found.rows == [{"id": 1}]
    with pytest.raises(FerryError, match="row-level security"):
        load([[{"id": 1}]], generic(uri, "postgres"), destination_table="t", strategy="replace")


@pytest.mark.servers
@pytest.mark.parametrize("system", ["postgres", "mariadb"])
def test_a_delete_that_would_cascade_is_refused(db, system, load):
    db.run("""
        CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
        CREATE TABLE child (id int, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
        INSERT INTO child VALUES (1)""")
    with pytest.raises(FerryError, match="would also change child"):
        load([[{"id": 1}]], generic(db, system), destination_table="t", strategy="replace")
    assert list(db.run("SELECT id FROM child")) == [(1,)]


def test_a_late_commit_arrives_with_the_next_run(postgres, new_database, load):
    db, options = new_database("sqlite"), {"strategy": "merge", "primary_key": "id"}
    postgres.run("CREATE TABLE t (id int)")
    for id_ in (3, 2):
        postgres.run(f"INSERT INTO t VALUES ({id_})")
        load(generic(postgres, "postgres"), db, table="t", incremental_key="id", **options)
    assert db.run("SELECT id FROM t ORDER BY id") == [(2,), (3,)]
