"""Roles that row-level security or their grants hold back."""

import json

import pytest

from airflow_ferry.core.errors import FerryError
from airflow_ferry.operators.mover import DataMoverOperator

ROWS = "SELECT id, v FROM t ORDER BY id, v"
WRITER = "GRANT ALL ON t TO {role}; GRANT CREATE ON SCHEMA public TO {role};"


@pytest.fixture
def secured(postgres):
    postgres.run("""
        CREATE TABLE t (id int, v text); INSERT INTO t VALUES (1, 'mine'), (2, 'theirs');
        ALTER TABLE t ENABLE ROW LEVEL SECURITY""")
    return postgres


@pytest.fixture
def copy(new_database):
    copy = new_database("sqlite")
    copy.run("CREATE TABLE t (id int, v text); INSERT INTO t VALUES (9, 'old')")
    return copy


@pytest.mark.parametrize(
    "what", ["--table t", "--table t --source-parallelism 2", "--sql 'TABLE t'", "--table w"]
)
def test_hidden_rows_are_refused_until_the_visible_ones_are_meant(secured, copy, ferry_copy, what):
    reader = secured.role("""
        CREATE POLICY own ON t USING (v = 'mine');
        CREATE VIEW w WITH (security_invoker) AS TABLE t; GRANT SELECT ON t, w TO {role}""")
    options = f"{what} --destination-table t --strategy replace"
    assert ferry_copy(reader, copy, options).endswith("pass --visible-rows-only.\n")
    assert copy.run(ROWS) == [(9, "old")]
    assert not ferry_copy(reader, copy, f"{options} --visible-rows-only")
    assert copy.run(ROWS) == [(1, "mine")]


@pytest.mark.parametrize(
    "policies",
    [
        "CREATE POLICY s ON t FOR SELECT USING (true)",
        "CREATE POLICY s ON t USING (v = 'mine')",
        "CREATE POLICY s ON t USING (true); CREATE POLICY d ON t AS RESTRICTIVE FOR DELETE"
        " USING (false)",
    ],
)
@pytest.mark.parametrize("strategy", ["replace", "merge", "delete+insert"])
def test_a_destination_whose_policies_would_keep_old_rows(secured, load, policies, strategy):
    writer = secured.role(f"{WRITER} {policies}; CREATE POLICY i ON t FOR INSERT WITH CHECK (true)")
    options = {"destination_table": "t", "primary_key": "id", "strategy": strategy}
    if strategy == "delete+insert":
        options["incremental_key"] = "id"
    with pytest.raises(FerryError, match="row-level security"):
        load([[{"id": 2, "v": "new"}]], writer, **options)
    load([[{"id": 3, "v": "new"}]], writer, destination_table="t", strategy="append")
    assert secured.run(ROWS) == [(1, "mine"), (2, "theirs"), (3, "new")]


def test_one_policy_for_all_commands_gives_a_role_its_own_rows(secured, load):
    writer = secured.role(f"{WRITER} CREATE POLICY own ON t TO {{role}} USING (v = 'mine')")
    load([[{"id": 3, "v": "mine"}]], writer, destination_table="t", strategy="replace")
    assert secured.run(ROWS) == [(2, "theirs"), (3, "mine")]


def test_a_column_that_may_not_be_read_is_named(postgres, copy, ferry_copy):
    reader = postgres.role("""
        CREATE TABLE t AS SELECT 1 AS id, 'a' AS v, 'x' AS secret;
        GRANT SELECT (id, v) ON t TO {role}""")
    options = "--table t --strategy replace --source-parallelism 2"
    assert ferry_copy(reader, copy, options).endswith("or pass --exclude-column secret.\n")
    assert "_ferry_state" not in ferry_copy(reader, copy, "--sql 'TABLE t' --destination-table u")
    assert not ferry_copy(reader, copy, f"{options} --exclude-column secret")
    assert copy.run(ROWS) == [(1, "a")]


def test_a_merge_needs_no_right_to_create_tables(postgres, copy, load):
    writer = postgres.role("CREATE TABLE t (id int PRIMARY KEY, v text); GRANT ALL ON t TO {role}")
    load(copy, writer, strategy="merge")
    assert postgres.run(ROWS) == [(9, "old")]


@pytest.mark.parametrize("system", ["postgres", "mariadb"])
def test_a_wrong_password_names_the_connection(db, system, copy, context, monkeypatch):
    kind, login = ("postgres", "postgres") if system == "postgres" else ("mysql", "ferry")
    connection = {"host": "127.0.0.1", "port": db.port, "schema": db.name, "password": "not-it"}
    connection |= {"conn_type": kind, "login": login}
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", json.dumps(connection))
    ends = {"source_conn_id": "shop", "destination_uri": copy.uri}
    with pytest.raises(FerryError, match=r"connection 'shop'.* Check its user and password"):
        DataMoverOperator(task_id="t", table="t", strategy="replace", **ends).execute(context)
