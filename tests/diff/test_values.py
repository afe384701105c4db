"""Values compare by meaning, and never loosely."""

import json
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_ferry.core.values.misfit import Misfit
from tests.tables.type_cases import FILES, SCRIPTS, TABLES

NOON = datetime(2026, 1, 1, 12)
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def documents(text):
    return pa.array([text], pa.json_())


def real(number):
    return pa.array([number], pa.float32())


@pytest.fixture(scope="module")
def cases(postgres_server, mariadb_server):
    found = {
        "postgres": postgres_server.create_database(),
        "mariadb": mariadb_server.create_database(),
    }
    for name, db in found.items():
        db.run(SCRIPTS[name])
    return found


@pytest.mark.parametrize("target", ["postgres", "mariadb", "sqlite", "duckdb", *FILES])
@pytest.mark.parametrize("origin", TABLES)
def test_every_faithful_copy_is_equal(cases, origin, target, new_database, tmp_path, load, diff):
    source = cases[origin]
    place = None if target in FILES else new_database(target)
    if target == "postgres":
        place.run("CREATE TYPE mood AS ENUM ('sad', 'very ok')")
    unequal = {}
    for table in TABLES[origin]:
        copy = place or f"{target}://{tmp_path}/{table}.{target}"
        try:
            load(source, copy, table=table)
        except Misfit as refusal:
            types = json.loads(re.search(r"column_types=(\{.*?\})", str(refusal))[1])
            load(source, copy, table=table, column_types=types)
        # The diff is not told of the types, which only makes its work harder.
        if not (found := diff(source, copy, table=table)).is_equal:
            unequal[table] = found
    assert not unequal


@pytest.fixture
def compare_values(tmp_path, diff):
    def compare(one, other):
        for name, value in (("one", one), ("other", other)):
            values = value if isinstance(value, pa.Array) else pa.array([value])
            pq.write_table(pa.table({"id": [1], "v": values}), tmp_path / f"{name}.parquet")
        ends = [f"parquet://{tmp_path}/{name}.parquet" for name in ("one", "other")]
        return [diff(*pair, primary_key="id").changed_columns for pair in (ends, ends[::-1])]

    return compare


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Decimal("1.50"), Decimal("1.5")),
        (Decimal("100.00"), 100),
        (Decimal("0.000"), 0),
        (Decimal("0.1"), 0.1),
        (2**60, float(2**60)),
        (1e23, "1e+23"),
        (-0.0, 0.0),
        (float("nan"), float("nan")),
        (real(0.1), 0.1),
        (real(0.1), real(0.1).cast(pa.float64())),
        (True, 1),
        (False, "f"),
        (date(2026, 1, 1), datetime(2026, 1, 1)),
        (NOON.replace(tzinfo=UTC), "2026-01-01T17:45:00.000+05:45"),
        (pa.array([NOON], pa.timestamp("ns")), NOON),
        (time(1, 2, 3, 500_000), "01:02:03.5"),
        (b"\0\xff", "\\x00ff"),
        (pa.array([bytes.fromhex(UUID.replace("-", ""))], pa.uuid()), UUID.upper()),
        (documents('{"a": 1.0, "b": "\\u00e9"}'), documents('{"b":"é","a":1}')),
        ({"a": [1, None]}, documents('{"a": [1, null]}')),
        ([float("nan")], [float("nan")]),
        ([[1, None], [3, 4]], "{{1,NULL},{3,4}}"),
        (["a,b", 'q"x', "", "NULL"], r'{"a,b","q\"x","","NULL"}'),
        ([True], "{t}"),
    ],
    ids=str,
)
def test_other_spellings_of_a_value_are_equal(compare_values, one, other):
    assert compare_values(one, other) == [{}, {}]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a", "A"),
        ("a", "a "),
        ("é", "e\u0301"),
        ("", None),
        ("1.0", "1"),
        ("\\N", None),
        (b"", None),
        (b"\xfe", None),
        (b"a", b"a\0"),
        (b"a", "a"),
        (0, None),
        (7, "007"),
        (7, "7 "),
        (1000, "1E3"),
        (100, Decimal("1.00")),
        (True, 2),
        (0.3, 0.30000000000000004),
        (real(0.1), 0.10000000000000002),
        (2**53 + 1, float(2**53)),
        (1152921504606847000, float(2**60)),
        (Decimal("1" * 37 + ".1"), Decimal("1" * 37 + ".2")),
        (Decimal("0.10000000000000000001"), 0.1),
        (float("nan"), None),
        (NOON, NOON.replace(microsecond=1)),
        (NOON, NOON.replace(tzinfo=UTC)),
        (NOON, NOON.date()),
        (pa.array([1], pa.timestamp("ns")), datetime(1970, 1, 1)),
        (time(1), time(1, 0, 0, 1)),
        (documents("null"), None),
        (documents('"1"'), documents("1")),
        (documents("true"), documents("1")),
        (documents("[1,2]"), documents("[2,1]")),
        (documents('{"a":1,"a":2}'), documents('{"a":2}')),
        (documents("0.10000000000000000001"), documents("0.1")),
        (["NULL"], "{NULL}"),
    ],
    ids=str,
)
def test_nothing_else_is(compare_values, one, other):
    assert compare_values(one, other) == [{"v": 1}, {"v": 1}]


def test_a_file_does_not_lose_its_spelling_to_a_guessed_type(tmp_path, diff):
    (tmp_path / "t.csv").write_text("id,text,number\n1,1.5,0.10000000000000001\n")
    rows = [[{"id": 1, "text": "1.50", "number": Decimal("0.1")}]]
    found = diff(rows, f"csv://{tmp_path}/t.csv", primary_key="id")
    assert found.changed_columns == {"text": 1, "number": 1}


def test_a_servers_own_idea_of_equality_plays_no_part(postgres, mariadb, diff):
    postgres.run("""
        CREATE TABLE t (id int PRIMARY KEY, n numeric, i interval, c bpchar, big bigint, d date);
        CREATE TABLE u (LIKE t);
        INSERT INTO t VALUES (1, 1.0, '1 day', 'a', 1, 'infinity'), (2, 5, NULL, NULL, 0, NULL);
        INSERT INTO u VALUES (1, 1.00, '24 hours', 'a ', 4294967296, '-infinity'),
            (2, 5.0, NULL, NULL, 0, NULL)""")
    found = diff(postgres, postgres, destination_table="u")
    assert (found.changed, list(found.changed_columns)) == (1, ["i", "c", "big", "d"])

    mariadb.run("""
        CREATE TABLE t (id varchar(5) PRIMARY KEY) COLLATE utf8mb4_general_ci;
        CREATE TABLE u LIKE t;
        INSERT INTO t VALUES ('a'), ('b'), ('c'); INSERT INTO u VALUES ('A'), ('b '), ('c')""")
    found = diff(mariadb, mariadb, destination_table="u")
    assert found.sample_keys == {"missing": [["a"], ["b"]], "extra": [["A"], ["b "]]}
