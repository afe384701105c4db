"""What the next run does after a migration at the source, and what it leaves to the user."""

import logging
import re
from datetime import date
from decimal import Decimal

import pytest

from airflow_ferry.core.errors import FerryError
from tests.support.manual import blocks

ROWS = "SELECT * FROM t ORDER BY 1, 2"
SERVERS = [pytest.param(name, marks=pytest.mark.servers) for name in ("mariadb", "mysql")]
WITH_MYSQL = pytest.mark.parametrize(
    "system", ["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.servers), *SERVERS]
)


@pytest.fixture
def source(new_database):
    return new_database("sqlite")


def make(db, columns, *rows):
    """SQLite has no ALTER for most migrations, so its users make the table again."""
    db.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})")
    db.run(f"INSERT INTO t VALUES {', '.join(rows)}")


def follow_advice(db, failure):
    """Run the statements that an error ends with."""
    db.run(
        re.search(r": ((ALTER|CREATE|DROP|DELETE|PRAGMA) .*;)$", str(failure.value), re.S)[
            1
        ].replace("PRAGMA", "-- \nPRAGMA", 1)
    )


@WITH_MYSQL
def test_each_change_is_logged_and_returned(source, db, load, caplog):
    caplog.set_level(logging.INFO)
    make(source, "id int PRIMARY KEY, n int, a text NOT NULL, b text NOT NULL", "(1, 1, 'a', 'b')")
    assert load(source, db, strategy="merge").schema_changes == []
    make(
        source,
        "id int, n text, a text, c int, PRIMARY KEY (id, c)",
        "(1, 'x', NULL, 1)",
        "(1, 'y', 'a', 2)",
    )
    changes = load(source, db, strategy="merge").schema_changes
    assert db.run(ROWS) == [(1, "x", None, None, 1), (1, "y", "a", None, 2)]
    expected = [
        "gains the column 'c'",
        "'b' .* no longer",
        "'n' .* widened",
        "'a' .* NOT NULL",
        "'b' .* NOT NULL",
        r"from \(id\) to \(id, c\)",
    ]
    for change, words in zip(changes, expected, strict=True):
        assert re.search(words, change)
        assert caplog.messages.count(change) == 1
    assert load(source, db, strategy="merge").schema_changes == []
    with pytest.raises(Exception, match=r"(?i)unique|duplicate"):
        db.run("INSERT INTO t (id, c) VALUES (1, 2)")


MIGRATIONS = {
    "null": ("id int PRIMARY KEY, v int", "(2, NULL)"),
    "dropped": ("id int PRIMARY KEY", "(2)"),
    "type": ("id int PRIMARY KEY, v text", "(2, 'x')"),
    "key": ("id int, v int NOT NULL, PRIMARY KEY (id, v)", "(2, 1)", "(2, 2)"),
}


@pytest.mark.parametrize("migration", MIGRATIONS)
@pytest.mark.parametrize("strategy", ["replace", "merge"])
def test_freeze_still_fails(source, new_database, load, migration, strategy):
    db = new_database("sqlite")
    make(source, "id int PRIMARY KEY, v int NOT NULL", "(1, 1)")
    load(source, db, strategy=strategy)
    before = db.run("SELECT * FROM sqlite_master")
    make(source, *MIGRATIONS[migration])
    with pytest.raises(FerryError):
        load(source, db, strategy=strategy, schema_contract="freeze")
    assert (db.run(ROWS), db.run("SELECT * FROM sqlite_master")) == ([(1, 1)], before)


@pytest.mark.parametrize(
    ("migration", "strategy"),
    [*((name, "append") for name in MIGRATIONS), ("dropped", "merge"), ("key", "merge")],
)
def test_for_another_table_the_error_has_a_statement_that_works(
    source, db, load, migration, strategy
):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL)")
    make(source, "id int PRIMARY KEY, v int NOT NULL", "(1, 1)")
    load(source, db, strategy=strategy)
    db.run("CREATE VIEW w AS SELECT v FROM t")
    make(source, *MIGRATIONS[migration])
    with pytest.raises(FerryError) as failure:
        load(source, db, strategy=strategy)
    assert db.run(ROWS) == [(1, 1)]
    follow_advice(db, failure)
    load(source, db, strategy=strategy)
    assert len(db.run("SELECT * FROM w")) == len(MIGRATIONS[migration])


