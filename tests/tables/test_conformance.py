import sqlite3

import pytest

from airflow_ferry.core.connectors.dbapi import DbApi
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.testing.conformance import Collector, ConnectorSuite
from tests.support.mariadb import running_mariadb


class TestDatabases(ConnectorSuite):
    @pytest.fixture
    def uri(self, db):
        return db.uri


class TestFiles(ConnectorSuite):
    strategies = ("append", "replace")
    table = None

    @pytest.fixture(params=["csv", "jsonl", "parquet"])
    def uri(self, request, tmp_path):
        return f"{request.param}://{tmp_path}/rows.{request.param}"


@pytest.mark.servers
class TestMySqlThatForbidsLoadData(ConnectorSuite):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        with running_mariadb(local_infile=0) as server:
            yield server

    @pytest.fixture
    def uri(self, server):
        return server.create_database().uri


class TestAnyDbApiDriver(ConnectorSuite):
    """The generic connector, given three real drivers and told nothing but their dialect."""

    @pytest.fixture(
        params=[
            "sqlite",
            *(pytest.param(s, marks=pytest.mark.servers) for s in ("postgres", "mariadb")),
        ]
    )
    def uri(self, request, new_database):
        return request.param, new_database(request.param)

    def end(self, uri):
        system, db = uri
        if system == "sqlite":
            return DbApi(lambda: sqlite3.connect(db.path), "db", dialect=system, placeholder="?")
        return DbApi(lambda: db.connect(autocommit=False), "db", dialect=system)


def test_the_generic_connector_notices_a_changed_value(postgres):
    postgres.run("CREATE TABLE t (v numeric(3,1))")
    db = DbApi(lambda: postgres.connect(autocommit=False), "db", dialect="postgres")
    with pytest.raises(Misfit, match="column 'v': the database stores other values"):
        copy_table([[{"v": 1.25}]], db, LoadOptions(destination_table="t", strategy="append"))
    assert postgres.run("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("t",)]
    assert postgres.run("TABLE t") == []


def test_the_generic_connector_reads_a_procedure(mariadb):
    mariadb.run("CREATE PROCEDURE p() SELECT 1 AS id")
    collector = Collector()
    copy_table(
        DbApi(mariadb.connect, "db", dialect="mysql"), collector, LoadOptions(sql="CALL p()")
    )
    assert collector.rows == [{"id": 1}]
