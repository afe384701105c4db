"""Which tables a sync takes, where it puts them, and what it says of the others."""

import json
import re
from hashlib import md5

import pytest

from airflow_ferry.core.errors import ConfigError
from tests.sync.support import rows, sync

ZOO = """
    CREATE SCHEMA sales;
    CREATE TABLE plain (id int); CREATE TABLE work_tmp (id int); CREATE TABLE "a.b*" (id int);
    CREATE TABLE sales.plain (id int); CREATE TABLE sales.old_tmp (id int);
    CREATE TABLE animal (id int); CREATE TABLE dog () INHERITS (animal);
    CREATE TABLE log (id int) PARTITION BY RANGE (id);
    CREATE TABLE log_1 PARTITION OF log FOR VALUES FROM (0) TO (10);
    INSERT INTO plain VALUES (1); INSERT INTO sales.plain VALUES (2); INSERT INTO log VALUES (3);
    INSERT INTO animal VALUES (4); INSERT INTO dog VALUES (5);
    CREATE VIEW v_plain AS TABLE plain; CREATE MATERIALIZED VIEW v_dogs AS TABLE dog"""


def test_all_tables_come_with_their_own_rows_and_views_are_named(postgres, new_database, caplog):
    postgres.run(ZOO)
    copy = new_database("duckdb")
    with caplog.at_level("INFO"):
        stats = sync(postgres, copy, exclude_tables="*_tmp")
    found = copy.run("SELECT schema_name || '.' || table_name FROM duckdb_tables()")
    assert {name for (name,) in found if "_ferry" not in name} == {
        *("main.plain", "main.a.b*", "sales.plain", "main.animal", "main.dog", "main.log")
    }
    ids = [rows(copy, table) for table in ("plain", "sales.plain", "log", "animal", "dog")]
    assert ids == [[(1,)], [(2,)], [(3,)], [(4,)], [(5,)]]
    left_out = {"public.work_tmp", "sales.old_tmp", "public.v_plain", "public.v_dogs"}
    assert stats.left_out.keys() == left_out
    assert all(name in caplog.text for name in left_out)


def test_patterns(postgres, new_database):
    postgres.run(ZOO)
    cases = {
        ("plain",): {"public.plain"},
        ("*.plain",): {"public.plain", "sales.plain"},
        ("sales.*", "v_*"): {"sales.plain", "sales.old_tmp", "public.v_plain", "public.v_dogs"},
        ("lo?*",): {"public.log"},
        ("log_1", '"a.b*"'): {"public.log_1", 'public."a.b*"'},
    }
    for tables, expected in cases.items():
        copy = new_database("sqlite")
        assert sync(postgres, copy, tables=tables).tables.keys() == expected
        if "sales.*" in tables:
            assert (rows(copy, "sales_plain"), rows(copy, "v_dogs")) == ([(2,)], [(5,)])
    with pytest.raises(ConfigError, match=r"public\.plain and sales\.plain would both be copied"):
        sync(postgres, new_database("duckdb"), destination_schema="raw")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tables": ["orders", "order"]}, "tables has 'order', which matches no table. Did you"),
        ({"exclude_tables": "customer"}, "exclude_tables has 'customer', which matches no"),
        ({"overrides": {"cust": {"masks": {"email": "redact"}}}}, "overrides has 'cust', which"),
        ({"overrides": {"orders": {"mask": {}}}}, "no option. Did you mean 'masks'"),
        ({"overrides": {"orders": {"dry_run": True}}}, "Give dry_run to the sync itself"),
        ({"overrides": {"orders": {"sql": "SELECT 1"}}}, "a sync copies tables and views"),
        ({"overrides": {"orders": {"exclude_columns": "x"}}}, "In table 'main.orders': exclude_c"),
        ({"tables": "a.b.c"}, "is no table pattern"),
        ({"tables": []}, "tables is empty"),
        ({"exclude_tables": "*"}, "There is no table to sync"),
    ],
)
def test_a_mistake_is_refused_and_nothing_is_copied(shop, new_database, options, message):
    copy = new_database("sqlite")
    with pytest.raises(ConfigError, match=re.escape(message)):
        sync(shop, copy, **options)
    assert copy.run("SELECT name FROM sqlite_master WHERE name NOT LIKE '%_ferry%'") == []


def test_new_tables_come_and_those_that_have_gone_are_reported(shop, db, caplog):
    options = {"strategy": "replace", "overrides": {"events": {"exclude_columns": "what"}}}
    assert sync(shop, db, **options).gone == []
    shop.run("CREATE TABLE refunds AS SELECT 1 AS id")
    assert sync(shop, db, **options).gone == []
    shop.run("DROP TABLE events")
    for _ in range(2):
        assert sync(shop, db, **options).gone == ["main.events"]
    assert "main.events has gone from the source" in caplog.text
    assert (rows(db, "events"), rows(db, "refunds")) == ([(1,)], [(1,)])
    assert sync(shop, db, strategy="replace", tables="orders").gone == []
    db.run("DROP TABLE events")
    assert sync(shop, db, strategy="replace").gone == []


def test_a_renamed_table_does_not_lose_its_mask(shop, new_database):
    copy = new_database("sqlite")
    options = {"strategy": "replace", "overrides": {"customers": {"masks": {"email": "redact"}}}}
    sync(shop, copy, **options)
    shop.run("ALTER TABLE customers RENAME TO clients")
    with pytest.raises(ConfigError, match=r"masks for 'customers'.*main\.clients is new"):
        sync(shop, copy, **options)
    assert b"example.test" not in copy.path.read_bytes()


def test_what_is_hidden_of_a_table_is_hidden_of_its_heirs(postgres, new_database):
    copy = new_database("sqlite")
    postgres.run("""
        CREATE TABLE people (email text, pin int); CREATE TABLE staff (desk int) INHERITS (people);
        CREATE TABLE bosses () INHERITS (staff); INSERT INTO bosses VALUES ('a@b.test', 1234, 1)""")
    hidden = {"masks": {"email": "md5"}, "exclude_columns": "pin", "destination_table": "folk"}
    sync(postgres, copy, overrides={"people": hidden})
    assert (rows(copy, "bosses"), rows(copy, "folk")) == ([(md5(b"a@b.test").hexdigest(), 1)], [])


def test_the_command_replaces_only_what_it_made_in_that_way(shop, new_database, ferry_sync):
    copy = new_database("sqlite")
    shop.run("CREATE VIEW big AS SELECT * FROM orders")
    for _ in range(2):
        output = ferry_sync(shop, copy, "--exclude-table events").stdout
    assert "main.orders -> orders: 2 rows\n" in output
    assert "Left out, as views that no pattern names: main.big." in output
    assert len(rows(copy, "orders")) == 2

    overrides = """--overrides '{"events": {"strategy": "append"}}'"""
    stats = json.loads(ferry_sync(shop, copy, f"{overrides} --json").stdout)
    assert (stats["rows_written"], stats["is_atomic"]) == (5, True)
    assert "'events' already exists" in ferry_sync(shop, copy).stderr
    assert "It is not JSON" in ferry_sync(shop, copy, "--overrides {").stderr


def test_an_error_names_the_table_and_where_its_options_go(shop, new_database, ferry_sync):
    shop.run("INSERT INTO orders VALUES (12, 1, 'many')")
    error = ferry_sync(shop, new_database("duckdb")).stderr
    assert "In table 'main.orders', column 'total'" in error
    assert "A sync takes a table's own options in --overrides." in error