def test_what_a_user_has_added_stays(source, db, system, load):
    make(source, "id int, v int, w int", "(1, 1, 1)")
    load(source, db, primary_key="id")
    db.run("ALTER TABLE t ADD note int DEFAULT 7; CREATE UNIQUE INDEX once ON t (w)")
    make(source, "id int, v date, w int", "(2, '2024-01-02', 2)")
    assert len(load(source, db, strategy="replace").schema_changes) == 1
    assert [tuple(map(str, row)) for row in db.run(ROWS)] == [("2", "2024-01-02", "2", "7")]
    for row in ("2, 3", "3, 2"):
        with pytest.raises(Exception, match=r"(?i)unique|duplicate"):
            db.run(f"INSERT INTO t (id, w) VALUES ({row})")


def test_a_source_that_has_dropped_its_key(source, db, load):
    make(source, "id int PRIMARY KEY, v int", "(1, 1)")
    load(source, db)
    make(source, "id int, v int", "(1, 1)", "(1, 2)")
    load(source, db, strategy="replace")
    assert db.run(ROWS) == [(1, 1), (1, 2)]


def test_one_bad_value_in_a_file_changes_no_column(source, new_database, tmp_path, load):
    db = new_database("duckdb")
    make(source, "id int, v int NOT NULL", "(1, 1)")
    load(source, db)
    for value in ("n/a", ""):
        (tmp_path / "t.csv").write_text(f"id,v\n2,{value}\n")
        with pytest.raises(FerryError, match="column 'v'"):
            load(f"csv://{tmp_path}/t.csv", db, strategy="append")


@WITH_MYSQL
@pytest.mark.parametrize(
    ("old", "new", "is_converted"),
    [
        ("5", "6", True),
        ("007", "6", False),
        ("2024-01-02", date(2024, 1, 3), True),
        ("1.25", Decimal("2.50"), True),
    ],
)
def test_text_takes_another_type_only_if_the_rows_that_stay_allow_it(
    source, db, system, load, old, new, is_converted
):
    make(source, "id int PRIMARY KEY, v text", f"(1, '{old}')")
    load(source, db, strategy="merge")
    type_ = {str: "int", date: "date", Decimal: "decimal_text(9,2)"}[type(new)]
    make(source, f"id int PRIMARY KEY, v {type_}", f"(2, '{new}')")
    assert len(load(source, db, strategy="merge").schema_changes) == is_converted
    assert [str(v) for _, v in db.run(ROWS)] == [old, str(new)]


def test_no_column_is_narrowed(postgres, db, load):
    postgres.run(
        "CREATE TABLE t (a bigint, b varchar(20), c numeric(9,4), d timestamp, e float, f bigint[])"
    )
    load(postgres, db)
    postgres.run("""
        ALTER TABLE t ALTER a TYPE int, ALTER b TYPE varchar(2), ALTER c TYPE smallint,
            ALTER d TYPE date, ALTER e TYPE real;
        ALTER TABLE t ALTER f TYPE int[]; INSERT INTO t VALUES (1, 'b', 2, '2024-01-01', 0.5)""")
    assert load(postgres, db, strategy="replace").schema_changes == []


def test_rows_that_a_new_key_cannot_tell_apart_are_not_deleted(source, db, load):
    make(source, "a int, b int, PRIMARY KEY (a, b)", "(1, 1)", "(1, 2)", "(2, 1)")
    load(source, db, strategy="merge")
    make(source, "a int PRIMARY KEY, b int", "(1, 2)")
    with pytest.raises(FerryError, match="cannot be told apart") as failure:
        load(source, db, strategy="merge")
    assert db.run(ROWS) == [(1, 1), (1, 2), (2, 1)]
    follow_advice(db, failure)
    load(source, db, strategy="merge")
    assert db.run(ROWS) == [(1, 2), (2, 1)]


@pytest.mark.parametrize(
    ("columns", "row"),
    [
        ("id date PRIMARY KEY, v int", "('2024-01-01', 1)"),
        ("v int, uid text PRIMARY KEY", "(1, 'x')"),
    ],
)
def test_a_key_that_no_old_row_has_is_refused(source, new_database, load, columns, row):
    db = new_database("sqlite")
    make(source, "id int PRIMARY KEY, v int", "(1, 1)")
    load(source, db, strategy="merge")
    make(source, columns, row)
    with pytest.raises(FerryError, match="full_refresh"):
        load(source, db, strategy="merge")
    load(source, db, strategy="merge", full_refresh=True)
    assert db.run("SELECT v FROM t") == [(1,)]


def test_a_renamed_incremental_key_of_rows_without_a_key(source, db, load):
    make(source, "n int, v int", "(1, 1)", "(2, 2)")
    load(source, db, strategy="delete+insert", incremental_key="n")
    source.run("ALTER TABLE t RENAME n TO m")
    load(source, db, strategy="delete+insert", incremental_key="m")
    assert db.run("SELECT m, v FROM t ORDER BY 1") == [(1, 1), (2, 2)]


