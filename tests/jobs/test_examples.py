"""The examples in dags/ and in the manual really run."""

import json
import re
import runpy
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from airflow_ferry.cli import main
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.dag_factory import load_requests
from tests.support.embedded import SqliteFile
from tests.support.postgres import PASSWORD
from tests.support.programs import ROOT


@pytest.fixture(autouse=True)
def own_jobs_package(monkeypatch):
    """Each example has a package named `jobs`, which must not outlive its test."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "jobs"]:
        del sys.modules[name]


def lint(dags):
    result = CliRunner().invoke(main, ["lint", str(dags / "specs"), "--jobs", "jobs", "--strict"])
    assert result.exit_code == 0, result.output


def test_the_example_requests_copy_tables(tmp_path, monkeypatch, run_dag):
    for name in ("shop", "warehouse"):
        connection = f'{{"conn_type": "sqlite", "host": "{tmp_path}/{name}.db"}}'
        monkeypatch.setenv(f"AIRFLOW_CONN_{name.upper()}", connection)
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript("""
            create table customers (id integer primary key, name text);
            create table orders (id integer primary key);
            create table refunds (id integer primary key);
            insert into customers values (1, 'Zoë');
            insert into orders values (1), (2);
        """)
    lint(ROOT / "dags")
    dags = load_requests(ROOT / "dags/specs")

    run = run_dag(dags["nightly-copy"])
    assert run.errors == []
    assert run.xcom["all.report", -1, "return_value"]["total_rows"] == 3
    with closing(sqlite3.connect(tmp_path / "warehouse.db")) as warehouse:
        assert warehouse.execute("select * from customers").fetchall() == [(1, "Zoë")]

    assert run_dag(dags["copy-tables"], tables=["refunds"]).errors == []
    assert "'refunds' is empty" in str(run_dag(dags["nightly-copy"], names="refunds").errors[0])


@pytest.mark.parametrize("system", ["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
@pytest.mark.parametrize(
    ("dag_id", "args"),
    [("copy-tables", {"tables": ["t"], "allow_empty": "no"}), ("nightly-copy", {"names": "t"})],
)
def test_a_source_that_has_just_emptied_leaves_the_copy_as_it_was(
    request, tmp_path, monkeypatch, run_dag, system, dag_id, args
):
    shop, warehouse = (
        SqliteFile(tmp_path / name)
        if system == "sqlite"
        else request.getfixturevalue("postgres_server").create_database()
        for name in ("shop", "warehouse")
    )
    for name, db in (("SHOP", shop), ("WAREHOUSE", warehouse)):
        file = {"conn_type": "sqlite", "host": str(tmp_path / name.lower())}
        monkeypatch.setenv(
            f"AIRFLOW_CONN_{name}", json.dumps(file) if system == "sqlite" else db.uri
        )
    shop.run("CREATE TABLE t (id int PRIMARY KEY, at date); INSERT INTO t VALUES (1, '2024-01-02')")
    lint(ROOT / "dags")
    dag = load_requests(ROOT / "dags/specs")[dag_id]
    assert run_dag(dag, **args).errors == []
    jobs = sys.modules["jobs.tables"]

    def empty_and_copy(*arguments, **options):
        shop.run("DELETE FROM t")
        return copy_table(*arguments, **options)

    monkeypatch.setattr(jobs, "copy_table", empty_and_copy)
    assert "'t' is empty" in str(run_dag(dag, **args).errors[0])
    assert warehouse.run("SELECT id FROM t") == [(1,)]


def test_the_example_copies_each_visible_row_once(postgres_server, monkeypatch, run_dag):
    shop, warehouse = postgres_server.create_database(), postgres_server.create_database()
    role = f"reader_of_{shop.name}"
    shop.run(f"""CREATE TABLE t (id int); CREATE TABLE child () INHERITS (t);
        INSERT INTO t VALUES (1), (2); INSERT INTO child VALUES (3);
        CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT SELECT ON t, child TO {role};
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY most ON t USING (id > 1)""")
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", shop.uri.replace("postgres:", f"{role}:"))
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", warehouse.uri)
    lint(ROOT / "dags")
    dag, tables = load_requests(ROOT / "dags/specs")["copy-tables"], ["t", "child"]
    assert "visible_rows_only" in str(run_dag(dag, tables=tables).errors[0])
    assert run_dag(dag, tables=tables, visible_rows_only="yes").errors == []
    assert warehouse.run("SELECT id FROM t UNION ALL SELECT id FROM child") == [(2,), (3,)]


@pytest.fixture
def manual(tmp_path):
    """The DAGs folder that the manual's code blocks make up."""
    text = "".join((ROOT / "docs" / page).read_text() for page in ("jobs.md", "request-specs.md"))
    for name, code in re.findall(r"```\w+\n# (dags/\S+)\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(code)
    return tmp_path / "dags"


def test_the_manuals_request_runs(manual, run_dag):
    lint(manual)
    for file in manual.glob("*.py"):
        runpy.run_path(str(file))
    run = run_dag(load_requests(manual / "specs")["restart-cluster"], cluster="db")
    assert run.xcom["restart", 2, "return_value"] == {"last_host": "db-3"}


def test_the_manuals_request_follows_a_treasure_data_query(manual, make_airflow, td_server):
    td_server.seed("ops.timings", [{"cluster": "db", "ms": 5}, {"cluster": "web", "ms": 90}])
    airflow = make_airflow()
    airflow.add_connection("treasure_data_default", td_server.connection())
    shutil.copytree(manual, airflow.dags, dirs_exist_ok=True)
    output = airflow.test_dag("restart-slowest").stdout
    assert re.findall(r"host/(\w+) on (\S+)", output) == [
        (action, f"web-{number}") for number in (1, 2, 3) for action in ("stop", "start")
    ]
    assert [job.status for job in td_server.jobs] == ["success"]
