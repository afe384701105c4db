"""Loads that meet another load, and commits that take long."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pyarrow as pa
import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import TableSource
from tests.support.manual import archive
from tests.support.programs import wait_until


def test_a_pending_commit_is_seen_through(tmp_path, load):
    store = archive(tmp_path).store(None)
    publish = store.publish
    store.publish = lambda changes: SimpleNamespace(resume=partial(publish, changes))
    load([[{"id": 1}]], store, destination_table="t")
    assert [table.rows.to_pylist() for table in store.read().values()] == [[{"id": 1}]]


def test_a_source_that_cannot_be_read_again_fails_the_load(postgres, load):
    class Once(TableSource):
        name, batches = "once", iter([pa.record_batch({"id": [1]})])

        def describe(self):
            return Schema((Column("id", pa.int64()),), ("id",))

        def read(self, columns):
            for batch in self.batches:
                postgres.run("CREATE TABLE t AS SELECT 9::bigint AS id")
                yield batch

    with pytest.raises(FerryError, match="gave no rows when it was read again"):
        load(Once(), postgres, strategy="merge")
    assert postgres.run("TABLE t") == [(9,)]


def test_an_append_that_waits_for_its_twin_does_not_run_its_preoperator(postgres, load):
    postgres.run("CREATE TABLE audit (run int PRIMARY KEY)")
    script = "INSERT INTO audit VALUES (1); SELECT pg_advisory_xact_lock(1)"
    options = {"strategy": "append", "load_id": "a", "preoperator": script}
    others = "SELECT 1 FROM pg_stat_activity WHERE query LIKE '%try\\_advisory%'"
    with ThreadPoolExecutor() as pool, postgres.connect() as brake:
        brake.execute("SELECT pg_advisory_lock(1)")
        loads = [pool.submit(load, [[{"id": 1}]], postgres, **options)]
        wait_until(postgres.has_waiter)
        loads.append(pool.submit(load, [[{"id": 1}]], postgres, **options))
        wait_until(lambda: postgres.run(f"{others} AND pid <> pg_backend_pid()"))
        brake.execute("SELECT pg_advisory_unlock(1)")
        assert [each.result().rows_written for each in loads] == [1, 1]
    assert postgres.run("TABLE t") == [(1,)]


def test_a_full_refresh_notes_which_rows_are_its_sources(new_database, db, load):
    source = new_database("sqlite")
    source.run("""CREATE TABLE a (n int); INSERT INTO a VALUES (1), (2);
        CREATE TABLE b (n int); INSERT INTO b VALUES (10)""")
    options = {"destination_table": "t", "strategy": "delete+insert", "incremental_key": "n"}
    load(source, db, table="a", full_refresh=True, **options)
    load(source, db, table="b", **options)
    source.run("INSERT INTO a VALUES (3)")
    load(source, db, table="a", **options)
    assert db.run("SELECT n FROM t ORDER BY 1") == [(1,), (2,), (3,), (10,)]


@pytest.mark.parametrize("wrong", [{"column_types": {"a": "intt"}}, {"lookback": -1}])
def test_a_wrong_type_or_lookback_is_refused_before_any_load(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        LoadOptions(incremental_key="a", **wrong)
