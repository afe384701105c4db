"""The real ingestr between real servers."""

import hmac
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.ingestr import IngestrFailed
from airflow_ferry.operators.ingestr import IngestrOperator
from tests.ingestr.logins import MASK_KEY, shows_a_secret

PEOPLE = """
    CREATE TABLE people (id int PRIMARY KEY, fullName text, email text);
    INSERT INTO people VALUES (1, 'Zoë', 'z@example.com'), (2, '', NULL)
"""
NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


def test_csv(load, connect, warehouse, tmp_path):
    file = tmp_path / "Q1 #2 a%41?.csv"
    file.write_text("zipCode,zip_code\n007,Zoë\n")
    source = connect(conn_type="csv", host=str(file))
    assert load(source, destination_table="zips", strategy="append")["rows"] == 1
    assert warehouse.run('SELECT "zipCode", zip_code FROM zips') == [("007", "Zoë")]


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_a_table_and_a_query(load, warehouse, request, server):
    source = request.getfixturevalue(server)
    source.run(PEOPLE)
    result = load(source, table="people", strategy="merge")
    assert result["rows"] == 2
    assert result["duration"] > 0
    source.run("UPDATE people SET email = 'new' WHERE id = 2")
    load(source, table="people", strategy="merge")
    rows = [row[:3] for row in warehouse.run("SELECT * FROM people ORDER BY id")]
    assert rows == [(1, "Zoë", "z@example.com"), (2, "", "new")]

    sql = "SELECT id, email\nFROM people WHERE email LIKE '%@%'; -- a, b"
    load(source, sql=sql, destination_table="mail", strategy="replace")
    assert warehouse.run("SELECT id, email FROM mail") == [(1, "z@example.com")]


def test_files_land_where_ferry_would_look(ingestr, tmp_path, context):
    (tmp_path / "in 5%.jsonl").write_text('{"id": 1}\n')
    steps = ["jsonl://{}/in 5%.jsonl", "sqlite:///{}/a%20b.db", "parquet://{}/5%.parquet"]
    steps = [step.format(tmp_path) for step in [*steps, "jsonl://{}/out 5%.jsonl"]]
    for source, destination in pairwise(steps):
        IngestrOperator(
            task_id="t",
            source_uri=source,
            destination_uri=destination,
            table="t",
            strategy="replace",
        ).execute(context)
    with closing(sqlite3.connect(tmp_path / "a b.db")) as db:
        assert db.execute("SELECT id FROM t").fetchall() == [(1,)]
    assert json.loads((tmp_path / "out 5%.jsonl").read_text())["id"] == 1


def test_mariadb_timestamps_keep_their_instant_both_ways(
    load, connect, mariadb, warehouse, context
):
    mariadb.run("CREATE TABLE t (at timestamp); INSERT INTO t VALUES ('2026-01-01')")
    load(mariadb, table="t", strategy="replace")
    assert warehouse.run("SELECT at FROM t") == [(NEW_YEAR,)]
    IngestrOperator(
        task_id="back",
        source_conn_id=connect(warehouse),
        destination_conn_id=connect(mariadb),
        table="t",
        destination_table="back",
        strategy="replace",
    ).execute(context)
    assert mariadb.run("SELECT at FROM back") == [(datetime(2026, 1, 1),)]


