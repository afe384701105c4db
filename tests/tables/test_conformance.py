import sqlite3
from functools import partial

import pytest

from airflow_ferry.core.connectors.dbapi import DbApi
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.testing.conformance import (
    SOURCES,
    Collector,
    ConnectorSuite,
    source_of,
    stored_source,
)
from tests.support.manual import archive
from tests.support.mariadb import running_mariadb
from tests.treasure_data.tables import load_table, table_source

SERVERS = [pytest.param(name, marks=pytest.mark.servers) for name in ("postgres", "mariadb")]


def generic(system, db):
    if system == "sqlite":
        return DbApi(lambda: sqlite3.connect(db.path), "db", dialect=system, placeholder="?")
    return DbApi(lambda: db.connect(autocommit=False), "db", dialect=system)


def in_treasure_data(server, rows):
    load_table(server, [rows], LoadOptions(destination_table="source", strategy="replace"))
    return table_source(server, "source"), None


class AllSources:
    @pytest.fixture(params=[*SOURCES, *SERVERS, "generic", "archive", "treasure_data"])
    def make_source(self, request, tmp_path_factory, new_database):
        kind, folder = request.param, tmp_path_factory.mktemp("source")
        if kind in SOURCES:
            return source_of(kind, folder)
        if kind == "treasure_data":
            return partial(in_treasure_data, request.getfixturevalue("td_server"))
        if kind == "archive":
            return stored_source(lambda: archive(folder), "source")
        db = new_database("sqlite" if kind == "generic" else kind)
        return stored_source(lambda: generic("sqlite", db) if kind == "generic" else db.uri, "rows")


class EverySource(AllSources, ConnectorSuite):
    pass


class SomeSources(ConnectorSuite):
    """Typed rows, text and Python's values. The other sources reach a store as one of these."""

    @pytest.fixture(params=["duckdb", "csv", "dicts"])
    def make_source(self, request, tmp_path_factory):
        return source_of(request.param, tmp_path_factory.mktemp("source"))


class TestDatabases(EverySource):
    @pytest.fixture
    def uri(self, db):
        return db.uri


class TestFiles(EverySource):
    strategies = ("append", "replace")
    table = None

    @pytest.fixture(params=["csv", "jsonl", "parquet"])
    def uri(self, request, tmp_path):
        return f"{request.param}://{tmp_path}/rows.{request.param}"


@pytest.mark.servers
class TestMySqlThatForbidsLoadData(SomeSources):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        with running_mariadb(local_infile=0) as server:
            yield server

    @pytest.fixture
    def uri(self, server):
        return server.create_database().uri


class TestAnyDbApiDriver(SomeSources):
    """The generic connector, given three real drivers and told nothing but their dialect."""

    @pytest.fixture(params=["sqlite", *SERVERS])
    def uri(self, request, new_database):
        return request.param, new_database(request.param)

    def end(self, uri):
        return generic(*uri)


class TestTheManualsStore(SomeSources):
    @pytest.fixture
    def uri(self, tmp_path):
        return tmp_path

    def end(self, uri):
        return archive(uri)


class TestTreasureData(AllSources):
    """It has few types and plain names only, which its own tests cover, and it waits for jobs."""

    strategies = ("append", "replace")  # Its delete+insert goes by `time` alone.
    keys_for = ConnectorSuite.keys_for
    test_each_strategy_from_a_source = ConnectorSuite.test_each_strategy_from_a_source

    @pytest.fixture
    def uri(self, td_server):
        return td_server

    def load(self, server, source, **options):
        load_table(server, source, LoadOptions(destination_table="conformance", **options))

    def read(self, server, **options):
        collector = Collector()
        copy_table(table_source(server, "conformance"), collector, LoadOptions(**options))
        return sorted(collector.rows, key=lambda row: (row["id"], row["age"]))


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
