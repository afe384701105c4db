"""Foreign keys in the destination do not fail a sync, hold after it, and harm no other table."""

from types import SimpleNamespace

import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from tests.sync.support import contents, rows, sync
from tests.tables.conftest import SYSTEMS, family
from tests.tables.mysql_users import login

pytestmark = pytest.mark.pinned  # DuckDB 2.

TABLES = ("shop", "staff", "sale")
everywhere = pytest.mark.parametrize(
    "system", [*SYSTEMS, pytest.param("mysql", marks=pytest.mark.servers)]
)


@pytest.fixture
def source(new_database):
    source = new_database("sqlite")
    source.run("""
        CREATE TABLE shop (id INTEGER PRIMARY KEY, manager INTEGER);
        CREATE TABLE staff (id INTEGER PRIMARY KEY, shop INTEGER, boss INTEGER);
        CREATE TABLE sale (id INTEGER PRIMARY KEY, staff INTEGER);
        INSERT INTO shop VALUES (1, 1), (2, 2);
        INSERT INTO staff VALUES (1, 1, 2), (2, 2, NULL);
        INSERT INTO sale VALUES (1, 1), (2, 2)""")
    return source


def move_on(source):
    """Shop 2 and its manager go, and what is left of theirs passes to new ones."""
    source.run("""
        DELETE FROM shop WHERE id = 2; DELETE FROM staff WHERE id = 2;
        INSERT INTO shop VALUES (3, 3); INSERT INTO staff VALUES (3, 3, NULL);
        UPDATE staff SET boss = 3 WHERE id = 1; UPDATE sale SET staff = 3 WHERE id = 2""")


def linked(db, system, action="", more=""):
    """Make the tables, and return the database as their owner sees it, who is no superuser."""
    # DuckDB has neither actions nor a way to close a circle of two.
    action = "" if system == "duckdb" else action
    manager = f"FOREIGN KEY (manager) REFERENCES staff (id) {action}"
    ahead, after = f", {manager}" * (system == "sqlite"), f"ALTER TABLE shop ADD {manager};"
    statements = f"""
        CREATE TABLE shop (id bigint PRIMARY KEY, manager bigint {ahead});
        CREATE TABLE staff (id bigint PRIMARY KEY, shop bigint, boss bigint,
            FOREIGN KEY (shop) REFERENCES shop (id) {action},
            FOREIGN KEY (boss) REFERENCES staff (id) {action});
        CREATE TABLE sale (id bigint PRIMARY KEY, staff bigint,
            FOREIGN KEY (staff) REFERENCES staff (id) {action});
        {more.format(action=action)}
        {after * (system not in ("sqlite", "duckdb"))}""".strip()
    if system == "postgres":
        owner = "GRANT CREATE ON SCHEMA public TO {role}; SET ROLE {role}; "
        return SimpleNamespace(uri=db.role(owner + statements))
    db.run(statements)
    return login(db, f"ALL ON {db.name}.*") if family(system) == "mariadb" else db


def assert_keys_hold(db, system):
    switch = "VACUUM; PRAGMA foreign_keys = ON; " * (system == "sqlite")
    for orphan in ("sale VALUES (9, 99)", "staff VALUES (9, 99, 1)", "staff VALUES (9, 1, 99)"):
        with pytest.raises(Exception, match=r"(?i)foreign key"):
            db.run(f"{switch}INSERT INTO {orphan}")


@everywhere
@pytest.mark.parametrize(
    ("strategy", "action"),
    [("replace", "ON DELETE CASCADE"), ("mirror", "ON DELETE RESTRICT"), ("merge", "")],
)
def test_circles_and_cascades(source, db, system, strategy, action):
    owner = linked(db, system, action)
    sync(source, owner, strategy=strategy)
    assert contents(db, *TABLES) == contents(source, *TABLES)
    move_on(source)
    sync(source, owner, strategy=strategy)
    expected = contents(source, *TABLES)
    if strategy == "merge":
        expected["shop"].insert(1, (2, 2))
        expected["staff"].insert(1, (2, 2, None))
    assert contents(db, *TABLES) == expected
    assert_keys_hold(db, system)


@everywhere
def test_a_row_without_a_parent_fails_the_sync(source, db, system):
    owner = linked(db, system, "ON DELETE CASCADE")
    sync(source, owner, strategy="replace")
    before = contents(db, *TABLES)
    move_on(source)
    source.run("INSERT INTO sale VALUES (3, 2)")
    with pytest.raises(
        FerryError, match=r"a row of \S*sale would refer to one that \S*staff lacks"
    ):
        sync(source, owner, strategy="replace")
    assert contents(db, *TABLES) == before
    assert_keys_hold(db, system)