def test_only_a_migration_that_can_change_values_costs_a_whole_read(postgres, new_database, load):
    db = new_database("sqlite")
    postgres.run("""
        CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, v int, m mood[]);
        INSERT INTO t SELECT n, n, '{sad}' FROM generate_series(1, 3) n""")
    for migration, rows in [
        ("SELECT", 3),
        ("ALTER TABLE t ALTER v SET DEFAULT 1; ALTER TYPE mood ADD VALUE 'glad'", 1),
        ("VACUUM FULL t", 1),
        ("ALTER TABLE t ALTER v TYPE int USING v * 100", 3),
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", 3),
        ("ALTER TABLE t DROP m; ALTER TABLE t ADD m mood[]", 3),
        ("SELECT", 1),
    ]:
        postgres.run(migration)
        assert load(postgres, db, strategy="merge", incremental_key="id").rows_read == rows
        found = db.run("SELECT v, m LIKE '%blue%' FROM t ORDER BY id")
        assert found == postgres.run("SELECT v, m::text LIKE '%blue%' FROM t ORDER BY id")


VIEWS = """
    SELECT relname, relowner, relacl::text, reloptions, obj_description(oid), relispopulated,
        ARRAY(SELECT concat(attacl, col_description(c.oid, attnum), atthasdef) FROM pg_attribute
            WHERE attrelid = c.oid ORDER BY attnum),
        ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = c.oid),
        ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = c.oid)
    FROM pg_class c WHERE relname LIKE 'over%' AND relkind <> 'i' ORDER BY 1"""


@pytest.mark.parametrize("system", ["postgres", "postgres13", "postgres18"])
def test_views_are_made_again_as_they_were(postgres, db, load):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    load(postgres, db, strategy="merge")
    db.role("""
        CREATE VIEW over WITH (security_barrier) AS SELECT id, v, '50%;' AS "x y" FROM t;
        CREATE MATERIALIZED VIEW "over all" AS SELECT sum(over.v) FROM over JOIN t USING (id);
        CREATE VIEW over_key AS SELECT id, max(id) FROM t GROUP BY id;
        CREATE UNIQUE INDEX ON "over all" (sum); COMMENT ON VIEW over IS 'it''s';
        COMMENT ON COLUMN over.v IS 'value'; ALTER VIEW over ALTER v SET DEFAULT 5;
        CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER ignored INSTEAD OF DELETE ON over FOR EACH ROW EXECUTE FUNCTION nothing();
        GRANT SELECT ON t, over TO {role} WITH GRANT OPTION; GRANT UPDATE (v) ON over TO {role};
        ALTER MATERIALIZED VIEW "over all" OWNER TO {role}; REVOKE ALL ON over_key FROM postgres;
        SET ROLE {role}; GRANT SELECT ON over TO pg_monitor; RESET ROLE;
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC""")
    db.run("""GRANT SELECT ON "over all" TO pg_monitor""")
    before = db.run(VIEWS)
    postgres.run("""
        ALTER TABLE t ALTER v TYPE bigint USING 5e9;
        ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)""")
    load(postgres, db, strategy="merge")
    assert db.run(VIEWS) == before
    assert db.run('SELECT * FROM over, "over all"') == [(1, 5 * 10**9, "50%;", 5 * 10**9)]


def test_a_view_that_cannot_be_made_again(source, postgres, load):
    writer = postgres.role("GRANT CREATE ON SCHEMA public TO {role}")
    make(source, "id int, v int", "(1, 1)")
    load(source, writer)
    postgres.run("CREATE VIEW theirs AS SELECT v FROM t; GRANT SELECT ON theirs TO PUBLIC")
    make(source, "id int, v text", "(1, 'x')")
    with pytest.raises(FerryError, match="must be owner of view theirs") as failure:
        load(source, writer, strategy="replace")
    follow_advice(postgres, failure)
    load(source, writer, strategy="replace")
    assert postgres.run(
        "SELECT v, has_table_privilege('public', 'theirs', 'SELECT') FROM theirs"
    ) == [("x", True)]

    postgres.run("DROP VIEW theirs; CREATE VIEW sums AS SELECT id + 1 FROM t")
    make(source, "id text, v text", "('x', 'x')")
    with pytest.raises(FerryError, match=r"text \+ integer.*CREATE VIEW public.sums"):
        load(source, postgres, strategy="replace")
    assert postgres.run("TABLE sums") == [(2,)]


