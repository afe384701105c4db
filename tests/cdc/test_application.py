"""The source accepts the application's statements with a capture as it did without one."""

import pytest

from airflow_ferry.core.errors import ConfigError
from tests.cdc.test_refusals import refusal

WRITES = "UPDATE t SET v = v || '!'; DELETE FROM t WHERE id = 2"
STORED = "ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) STORED"
VIRTUAL = "ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) VIRTUAL"
FULL = "ALTER TABLE t REPLICA IDENTITY FULL"
only_18 = pytest.mark.parametrize("source", ["postgres18"], indirect=True)


@pytest.fixture
def pipe(make_pipe):
    return make_pipe("sqlite")


@pytest.mark.parametrize("source", ["postgres13", "postgres", "postgres18"], indirect=True)
@pytest.mark.parametrize("is_later", [False, True])
def test_a_generated_column_under_a_full_identity(pipe, t, is_later):
    if is_later:
        pipe.run(include_columns=["id", "v"])
    pipe.source.run(f"{FULL}; {STORED}")
    if not is_later:
        pipe.run(include_columns=["id", "v"])
    pipe.source.run(WRITES)
    assert pipe.run(include_columns=["id", "v"]).changes == 3
    assert pipe.rows() == [(1, "a!")]


@only_18
def test_a_stored_generated_column_is_captured_where_the_log_has_it(pipe, t):
    pipe.source.run(f"{STORED}; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (twice)")
    pipe.run()
    pipe.source.run(f"{WRITES}; UPDATE t SET id = 5")
    assert pipe.run().snapshots == []
    assert pipe.rows() == [(5, "a!", 10)]


@only_18
def test_a_generated_column_with_a_new_expression(pipe, t):
    pipe.source.run(STORED)
    pipe.run()
    pipe.source.run("ALTER TABLE t ALTER twice SET EXPRESSION AS (id * 3)")
    pipe.run()
    pipe.check()


@only_18
def test_a_publication_of_ferrys_that_lacks_generated_columns_is_mended(pipe, t):
    name = pipe.run().publication
    pipe.source.run(f"ALTER PUBLICATION {name} SET (publish_generated_columns = none)")
    pipe.run()
    pipe.source.run(f"{FULL}; {STORED}; {WRITES}")
    pipe.run()
    pipe.check()


@only_18
def test_an_administrators_publication_that_lacks_generated_columns(pipe, t):
    pipe.source.run(f"{STORED}; CREATE PUBLICATION theirs FOR TABLE t")
    pipe.source.run(refusal(pipe, "publish_generated_columns", publication="theirs"))
    pipe.run(publication="theirs")
    pipe.check()


@only_18
def test_a_virtual_column_under_a_full_identity_is_refused(pipe):
    pipe.source.run(f"""
        CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); {VIRTUAL};
        CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 'a'), (2, 'b');
        {FULL}; ALTER TABLE part REPLICA IDENTITY FULL""")
    remedy = refusal(pipe, "virtual", exclude_columns="twice")
    pipe.source.run(f"{WRITES}; {remedy}")
    pipe.run(exclude_columns="twice")
    pipe.source.run(WRITES)
    pipe.run(exclude_columns="twice")
    assert pipe.rows() == [(1, "a!!")]


@pytest.mark.parametrize(
    ("source", "migration", "repair"),
    [
        (
            "postgres13",
            "ALTER TABLE t DROP CONSTRAINT t_pkey",
            "ALTER TABLE t ADD PRIMARY KEY (id)",
        ),
        ("postgres", "ALTER TABLE t REPLICA IDENTITY NOTHING", FULL),
        ("postgres18", f"{FULL}; {VIRTUAL}", "ALTER TABLE t DROP twice"),
    ],
    indirect=["source"],
)
def test_a_table_that_a_migration_made_unfit_is_let_go(pipe, t, migration, repair):
    pipe.source.run("CREATE TABLE u (id int PRIMARY KEY)")
    pipe.run(["t", "u"])
    pipe.source.run(migration)
    with pytest.raises(ConfigError, match=r"public\.t has"):
        pipe.run(["t", "u"])
    pipe.source.run(f"{WRITES}; INSERT INTO u VALUES (1); {repair}")
    stats = pipe.run(["t", "u"])
    assert (stats.snapshots, stats.inserts, pipe.rows()) == (["public.t"], 1, [(1, "a!")])


def test_a_table_is_let_go_even_if_it_was_renamed(pipe, t):
    pipe.run()
    pipe.source.run("ALTER TABLE t DROP CONSTRAINT t_pkey; ALTER TABLE t RENAME TO old")
    with pytest.raises(ConfigError, match="no table 't'"):
        pipe.run()
    assert pipe.source.run("DELETE FROM old RETURNING id") == [(1,), (2,)]


def test_no_remedy_publishes_the_updates_of_a_table_without_a_key(pipe, t):
    pipe.source.run("""
        CREATE TABLE events AS SELECT 1 AS n;
        CREATE PUBLICATION theirs FOR ALL TABLES WITH (publish = 'insert')""")
    pipe.source.run(refusal(pipe, "kinds of change", publication="theirs"))
    assert pipe.source.run("DELETE FROM events RETURNING n") == [(1,)]
    assert pipe.run(publication="theirs_all").rows_copied == 2