@everywhere
def test_a_table_outside_the_sync_keeps_its_rows_and_their_parents(source, db, system):
    outside = "CREATE TABLE note (shop bigint, FOREIGN KEY (shop) REFERENCES shop (id) {action});"
    owner = linked(db, system, "ON DELETE CASCADE", outside)
    sync(source, owner, strategy="mirror")
    db.run("INSERT INTO note VALUES (1), (2)")
    if system != "duckdb":  # It cannot delete a row that is referred to, even to put it back.
        sync(source, owner, strategy="replace")
    before = contents(db, *TABLES, "note")
    assert len(before["note"]) == 2
    move_on(source)
    with pytest.raises(FerryError, match=r"(?i)foreign key"):
        sync(source, owner, strategy="mirror")
    assert contents(db, *TABLES, "note") == before
    db.run("DELETE FROM note WHERE shop = 2")
    sync(source, owner, strategy="mirror")
    assert (rows(db, "note"), rows(db, "shop")) == ([(1,)], rows(source, "shop"))


def test_duckdb_1_keeps_its_keys_on(source, new_database, monkeypatch):
    monkeypatch.setattr("duckdb.__version__", "1.5.0")
    db = linked(new_database("duckdb"), "duckdb")
    db.run("INSERT INTO shop VALUES (1, 1); INSERT INTO staff VALUES (1, 1, NULL)")
    with pytest.raises(FerryError, match=r"(?i)foreign key"):
        sync(source, db, strategy="replace")
    assert rows(db, "staff") == [(1, 1, None)]


def test_postgres_keeps_a_key_as_it_was_written(source, postgres):
    owner = linked(postgres, "postgres", "ON UPDATE CASCADE ON DELETE SET NULL")
    postgres.run("COMMENT ON CONSTRAINT sale_staff_fkey ON sale IS 'who''s sale'")
    keys = """SELECT conname, pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')
        FROM pg_constraint WHERE contype = 'f' ORDER BY 1"""
    before = postgres.run(keys)
    sync(source, owner, strategy="replace")
    assert postgres.run(keys) == before


@pytest.mark.parametrize("strategy", ["replace", "mirror"])
@pytest.mark.parametrize("is_deferrable", [True, False])
def test_a_role_that_owns_nothing(source, postgres, strategy, is_deferrable):
    linked(postgres, "postgres", "DEFERRABLE" * is_deferrable)
    if not is_deferrable:  # No order of statements could then insert a circle.
        postgres.run("ALTER TABLE shop ALTER CONSTRAINT shop_manager_fkey DEFERRABLE")
        postgres.run("ALTER TABLE staff ALTER CONSTRAINT staff_boss_fkey DEFERRABLE")
    grants = "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}"
    writer = postgres.role(f"{grants}; GRANT CREATE ON SCHEMA public TO {{role}}")
    sync(source, writer, strategy=strategy)
    move_on(source)
    stats = sync(source, writer, strategy=strategy)
    assert contents(postgres, *TABLES) == contents(source, *TABLES)
    assert stats.tables["main.staff"].rows_deleted == (2 if strategy == "replace" else 1)
    postgres.run("ALTER TABLE sale ADD FOREIGN KEY (staff) REFERENCES staff ON DELETE CASCADE")
    with pytest.raises(ConfigError, match="Sync as the owner of both"):
        sync(source, writer, strategy=strategy)


def test_a_child_that_mysql_hides_from_the_user_is_not_orphaned(source, mariadb, mariadb_server):
    owner, other = linked(mariadb, "mariadb"), mariadb_server.create_database()
    sync(source, owner, strategy="replace")
    other.run(f"""
        CREATE TABLE note (shop bigint,
            FOREIGN KEY (shop) REFERENCES {mariadb.name}.shop (id) ON DELETE CASCADE);
        INSERT INTO note VALUES (2)""")
    source.run("UPDATE staff SET shop = 1")
    sync(source, owner, strategy="replace")
    source.run("DELETE FROM shop WHERE id = 2")
    with pytest.raises(FerryError, match="A foreign key refers to a row"):
        sync(source, owner, strategy="replace")
    assert (rows(other, "note"), len(rows(mariadb, "shop"))) == ([(2,)], 2)


def test_duckdb_keeps_all_else_of_a_table_that_is_made_again(shop, new_database):
    copy = new_database("duckdb")
    copy.run("""
        CREATE SCHEMA raw; CREATE TABLE raw.customers (id bigint PRIMARY KEY, email text);
        CREATE TABLE raw.orders (id bigint PRIMARY KEY, total bigint DEFAULT 3 CHECK (total > 0),
            customer_id bigint REFERENCES raw.customers (id), twice AS (2 * total));
        CREATE INDEX by_total ON raw.orders (total); COMMENT ON TABLE raw.orders IS 'mine'""")
    shape = """SELECT sql, comment FROM duckdb_tables() WHERE table_name = 'orders'
        UNION ALL SELECT sql, '' FROM duckdb_indexes()"""
    before = copy.run(shape)
    for _ in range(2):
        sync(shop, copy, strategy="replace", destination_schema="raw")
    assert (copy.run(shape), rows(copy, "raw.orders", "twice")) == (before, [(10,), (14,)])