@pytest.mark.parametrize(
    ("server", "kind"), [("postgres", "timestamptz"), ("mariadb", "timestamp")]
)
@pytest.mark.parametrize(
    "reading",
    [
        {"table": "events", "incremental_key": "at"},
        {"sql": "SELECT * FROM events WHERE at >= :interval_start AND at < :interval_end"},
        {"sql": "SELECT * FROM events WHERE at BETWEEN :interval_start AND :interval_end"},
    ],
)
def test_adjacent_intervals_load_each_row_once(load, warehouse, request, server, kind, reading):
    source = request.getfixturevalue(server)
    source.run(f"""
        CREATE TABLE events (id int, at {kind}(6) NULL);
        INSERT INTO events VALUES (0, '2025-12-31 23:59:59.999999'), (1, '2026-01-01 00:00:00'),
            (2, '2026-01-01 00:59:59.999999'), (3, '2026-01-01 01:00'), (4, '2026-01-01 02:00')
    """)
    edge = "2026-01-01T10:00:00+09:00"
    for start, end, ids in (NEW_YEAR, edge, [1, 2]), (edge, "2026-01-01 02:00", [1, 2, 3]):
        bounds = {"interval_start": start, "interval_end": end}
        load(source, destination_table="events", strategy="append", **bounds, **reading)
        assert warehouse.run("SELECT array_agg(id ORDER BY id) FROM events") == [(ids,)]


def test_the_remedy_for_an_interval_on_sqlite_works(load, warehouse, tmp_path):
    with closing(sqlite3.connect(tmp_path / "s.db")) as db:
        db.executescript("""
            CREATE TABLE t (id integer, at text);
            INSERT INTO t VALUES (1, '2026-01-01'), (2, '2026-01-01T12:00'), (3, '2026-01-02')
        """)
    load(
        f"sqlite:///{tmp_path}/s.db",
        sql="""SELECT id FROM t WHERE julianday(at) >= julianday(:interval_start)
               AND julianday(at) < julianday(:interval_end)""",
        destination_table="t",
        strategy="append",
        interval_start="2026-01-01",
        interval_end="2026-01-02",
    )
    assert warehouse.run("SELECT id::int FROM t ORDER BY 1") == [(1,), (2,)]


def test_masks_types_and_exclusions(load, connect, postgres, warehouse):
    postgres.run(PEOPLE)
    load(
        postgres,
        table="people",
        strategy="replace",
        masks={"email": "hmac"},
        mask_key_conn_id=connect(conn_type="generic", password=MASK_KEY),
        column_types={"id": "text"},
        exclude_columns="fullname",
        extra_args=["--no-load-timestamp"],
    )
    digest = hmac.new(MASK_KEY.encode(), b"z@example.com", "sha256").hexdigest()
    assert warehouse.run("SELECT * FROM people ORDER BY id") == [("1", digest), ("2", None)]


def test_a_mistyped_exclusion_copies_nothing(load, postgres):
    postgres.run(PEOPLE)
    with pytest.raises(ConfigError, match="Did you mean 'email'"):
        load(postgres, table="people", strategy="replace", exclude_columns=["emial"])


def test_a_frozen_schema_and_a_full_refresh(load, postgres, warehouse):
    postgres.run(PEOPLE.replace(" PRIMARY KEY", ""))
    load(postgres, table="people", strategy="append")
    load(postgres, table="people", strategy="append", full_refresh="False")
    assert warehouse.run("SELECT count(*) FROM people") == [(4,)]
    load(postgres, table="people", strategy="append", full_refresh="True")
    assert warehouse.run("SELECT count(*) FROM people") == [(2,)]
    postgres.run("ALTER TABLE people ADD age int")
    with pytest.raises(IngestrFailed, match="age"):
        load(postgres, table="people", strategy="append", schema_contract="freeze")


def test_stray_variables_change_nothing(load, postgres, warehouse, monkeypatch):
    postgres.run(PEOPLE)
    stray = {"SQL_LIMIT": "1", "MASK": "email:redact", "INGESTR_COLUMNS": "id:text"}
    for name, value in {**stray, "DESTINATION_TABLE": "x", "PAGE_SIZE": "A4", "DEBUG": "*"}.items():
        monkeypatch.setenv(name, value)
    load(postgres, table="people", strategy="replace")
    rows = warehouse.run("SELECT id, email FROM people ORDER BY id")
    assert rows == [(1, "z@example.com"), (2, None)]


