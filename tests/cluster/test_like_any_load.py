"""What guards an ordinary load guards each step of a copy in ranges."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from tests.cluster.support import is_postgres, read_by_itself, rows, staged
from tests.support.postgres import PASSWORD


@dataclass
class Login:
    uri: str


@pytest.fixture
def source(postgres_server):
    source = postgres_server.create_database()
    source.run("""CREATE TABLE t (id int PRIMARY KEY, v text);
        INSERT INTO t SELECT n, 'v' || n FROM generate_series(1, 100) n""")
    return source


def reader(db, grant):
    role = f"r{uuid4().hex}"
    db.run(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT {grant} TO {role}")
    return Login(db.uri.replace("postgres:", f"{role}:"))


POLICY = "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id % 2 = 0)"


def test_hidden_rows_are_refused_until_the_visible_ones_are_meant(
    source, postgres, new_run, caplog
):
    login = reader(source, "SELECT ON t")
    earlier = new_run(login, postgres).stage()
    source.run(POLICY)
    earlier.clear(0)
    for step in (new_run(login, postgres).plan, lambda: earlier.copy(0), earlier.publish):
        with pytest.raises(FerryError, match="visible_rows_only"):
            step()
    assert new_run(login, postgres, visible_rows_only=True).stage().publish() == 50
    assert not read_by_itself(caplog)


def test_a_column_that_may_not_be_read_can_be_excluded(source, postgres, new_run, caplog):
    run = new_run(reader(source, "SELECT (id) ON t"), postgres, exclude_columns="v").stage()
    source.run("DELETE FROM t WHERE id > 2; INSERT INTO t VALUES (0)")
    run.publish()
    assert rows(postgres) == [(0,), (1,), (2,)]
    assert not read_by_itself(caplog)


def test_the_rows_of_children_can_be_excluded(source, postgres, new_run, caplog):
    source.run("CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (7, 'child')")
    assert new_run(source, postgres, exclude_children="child").stage().publish() == 100
    assert not read_by_itself(caplog)


def test_all_ranges_agree_on_a_decimal_for_numbers_of_any_size(source, mariadb, new_run, caplog):
    source.run("ALTER TABLE t ADD total numeric DEFAULT 99.8")
    for id_, total in ((100, "221.55"), (1, "221.55001")):
        source.run(f"UPDATE t SET total = {total} WHERE id = {id_}")
        new_run(source, mariadb).stage().publish()
        assert mariadb.run("SELECT max(total) FROM t") == [(Decimal(total),)]
    assert not read_by_itself(caplog)


def test_columns_that_hold_the_numbers_keep_their_types(source, warehouse, new_run, caplog):
    source.run("""ALTER TABLE t ADD a numeric DEFAULT 99.8, ADD b numeric DEFAULT 1.5,
        ADD c numeric DEFAULT 1234567890, ADD d numeric DEFAULT 1.5""")
    warehouse.run("CREATE TABLE t (id int, v text, a decimal(10,2), b text, c int, d float8)")
    schema = "current_schema()" if is_postgres(warehouse) else "DATABASE()"
    types = f"""SELECT data_type, numeric_precision, numeric_scale FROM information_schema.columns
        WHERE table_schema = {schema} AND table_name = 't' ORDER BY ordinal_position"""
    before = warehouse.run(types)
    new_run(source, warehouse).stage().publish()
    assert warehouse.run(types) == before
    values = warehouse.run("SELECT DISTINCT a, b, c, d FROM t")
    assert values == [(Decimal("99.8"), "1.5", 1234567890, 1.5)]
    assert not read_by_itself(caplog)


@pytest.mark.parametrize("exists", [False, True])
def test_a_sum_that_gains_digits_before_it_is_published(source, mariadb, new_run, exists):
    source.run("ALTER TABLE t ADD amount numeric DEFAULT 99.8")
    query = {"sql": "SELECT id, sum(amount) total FROM t GROUP BY id", "split_key": "id"}
    if exists:
        new_run(source, mariadb, **query).stage().publish()
    run = new_run(source, mariadb, **query).stage()
    source.run("UPDATE t SET amount = 221.55001 WHERE id = 7")
    run.publish()
    assert mariadb.run("SELECT count(*), max(total) FROM t") == [(100, Decimal("221.55001"))]


def test_a_column_that_is_newly_excluded_is_refused_by_the_plan(shop, warehouse, new_run, caplog):
    options = {"strategy": "merge", "incremental_key": "at"}
    new_run(shop, warehouse, **options).stage().publish()
    with pytest.raises(ConfigError, match='excluded_values="clear"'):
        new_run(shop, warehouse, **options, exclude_columns="v").plan()
    options |= {"exclude_columns": "v", "excluded_values": "clear"}
    new_run(shop, warehouse, **options).stage().publish()
    assert warehouse.run("SELECT count(*), count(v) FROM t") == [(100, 0)]
    assert not read_by_itself(caplog)


def test_a_column_that_is_gone_from_the_source_is_null(shop, warehouse, new_run, caplog):
    new_run(shop, warehouse, strategy="merge").stage().publish()
    shop.run("ALTER TABLE t DROP COLUMN v")
    new_run(shop, warehouse, strategy="merge").stage().publish()
    assert warehouse.run("SELECT count(*), count(v) FROM t") == [(100, 0)]
    assert not read_by_itself(caplog)


@pytest.mark.parametrize("strategy", ["replace", "merge"])
def test_the_next_insert_gets_a_new_key(shop, warehouse, new_run, strategy):
    warehouse.run("CREATE TABLE t (id serial PRIMARY KEY, v varchar(20), at int)")
    new_run(shop, warehouse, strategy=strategy).stage().publish()
    warehouse.run("INSERT INTO t (v) VALUES ('next')")
    assert warehouse.run("SELECT id > 100 FROM t WHERE v = 'next'") == [(True,)]


def test_a_row_that_moved_is_refused_until_the_key_is_said_to_be_fixed(source, postgres, new_run):
    query = {"sql": "SELECT * FROM t", "split_key": "id", "incremental_key": "id"}
    new_run(source, postgres, strategy="delete+insert", **query).stage().publish()
    source.run("UPDATE t SET id = 101 WHERE id = 1")
    with pytest.raises(ConfigError, match="immutable_key"):
        new_run(source, postgres, strategy="delete+insert", **query).stage().publish()
    assert len(rows(postgres)) == 100
    source.run("INSERT INTO t VALUES (102, 'new')")
    run = new_run(source, postgres, strategy="delete+insert", immutable_key=True, **query)
    assert run.stage().publish() == 3


@pytest.mark.parametrize("strategy", ["append", "merge"])
def test_old_receipts_are_forgotten(source, postgres, new_run, strategy):
    new_run(source, postgres, strategy=strategy).stage().publish()
    entries = postgres.run("SELECT count(*) FROM _ferry_state")
    postgres.run("""DELETE FROM t;
        UPDATE _ferry_state SET entry = regexp_replace(entry, '"at": "\\d+', '"at": "2000')""")
    new_run(source, postgres, strategy=strategy).stage().publish()
    assert postgres.run("SELECT count(*) FROM _ferry_state") == entries


def test_only_the_publishing_of_an_append_can_be_too_late(source, postgres, new_run):
    run = new_run(source, postgres, strategy="append").stage()
    run.publish()
    long_ago = (datetime.now(UTC) - timedelta(days=91)).isoformat()
    for context in run.contexts.values():
        context["task_state_store"]["ferry_attempt"] |= {"done": False, "started": long_ago}
    run.stage()
    with pytest.raises(FerryError, match="90 days"):
        run.publish()
    assert rows(postgres) == rows(source)


@pytest.mark.parametrize("strategy", ["replace", "merge", "append"])
def test_a_pooler_at_both_ends_is_left_as_it_was(pgbouncer_server, new_run, caplog, strategy):
    shop, warehouse = pgbouncer_server.create_database(), pgbouncer_server.create_database()
    for db in (shop, warehouse):
        db.run(f"ALTER DATABASE {db.name} SET extra_float_digits = 0")
        db.run("CREATE TABLE t (id int PRIMARY KEY, x float8)")
    shop.run("INSERT INTO t SELECT n, 0.3 FROM generate_series(1, 100) n")
    run = new_run(shop, warehouse, strategy=strategy).stage()
    shop.run("UPDATE t SET x = 0.30000000000000004 WHERE id = 1")
    run.publish()
    assert warehouse.run("SELECT count(*), count(*) FILTER (WHERE x > 0.3) FROM t") == [(100, 1)]
    assert warehouse.run("SELECT relname FROM pg_class WHERE relpersistence = 't'") == []
    assert warehouse.run("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") == []
    assert not read_by_itself(caplog)


@pytest.mark.parametrize("strategy", ["replace", "merge"])
def test_a_server_that_requires_primary_keys(source, mysql, new_run, caplog, strategy):
    mysql.run("SET GLOBAL sql_require_primary_key = ON")
    try:
        for _ in range(2):
            run = new_run(source, mysql, strategy=strategy).stage()
            source.run("UPDATE t SET v = v || '!' WHERE id = 50")
            run.publish()
    finally:
        mysql.run("SET GLOBAL sql_require_primary_key = OFF")
    assert (rows(mysql), staged(mysql)) == (rows(source), [])
    assert not read_by_itself(caplog)


CHANGES = {
    "float": ("16777215", "16777214"),
    "double": ("0.3", "0.30000000000000004"),
    "json": ("'[1]'", "'[2]'"),
    "bit(9)": ("257", "256"),
    "time(6)": ("'-800:00:00.000001'", "'-800:00:00'"),
    "timestamp(6) NULL": ("'2024-01-01 00:00:00.000001'", "NULL"),
    "varchar(9) CHARSET latin1": ("'e'", "'é'"),
    "text": ("'-'", "NULL"),
    "blob": ("x'ff'", "x'fe'"),
    "enum('a', 'b')": ("'a'", "'b'"),
    "point": ("POINT(1, 1)", "POINT(1, 2)"),
}


@pytest.mark.parametrize("system", ["mysql", "mariadb"])
@pytest.mark.servers
def test_the_least_change_of_any_mysql_value_is_noticed(request, new_run, caplog, system):
    server = request.getfixturevalue(f"{system}_server")
    shop, warehouse = server.create_database(), server.create_database()
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(CHANGES))
    shop.run(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
    old = ", ".join(old for old, _ in CHANGES.values())
    shop.run("INSERT INTO t VALUES " + ", ".join(f"({n}, {old})" for n in range(len(CHANGES))))
    run = new_run(shop, warehouse).stage()
    for n, (_, new) in enumerate(CHANGES.values()):
        shop.run(f"UPDATE t SET c{n} = {new} WHERE id = {n}")
    run.publish()
    select = "SELECT *, c0 + 0e0 FROM t ORDER BY id"
    assert warehouse.run(select) == shop.run(select)
    assert not read_by_itself(caplog)
