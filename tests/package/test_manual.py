"""The manual's examples, run as they are written. Other pages' are run beside their own tests."""

import subprocess
import sys
import textwrap

import pytest
from airflow.sdk import DAG

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.testing.conformance import Collector
from tests.support.embedded import DuckDbFile, SqliteFile
from tests.support.manual import blocks

SHOP = """
    CREATE TABLE orders (id INTEGER PRIMARY KEY, updated_at TIMESTAMP);
    INSERT INTO orders VALUES (1, '2026-01-01 09:30:00'), (2, '2026-01-01 10:30:00');
    CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT, password_hash TEXT);
    INSERT INTO customers VALUES (7, 'a@example.test', 'x')"""
CONNECTOR_OF_0_1_0 = """
import pyarrow as pa

from airflow_ferry.core.connectors import Connector
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import TableSource


class Numbers(TableSource):
    name = "numbers"

    def __init__(self, count):
        self.count = count

    def describe(self):
        return Schema((Column("n", pa.int64(), nullable=False),), primary_key=("n",))

    def read(self, columns):
        for start in range(0, self.count, 10_000):
            yield pa.record_batch({"n": range(start, min(start + 10_000, self.count))})


class NumbersConnector(Connector):
    def __init__(self, uri):
        self.count = int(uri.removeprefix("numbers://"))

    def source(self, table, sql):
        return Numbers(self.count)

    def destination(self, table, source):
        raise ConfigError("numbers:// can only be read.")
"""


@pytest.fixture
def run_page(make_airflow):
    """Runs a page's tasks on Airflow, from a small shop, and returns the warehouse."""
    airflow = make_airflow()
    shop, warehouse = SqliteFile(airflow.home / "shop.db"), SqliteFile(airflow.home / "wh.db")

    def run(page, *dag_ids, system="duckdb", wrap=True):
        db = warehouse if system == "sqlite" else DuckDbFile(airflow.home / "wh.duckdb")
        shop.run(SHOP)
        airflow.add_connection("shop", {"conn_type": "sqlite", "host": str(shop.path)})
        airflow.add_connection("warehouse", {"conn_type": system, "host": str(db.path)})
        code = "\n".join(blocks(page))
        if wrap:
            code = (
                f"from airflow.sdk import DAG\nwith DAG('page'):\n{textwrap.indent(code, '    ')}"
            )
        (airflow.dags / "page.py").write_text(code)
        for dag_id in dag_ids or ["page"]:
            airflow.test_dag(dag_id, "2026-01-01T10:00:00+00:00")
        return db

    run.warehouse = warehouse
    return run


def test_getting_started(make_airflow):
    airflow = make_airflow()
    (airflow.dags / "orders.py").write_text(*blocks("docs/index.md"))
    install, *steps = blocks("docs/index.md", "sh")
    assert install.startswith("pip install")
    subprocess.run(["sh", "-ec", "".join(steps)], cwd=airflow.home, env=airflow.env, check=True)
    _, *rows = (airflow.home / "result.csv").read_text().split()
    assert sorted(rows) == ["1,01234,9.90", "2,98765,12.50", "3,00501,7.25"]


def test_the_readme(run_page):
    assert len(run_page("README.md", "orders", wrap=False).run("FROM orders")) == 2


def test_moving_tables(run_page):
    warehouse = run_page("docs/mover.md")
    assert warehouse.run("FROM customers") == [("7", "a@example.test", "example.test")]
    counts = [len(warehouse.run(f"FROM {table}")) for table in ("orders", "events", "raw.orders")]
    assert counts == [2, 3, 2]


@pytest.mark.parametrize(("dag_id", "ids"), [("page", [(1,), (2,)]), ("hourly_orders", [(1,)])])
def test_incremental_loads(run_page, dag_id, ids):
    assert run_page("docs/incremental.md", dag_id).run("SELECT id FROM orders") == ids


def test_mirrors(run_page):
    warehouse = run_page("docs/mirrors.md")
    current = warehouse.run("SELECT id FROM customer_history WHERE _scd_is_current")
    assert current == warehouse.run("SELECT id FROM customers") == [(7,)]


def test_from_generic_transfer(run_page):
    run_page.warehouse.run("CREATE TABLE orders (id INTEGER, updated_at TIMESTAMP)")
    warehouse = run_page("docs/generic-transfer.md", system="sqlite")
    assert warehouse.run("SELECT id FROM orders") == [(1,), (2,)]


def test_writing_a_connector(tmp_path):
    connector, _, suite = blocks("docs/connectors.md")
    names, collector = {}, Collector()
    exec(connector, names)
    copy_table(names["NumbersConnector"]("numbers://3"), collector)
    assert collector.rows == [{"n": 0}, {"n": 1}, {"n": 2}]
    (tmp_path / "test_mine.py").write_text(suite)
    subprocess.run([sys.executable, "-m", "pytest", "-q", tmp_path], cwd=tmp_path, check=True)


def test_a_source_connector_that_was_written_for_0_1_0():
    names, collector = {}, Collector()
    exec(CONNECTOR_OF_0_1_0, names)
    copy_table(names["NumbersConnector"]("numbers://3"), collector)
    assert collector.rows == [{"n": 0}, {"n": 1}, {"n": 2}]
    with pytest.raises(ConfigError, match="can only be read"):
        copy_table([collector.rows], names["NumbersConnector"]("numbers://3"))


@pytest.mark.parametrize("page", ["connections", "files", "ingestr", "large-tables"])
def test_examples_that_need_servers_at_least_build(page):
    with DAG("page"):
        exec("\n".join(blocks(f"docs/{page}.md")), {})