def test_a_failure_carries_ingestrs_own_error(load, postgres):
    with pytest.raises(IngestrFailed, match=r"table public\.nothing not found"):
        load(postgres, table="public.nothing", strategy="replace")
    with pytest.raises(IngestrFailed, match=r"(?s)not defined: -new-flag.*pip install -U ingestr"):
        load(postgres, table="t", strategy="replace", extra_args=["--new-flag"])


@pytest.mark.parametrize(
    ("server", "extra"),
    [("postgres", {"sslmode": "require"}), ("mariadb", {"ssl_mode": "REQUIRED"})],
)
def test_required_tls_is_not_lost(load, connect, request, server, extra):
    source = connect(request.getfixturevalue(server), extra=extra)
    with pytest.raises(FerryError, match=r"does not support (SSL|TLS)") as error:
        load(source, table="t", strategy="replace")
    assert not shows_a_secret(str(error.value))


def test_all_tables_by_cdc(load, postgres, warehouse):
    postgres.run(PEOPLE + "; CREATE TABLE keyless (tags text[])")
    load(postgres, table="*", cdc=True, cdc_options={"dest_schema": "shop"})
    postgres.run("DELETE FROM people WHERE id = 1")
    load(postgres, table="*", cdc=True, cdc_options={"dest_schema": "shop"})
    assert warehouse.run("SELECT id FROM shop.people WHERE NOT _cdc_deleted") == [(2,)]


def test_a_lone_mariadb_change_is_late_at_worst(load, mariadb, warehouse):
    mariadb.run("CREATE TABLE t (id int PRIMARY KEY)")
    for row in 1, 2, 3:
        mariadb.run(f"INSERT INTO t VALUES ({row})")
        load(mariadb, table="t", cdc=True, cdc_options={"flavor": "mariadb"})
    assert warehouse.run("SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]


@pytest.fixture
def tagged(postgres):
    postgres.run("""
        CREATE TABLE posts (id int PRIMARY KEY, "Tags" text[]);
        INSERT INTO posts VALUES (1, '{a,"b c",NULL}')
    """)
    return postgres


@pytest.mark.parametrize(
    "options",
    [
        {"table": "posts", "strategy": "replace"},
        {"table": "public.posts", "strategy": "replace", "column_types": {"Tags": "int"}},
        {"sql": "SELECT * FROM posts;", "destination_table": "posts", "strategy": "replace"},
        {"table": "public.posts", "cdc": True},
        {"table": "*", "cdc": True},
        {"table": "*", "cdc": True, "cdc_options": {"publication": "shop"}},
    ],
)
def test_arrays_are_refused_before_the_run(load, tagged, warehouse, options):
    tagged.run("CREATE PUBLICATION shop FOR TABLE posts")
    with pytest.raises(ConfigError, match=r"Tags \(text\[\]\).*(DataMover|Cdc)Operator"):
        load(tagged, **options)
    assert warehouse.run("SELECT to_regclass('posts')") == [(None,)]


def test_each_remedy_for_an_array_works(load, tagged, warehouse):
    load(tagged, table="posts", strategy="replace", exclude_columns=["Tags"])
    assert warehouse.run("SELECT id FROM posts") == [(1,)]
    for name, remedy in {
        "typed": {"table": "posts", "column_types": {"Tags": "json"}},
        "selected": {"sql": 'SELECT to_jsonb("Tags") AS "Tags" FROM posts'},
    }.items():
        load(tagged, destination_table=name, strategy="replace", **remedy)
        assert warehouse.run(f'SELECT "Tags" FROM {name}') == [(["a", "b c", None],)]


@pytest.mark.parametrize("value", ["'{{1,2},{3,4}}'::int[]", "'{1.10}'::numeric[]"])
def test_a_cast_that_would_change_an_array_is_refused(load, postgres, value):
    postgres.run(f"CREATE TABLE t AS SELECT {value} AS v")
    with pytest.raises(ConfigError, match="to_jsonb") as error:
        load(postgres, table="t", strategy="replace", column_types={"v": "json"})
    assert "column_types" not in str(error.value)
