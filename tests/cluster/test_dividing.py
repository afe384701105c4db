"""The ranges hold every row once, in about equal shares."""

from uuid import UUID

import pytest

from airflow_ferry.core.errors import ConfigError
from tests.cluster.support import is_postgres, read_by_itself, rows

N = range(40)
# PostgreSQL's type, MariaDB's, and the keys.
KEYS = {
    "skewed": ("bigint", "bigint", [-(2**63), *N, *(2**63 - 1 - n for n in N)]),
    "decimal": ("numeric(30,5)", "decimal(30,5)", [f"{10**22}.{n:05}" for n in N]),
    "text": ("text", "varchar(20)", [f"{c}'\\%{n} " for n in N for c in "aAé"]),
    "time": ("timestamptz", "timestamp(6) NULL", [f"2024-03-04 05:06:07.{n:06}" for n in N]),
    "date": ("date", "date", [f"{1990 + n}-03-04" for n in N]),
    "uuid": ("uuid", "uuid", [str(UUID(int=n * 3**77, version=4)) for n in N]),
    "bytes": ("bytea", "varbinary(4)", [bytes([255 - n, 0, 39]) for n in N]),
}


@pytest.mark.parametrize("kind", KEYS)
def test_each_kind_of_key_with_nulls_and_repeats(server, warehouse, new_run, caplog, kind):
    shop, (postgres_type, mariadb_type, keys) = server.create_database(), KEYS[kind]
    shop.run(f"CREATE TABLE t (k {postgres_type if is_postgres(shop) else mariadb_type}, n int)")
    values = [*keys, *keys, None, None]
    marks = ", ".join(f"(%s, {n})" for n in range(len(values)))
    shop.run(f"INSERT INTO t VALUES {marks}", values)

    run = new_run(shop, warehouse, split_key="k").plan()
    sizes = run.copy_all()
    run.publish()

    assert len(sizes) == 4
    assert max(sizes) < len(values) / 3
    assert rows(warehouse) == rows(shop)
    assert not read_by_itself(caplog)


@pytest.mark.parametrize(
    ("change", "count"),
    [("DELETE FROM t", 1), ("UPDATE t SET at = NULL", 1), ("UPDATE t SET at = 1 WHERE id < 70", 2)],
)
def test_few_keys_give_few_ranges(shop, warehouse, new_run, change, count):
    shop.run(change)
    run = new_run(shop, warehouse, split_key="at").stage()
    run.publish()
    assert len(run.ranges) == count
    assert rows(warehouse) == rows(shop)


def test_a_large_table_is_divided_by_a_sample(postgres_server, new_run):
    shop, warehouse = postgres_server.create_database(), postgres_server.create_database()
    shop.run("CREATE TABLE t AS SELECT n::bigint * n * n AS k FROM generate_series(1, 40000) n")
    sizes = new_run(shop, warehouse, split_key="k").plan().copy_all()
    assert sum(sizes) == 40_000
    assert all(6_000 < size < 14_000 for size in sizes)  # Nine standard deviations.


def test_keys_outside_the_planned_ones_are_copied(shop, warehouse, new_run):
    run = new_run(shop, warehouse).plan()
    shop.run("INSERT INTO t (id) VALUES (-5), (500)")
    assert run.copy_all() == [26, 25, 25, 26]


def test_a_query_between_systems(mariadb, postgres, new_run, caplog):
    mariadb.run(
        "CREATE TABLE s AS SELECT seq AS id, seq / 8 AS part, 'x' AS secret FROM seq_1_to_9"
    )
    options = {"exclude_columns": "secret", "rename_columns": {"id": "n"}, "primary_key": "id"}
    run = new_run(mariadb, postgres, sql="SELECT * FROM s WHERE id > 1 -- most", **options).stage()
    assert run.publish() == 8
    expected = [(n, n / 8) for n in range(2, 10)]
    assert postgres.run("SELECT n, part FROM t ORDER BY n") == expected
    assert not read_by_itself(caplog)


@pytest.mark.parametrize(
    ("split_key", "message"),
    [(None, "no primary key.*split_key"), ("f", "cannot be divided by 'f'"), ("ff", "mean 'f'")],
)
def test_an_unusable_key_is_refused(postgres_server, postgres, new_run, split_key, message):
    shop = postgres_server.create_database()
    shop.run("CREATE TABLE t (f json)")
    with pytest.raises(ConfigError, match=message):
        new_run(shop, postgres, split_key=split_key).plan()