@pytest.mark.parametrize("system", SERVERS)
@pytest.mark.parametrize(
    "options", [{"strategy": "replace"}, {"strategy": "merge", "incremental_key": "id"}]
)
def test_the_migrations_of_mysql(db, new_database, system, load, options):
    shop = new_database(system)
    shop.run("""
        CREATE TABLE t (id mediumint PRIMARY KEY, m enum('a', 'b') NOT NULL, s set('x', 'y'),
            v varchar(3) CHARSET latin1, j json);
        INSERT INTO t VALUES (1, 'a', 'x,y', 'é', '1'), (2, 'b', 'y', 'e', '2')""")
    for migration in [
        "DO 1",
        "ALTER TABLE t MODIFY m enum('b', 'c', 'a') NOT NULL, MODIFY s set('y', 'x')",
        """ALTER TABLE t MODIFY m enum('b', 'a', 'z'); UPDATE t SET m = 'z' WHERE m = 'a';
            ALTER TABLE t MODIFY m enum('b', 'z')""",
        """ALTER TABLE t MODIFY id int, MODIFY v varchar(2) CHARSET utf8mb4, MODIFY j text;
            INSERT INTO t VALUES (1e9, NULL, '', '😀', 'no JSON')""",
    ]:
        shop.run(migration)
        load(shop, db, **options)
        assert db.run(ROWS) == shop.run(ROWS)
    assert load(shop, db, **options).schema_changes == []


@pytest.mark.parametrize("system", SERVERS)
def test_mysql_keeps_the_old_values_if_the_load_fails_after_its_ddl(source, db, load):
    make(source, "id int PRIMARY KEY, v int", "(1, 5)")
    options = {"strategy": "replace", "preoperator": "DELETE FROM t WHERE id = 9"}
    load(source, db)
    db.run("ALTER TABLE t ADD CHECK (id < 5)")
    make(source, "id int PRIMARY KEY, v date", "(7, '2024-01-02')")
    with pytest.raises(FerryError, match=r"(?i)constraint"):
        load(source, db, **options)
    assert db.run(ROWS) == [(1, "5")]
    source.run("UPDATE t SET id = 2")
    assert load(source, db, **options).schema_changes
    assert db.run(ROWS) == [(2, date(2024, 1, 2))]


def test_sqlite_makes_a_table_again_with_all_that_belongs_to_it(source, new_database, load):
    db = new_database("sqlite")
    db.run("""
        CREATE TABLE t ([id] INTEGER PRIMARY KEY AUTOINCREMENT, -- not null, (
            "v, w" INT /* a, b */ DEFAULT (1 + 2) CHECK ("v, w" IS NOT NULL), twice AS (id * 2));
        CREATE TABLE child (id REFERENCES t); CREATE TABLE log (id); CREATE INDEX i ON t ("v, w");
        CREATE TRIGGER logging AFTER INSERT ON t BEGIN INSERT INTO log VALUES (new.id); END;
        INSERT INTO t (id) VALUES (1), (9); DELETE FROM t WHERE id = 9;
        INSERT INTO child VALUES (1)""")
    for type_, value in (("int", 2), ("text", "'x'")):
        make(source, f'id int PRIMARY KEY, "v, w" {type_}', f"(2, {value})")
        load(source, db, strategy="merge")
    db.run("INSERT INTO t DEFAULT VALUES")
    assert db.run(ROWS) == [(1, "3", 2), (2, "x", 4), (10, "3", 20)]
    assert db.run("SELECT * FROM log") == [(1,), (9,), (2,), (10,)]
    assert db.run("SELECT count(*) FROM child, pragma_index_list('t')") == [(1,)]
    assert db.run("PRAGMA integrity_check") == [("ok",)]


def test_sqlite_drops_no_table_whose_children_would_go(source, new_database, load):
    db = new_database("sqlite")
    make(source, "id int PRIMARY KEY, v int", "(1, 1)")
    load(source, db, strategy="merge")
    db.run("CREATE TABLE child (id REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1)")
    make(source, "id int PRIMARY KEY, v text", "(1, 'x')")
    with pytest.raises(FerryError, match="would also change child") as failure:
        load(source, db, strategy="merge")
    follow_advice(db, failure)
    load(source, db, strategy="merge")
    assert db.run("SELECT v FROM child JOIN t USING (id)") == [("x",)]


@pytest.mark.parametrize("system", ["duckdb", "postgres", "mariadb"])
def test_the_manual_hands_a_table_over(source, db, system, load):
    db.run("CREATE TABLE orders (id int PRIMARY KEY, v int NOT NULL)")
    db.run(blocks("docs/schema-changes.md", "sql")[system == "mariadb"])
    make(source, "id int, v int", "(1, NULL)", "(1, NULL)")
    load(source, db, destination_table="orders", strategy="replace")
    assert db.run("SELECT * FROM orders") == [(1, None)] * 2
