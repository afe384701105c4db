"""Whole databases, the command, the operator and the manual's examples."""

import json
import shlex
from unittest.mock import Mock

import pytest
from airflow.sdk import DAG
from click.testing import CliRunner

from airflow_ferry.cli import main
from airflow_ferry.core.diff.options import DiffOptions
from airflow_ferry.core.diff.result import TablesDiffer
from airflow_ferry.core.diff.run import diff_tables
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.operators.diff import TableDiffOperator
from tests.support.embedded import DuckDbFile, SqliteFile
from tests.support.manual import blocks

SHOP = """
    CREATE TABLE orders (id INTEGER PRIMARY KEY, status TEXT, total INTEGER);
    INSERT INTO orders VALUES (1, 'paid', 10), (2, 'paid', 20), (3, 'new', 30);
    CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT, password_hash TEXT);
    INSERT INTO customers VALUES (424242, 'a@example.test', 'x')"""


@pytest.fixture
def shop(tmp_path, load, monkeypatch):
    """A shop and its faithful copy, as files and as connections."""
    source, copy = SqliteFile(tmp_path / "shop.db"), DuckDbFile(tmp_path / "warehouse.duckdb")
    source.run(SHOP)
    for table in ("orders", "customers"):
        load(source, copy, table=table)
    for name, kind, db in (("SHOP", "sqlite", source), ("WAREHOUSE", "duckdb", copy)):
        monkeypatch.setenv(
            f"AIRFLOW_CONN_{name}", json.dumps({"conn_type": kind, "host": str(db.path)})
        )
    return source, copy


@pytest.fixture
def ferry_diff(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return lambda *arguments: CliRunner().invoke(main, ["diff", *arguments])


def outcomes(source, copy, **options):
    found = diff_tables(source.uri, copy.uri, DiffOptions(**options))
    return {
        table.table.partition(".")[2]: table.only_in or table.is_equal for table in found.tables
    }


def test_a_table_that_one_end_lacks_is_a_difference(shop):
    source, copy = shop
    assert outcomes(*shop) == {"customers": True, "orders": True}
    source.run("CREATE TABLE fresh (n INT); CREATE VIEW v AS SELECT 1; UPDATE orders SET total = 0")
    copy.run("CREATE TABLE stale (n INT); CREATE SCHEMA other; CREATE TABLE other.x (n INT)")
    assert outcomes(*shop) == {
        "customers": True,
        "fresh": "source",
        "orders": False,
        "stale": "destination",
    }
    assert outcomes(*shop, tables="c*") == {"customers": True}
    assert outcomes(*shop, exclude_tables=["orders", "fresh", "stale"]) == {"customers": True}


def test_options_for_some_of_the_tables(shop):
    _, copy = shop
    copy.run("ALTER TABLE customers DROP email; ALTER TABLE orders RENAME TO sales")
    overrides = {"orders": {"destination_table": "sales", "strategy": "merge"}}
    for name in ("email", "customers.email"):
        assert set(outcomes(*shop, overrides=overrides, exclude_columns=name).values()) == {True}
    with pytest.raises(ConfigError, match="'emial', which no table has"):
        outcomes(*shop, masks={"emial": "sha256"})
    with pytest.raises(ConfigError, match="matches no table"):
        outcomes(*shop, overrides={"odrers": {}})


def test_overrides_are_joined_as_in_a_sync(shop, load):
    masks = {"id": "sha256", "email": "redact"}
    load(*shop, table="customers", strategy="replace", masks=masks)
    overrides = {"customers": {"masks": {"email": "redact"}}}
    overrides["c*"] = {"masks": {"id": "sha256", "email": "stars"}}
    assert outcomes(*shop, overrides=overrides) == {"customers": True, "orders": True}


def test_schemas_and_tables_that_inherit(postgres, new_database):
    postgres.run("""
        CREATE TABLE parent (n int); CREATE SCHEMA sales;
        CREATE TABLE sales.child () INHERITS (parent);
        INSERT INTO parent VALUES (1); INSERT INTO sales.child VALUES (2)""")
    copy = new_database("sqlite")
    copy.run("CREATE TABLE parent AS SELECT 1 AS n; CREATE TABLE sales_child AS SELECT 2 AS n")
    assert outcomes(postgres, copy) == {"parent": True, "child": True}


def test_the_command(shop, ferry_diff):
    source, copy = shop
    ends = source.uri, copy.uri
    assert ferry_diff(*ends).exit_code == 0
    copy.run("UPDATE orders SET status = 'Paid' WHERE id = 2")
    result = ferry_diff(*ends, "--table", "orders", "--json")
    [table] = json.loads(result.stdout)["tables"]
    assert (result.exit_code, table["equal"], table["sample_keys"]) == (
        1,
        False,
        {"changed": [["2"]]},
    )
    for wrong in (
        ["--table", "nowhere"],
        ["--nonsense"],
        ["--table", "orders", "--primary-key", "x"],
    ):
        result = ferry_diff(*ends, *wrong)
        assert (result.exit_code, result.stdout) == (2, "")
    assert "--primary-key names the column 'x'" in result.stderr


def test_the_operator_fails_and_shows_keys_only_in_its_log(shop, context, monkeypatch):
    shop[1].run("DELETE FROM customers")
    ends = {"source_conn_id": "shop", "destination_conn_id": "warehouse"}
    task = TableDiffOperator(task_id="t", **ends)
    monkeypatch.setattr(TableDiffOperator, "log", Mock())
    with pytest.raises(TablesDiffer, match="1 missing") as error:
        task.execute(context)
    result = context["ti"].xcom["return_value"]
    assert [table["missing"] for table in result["tables"]] == [1, 0]
    assert "424242" in str(task.log.info.mock_calls)
    assert "'424242'" not in f"{error.value} {result} {context['task_state_store']}"
    assert len(context["task_state_store"]["ferry_report_0"]["parts"]) == 2
    assert (
        TableDiffOperator(task_id="u", fail_on_difference=False, **ends).execute(context) == result
    )


@pytest.mark.pinned
def test_lineage_has_both_ends_as_inputs(shop, context):
    task = TableDiffOperator(
        task_id="t", source_conn_id="shop", destination_conn_id="warehouse", table="orders"
    )
    task.execute(context)
    lineage = task.get_openlineage_facets_on_complete(None)
    assert (len(lineage.inputs), lineage.outputs) == (2, [])


def test_the_manual(shop, ferry_diff, context, tmp_path, monkeypatch):
    _, copy = shop
    copy.run("ALTER TABLE customers DROP password_hash")
    with DAG("page") as dag:
        exec("\n".join(blocks("docs/diff.md")), {})
    assert [task.execute(context)["equal"] for task in dag.tasks] == [True, True]

    copy.run("DELETE FROM orders WHERE id = 3; UPDATE orders SET status = 'Paid' WHERE id = 2")
    monkeypatch.chdir(tmp_path)
    [command], [printed] = blocks("docs/diff.md", "sh"), blocks("docs/diff.md", "text")
    assert ferry_diff(*shlex.split(command)[2:]).stdout == printed
