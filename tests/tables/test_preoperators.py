"""Nothing that a preoperator does outlasts a load that fails."""

import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from tests.tables.generic import generic

CLASH = [[{"id": 2}, {"id": 2}]]
OWN = ["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.servers)]


@pytest.fixture
def db(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    return db


@pytest.mark.parametrize("system", OWN)
def test_no_spelling_of_commit_gets_through(db, system, load):
    endings = ["COMMIT", "END", "end transaction", "/* a */ -- b\n Commit", "ROLLBACK", "BEGIN"]
    if system == "sqlite":
        endings += ["/* /* */ COMMIT", "PRAGMA journal_mode = OFF"]
    else:
        endings += ["ABORT", "/* /* ; */ */ COMMIT", "START /**/ TRANSACTION"]
    if system == "postgres":
        endings += ["PREPARE TRANSACTION 'x'", "COMMIT AND CHAIN", r"SELECT E'\''; END; --'"]
    for ending in endings:
        for script in (f"DELETE FROM t; {ending};", ["DELETE FROM t", ending]):
            with pytest.raises(ConfigError, match="inside the load's transaction"):
                load(CLASH, db, strategy="append", preoperator=script)
            assert db.run("SELECT id FROM t") == [(1,)], ending


BODIES = {
    "sqlite": """
        CREATE TRIGGER g AFTER DELETE ON t BEGIN
            INSERT INTO t VALUES (CASE WHEN 1 THEN 7 END); SELECT 'commit;'; END;
        SAVEPOINT s; ROLLBACK TRANSACTION TO s; DELETE FROM t""",
    "duckdb": "UPDATE t SET id = CASE WHEN ';end' <> '' THEN 7 END; /* ; commit */",
    "postgres": """
        CREATE PROCEDURE p() LANGUAGE sql BEGIN ATOMIC DELETE FROM t; SELECT 1; END;
        DO $$ BEGIN CALL p(); INSERT INTO t VALUES (7); END $$;
        SAVEPOINT s; ROLLBACK WORK TO s""",
}


@pytest.mark.parametrize("system", OWN)
def test_a_body_with_begin_and_end_runs(db, system, load):
    load([[{"id": 2}]], db, strategy="append", preoperator=BODIES[system])
    assert db.run("SELECT id FROM t ORDER BY id") == [(2,), (7,)]


@pytest.mark.parametrize("system", ["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
class TestTheGenericConnector:
    def test_runs_a_body(self, db, system, load):
        options = {"destination_table": "t", "strategy": "append"}
        load([[{"id": 2}]], generic(db, system), preoperator=BODIES[system], **options)
        assert db.run("SELECT id FROM t ORDER BY id") == [(2,), (7,)]

    def test_rolls_back_a_table_that_was_made_again(self, db, system, load):
        script = "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY)"
        options = {"destination_table": "t", "strategy": "append", "preoperator": script}
        with pytest.raises(FerryError, match=r"(?i)unique"):
            load(CLASH, generic(db, system), **options)
        assert db.run("SELECT id FROM t") == [(1,)]
        load([[{"id": 2}]], generic(db, system), **options)
        assert db.run("SELECT id FROM t") == [(2,)]


@pytest.mark.parametrize(
    "system",
    ["sqlite", *(pytest.param(s, marks=pytest.mark.servers) for s in ("postgres", "mysql"))],
)
@pytest.mark.parametrize(("table", "more"), [("t", {}), ("t", {"added": 1}), ("fresh", {})])
def test_the_generic_connector_commits_it_with_the_rows(db, system, load, table, more):
    script = "CREATE TABLE IF NOT EXISTS other (id int); UPDATE t SET id = id + 10"
    options = {"destination_table": table, "strategy": "append", "preoperator": script}
    with pytest.raises(FerryError, match=r"(?i)unique|duplicate"):
        load([[{"id": 2, **more}] * 2], generic(db, system), primary_key="id", **options)
    assert db.run("SELECT id FROM t") == [(1,)]
    load([[{"id": 2, **more}]], generic(db, system), **options)
    assert db.run("SELECT id FROM t WHERE id <> 2") == [(11,)]
    assert db.run(f"SELECT id FROM {table} WHERE id = 2") == [(2,)]


@pytest.mark.parametrize("system", [pytest.param("mysql", marks=pytest.mark.servers)])
@pytest.mark.parametrize(
    "script", ["TRUNCATE t", "DELETE FROM t; CREATE TABLE u (id int)", "DELETE FROM t; COMMIT"]
)
def test_the_generic_connector_refuses_what_would_commit(db, system, load, script):
    options = {"destination_table": "t", "strategy": "append", "preoperator": script}
    with pytest.raises(ConfigError, match="preoperator"):
        load(CLASH, generic(db, system), **options)
    assert db.run("SELECT id FROM t") == [(1,)]
