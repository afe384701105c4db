"""What happens to columns: selection, types, and tables that are already there."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.source import BATCH_ROWS
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.testing.conformance import Collector

servers = pytest.mark.servers


@pytest.fixture
def read(load):
    def read(db, **options):
        collector = Collector()
        load(db, collector, **options)
        return collector.rows

    return read


@pytest.fixture
def people(new_database):
    db = new_database("sqlite")
    db.run("CREATE TABLE t (b TEXT NOT NULL, a INTEGER, mail TEXT, PRIMARY KEY (a, b))")
    db.run("INSERT INTO t VALUES ('x', 1, 'private'), ('y', 2, NULL)")
    return db


def test_a_new_table_has_the_order_nullability_and_key_of_its_source(people, db, load, read):
    load(people, db)
    assert [list(row) for row in read(db)] == [["b", "a", "mail"]] * 2
    for row in ("'x', 1, NULL", "NULL, 5, NULL"):
        with pytest.raises(Exception, match=r"(?i)unique|duplicate|null"):
            db.run(f"INSERT INTO t VALUES ({row})")


def test_selection_renames_types_and_transform_together(people, db, load, read):
    def transform(rows):
        assert list(rows[0]) == ["b", "a"]
        return [{**row, "half": row["a"] / 2} for row in rows if row["a"] == 1]

    stats = load(
        people,
        db,
        exclude_columns="mail",
        transform=transform,
        column_types={"half": "decimal(4,2)"},
        rename_columns={"a": "b", "b": "a"},
    )
    assert read(db) == [{"a": "x", "b": 1, "half": Decimal("0.50")}]
    assert (stats.rows_read, stats.rows_filtered, stats.rows_written) == (2, 1, 1)


def test_an_excluded_column_is_never_read(postgres, read):
    postgres.run("""
        CREATE TABLE t AS SELECT 1 AS id, 'private' AS mail;
        CREATE ROLE no_mail LOGIN PASSWORD 'no-mail'; GRANT SELECT (id) ON t TO no_mail""")
    uri = re.sub("//.*@", "//no_mail:no-mail@", postgres.uri)
    with pytest.raises(FerryError, match="may not read the column 'mail'"):
        read(uri, table="t")
    assert read(uri, table="t", exclude_columns=["mail"]) == [{"id": 1}]


@pytest.mark.parametrize(
    "options",
    [
        {"include_columns": ["male"]},
        {"exclude_columns": ["male"]},
        {"rename_columns": {"male": "x"}},
        {"column_types": {"male": "text"}},
        {"primary_key": "male"},
        {"incremental_key": "male"},
    ],
)
@pytest.mark.parametrize("is_table", [True, False])
def test_an_unknown_column_fails_and_makes_no_table(people, new_database, load, options, is_table):
    db = new_database("duckdb")
    source = people if is_table else [[{"a": 1, "mail": "private"}]]
    with pytest.raises(ConfigError, match=f"{min(options)} names the column 'male'.*'mail'"):
        load(source, db, **options)
    assert db.run("SHOW TABLES") == []


def test_names_that_a_destination_cannot_tell_apart_are_refused(db, system, load, read):
    rows = [{"userid": 1, "userId": 2}]
    if system == "postgres":
        load([rows], db)
        assert read(db) == rows
        with pytest.raises(ConfigError, match=r"has the column 'USERID', but public\.t has"):
            load([[{"USERID": 3}]], db, strategy="append")
        with pytest.raises(ConfigError, match="63 bytes"):
            load([[{"x" * 64: 3}]], db, strategy="append")
    else:
        with pytest.raises(ConfigError, match="'userid' and 'userId'"):
            load([rows], db)


@pytest.mark.parametrize(
    "name", ['we"ird `t`', "x'; DROP TABLE t; --", "MixedCase", "5%s", "a.b", "b\\"]
)
def test_a_table_name_stays_a_name(db, load, read, name):
    table = str(TableName(name))
    options = {"destination_table": table, "primary_key": "id", "incremental_key": "id"}
    for strategy in ("append", "merge", "delete+insert"):
        load([[{"id": 1, name: "v"}]], db, strategy=strategy, load_id="x", **options)
    assert read(db, table=table) == [{"id": 1, name: "v"}]


def test_evolve_adds_columns_and_freeze_refuses(db, load, read):
    load([[{"id": 1, "gone": "x"}]], db)
    with pytest.raises(ConfigError, match="no column 'new', and its columns are frozen"):
        load([[{"id": 2, "new": 5}]], db, strategy="append", schema_contract="freeze")
    load([[{"new": 5, "id": 2}]], db, strategy="append")
    assert read(db) == [{"id": 1, "gone": "x", "new": None}, {"id": 2, "gone": None, "new": 5}]


NARROW = [
    ("smallint", 5, 2**40),
    ("int", 5, Decimal("1.5")),
    ("decimal(5,2)", Decimal("1.25"), Decimal("1.255")),
    ("varchar(3)", "abc", "abc   "),
    ("timestamp(0)", datetime(2024, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 600000)),
]


@pytest.mark.parametrize("strategy", ["append", "replace", "merge"])
@pytest.mark.parametrize(("type_", "fits", "needs_room"), NARROW)
@pytest.mark.parametrize(
    "system", ["duckdb", *(pytest.param(s, marks=servers) for s in ("postgres", "mariadb"))]
)
def test_a_column_is_widened_only_for_a_value_that_needs_it(
    db, system, load, read, type_, fits, needs_room, strategy
):
    def declared():
        return db.run(
            "SELECT data_type, numeric_scale, character_maximum_length, datetime_precision"
            " FROM information_schema.columns WHERE table_name = 'narrow' AND column_name = 'v'"
            + (" AND table_schema = DATABASE()" if system == "mariadb" else "")
        )

    spelt = type_.replace("timestamp", "datetime") if system == "mariadb" else type_
    db.run(f"CREATE TABLE narrow (id int PRIMARY KEY, v {spelt})")
    before, options = declared(), {"destination_table": "narrow", "strategy": strategy}
    load([[{"id": 1, "v": fits}]], db, **options)
    assert declared() == before

    new = [{"id": 2, "v": needs_room}]
    if (system, type_) != ("duckdb", "varchar(3)"):  # It has no limit there.
        with pytest.raises(Misfit, match=r"table 'narrow', column 'v'.*frozen"):
            load([new], db, schema_contract="freeze", **options)
    load([new], db, destination_error_handler=lambda error: True, **options)
    kept = [] if strategy == "replace" else [{"id": 1, "v": fits}]
    assert read(db, table="narrow") == [*kept, *new]


def changed_by(system, *cases):
    marks = [servers] if system in ("postgres", "mariadb") else []
    return [pytest.param(system, *case, marks=marks) for case in cases]


@pytest.mark.parametrize(
    ("system", "type_", "value"),
    [
        *changed_by(
            "postgres",
            ("real", 0.1 + 0.2),
            ("numeric(5,2)", 1.005),
            ("numeric", "007"),
            ("int", "007"),
            ("date", datetime(2024, 1, 1, 5)),
            ("timestamp", datetime(2024, 1, 1, tzinfo=UTC)),
            ("money", "1.005"),
            ("numeric(3,1)[]", [1.25]),
            ("interval(0)", "00:00:01.5"),
            ("name", "x" * 64),
            ("jsonb", '{"a": 1, "a": 2}'),
            ("uuid", "not one"),
            ("inet", "not one"),
        ),
        *changed_by(
            "mariadb",
            ("float", 0.1 + 0.2),
            ("double(5,2)", 1.005),
            ("double", float("inf")),
            ("enum('a', 'b')", "A"),
            ("set('a', 'b')", "b,a"),
        ),
        *changed_by(
            "duckdb",
            ("real", 0.1 + 0.2),
            ("decimal(5,2)", 1.005),
            ("interval", "0.0000001 seconds"),
            ("int[]", [1.5]),
        ),
        *changed_by("sqlite", ("DATE", "soon")),
    ],
)
def test_a_column_that_would_change_a_value_refuses_it_and_the_remedy_works(
    db, load, read, type_, value
):
    db.run(f'CREATE TABLE t ("v" {type_})' if type_ == "DATE" else f"CREATE TABLE t (v {type_})")
    with pytest.raises(Misfit, match="table 't', column 'v'") as refusal:
        load([[{"v": value}]], db, strategy="append")
    assert read(db) == []
    remedy = json.loads(re.search(r"column_types=(\{.*?\})", str(refusal.value))[1])
    load([[{"v": value}]], db, strategy="append", column_types=remedy)
    expected = Collector()
    load([[{"v": value}]], expected, column_types=remedy)
    assert read(db) == expected.rows


@pytest.mark.parametrize(
    ("system", "type_", "value"),
    [
        *changed_by(
            "sqlite", ("DECIMAL(30,2)", Decimal("12345678901234567.89")), ("NUMERIC", "007")
        ),
        *changed_by("sqlite", ("DECIMAL(38,30)", Decimal(f"1.{1:030}"))),
        *changed_by("mariadb", ("text CHARACTER SET latin1", "😀"), ("mediumint", 2**30)),
        *changed_by("mariadb", ("char(5)", "a "), ("year", 69), ("binary(3)", b"a")),
        *changed_by("postgres", ("text", "a\0b")),
    ],
)
def test_other_changes_are_refused_by_name(db, load, read, type_, value):
    db.run(f"CREATE TABLE t (v {type_})")
    with pytest.raises(FerryError, match=r"['`]v['`]"):
        load([[{"v": value}]], db, strategy="append", schema_contract="freeze")
    assert read(db) == []


def test_a_decimal_can_gain_digits_from_load_to_load(db, load, read):
    load([[{"v": Decimal("1.5")}]], db)
    load([[{"v": Decimal("1.125")}]], db, strategy="append")
    assert read(db) == [{"v": Decimal("1.5")}, {"v": Decimal("1.125")}]


def test_a_zoned_time_loads_again_and_again(db, load, read):
    rows = [{"v": datetime(2050, 1, 1, tzinfo=UTC)}]
    for _ in range(2):
        load([rows], db, strategy="append")
    assert read(db, column_types={"v": "timestamptz"}) == rows * 2


def test_batches_of_different_types_share_one_that_holds_them_all(db, load, read):
    load([[{"a": None, "b": 1}], [{"a": 1, "b": 2**70}], [{"a": 0.5, "b": None}]], db)
    assert read(db) == [{"a": None, "b": 1}, {"a": 1, "b": 2**70}, {"a": 0.5, "b": None}]
    mixed = [[{"v": 1}], [{"v": "a"}]]
    with pytest.raises(Misfit, match="mixes bigint and text"):
        load(mixed, db, destination_table="u")
    load(mixed, db, destination_table="u", column_types={"v": "text"})
    assert read(db, table="u") == [{"v": "1"}, {"v": "a"}]


def test_arrow_batches_in_any_layout(db, load, read):
    table = pa.table(
        {
            "word": pa.array(["a", "b", "a"]).dictionary_encode(),
            "long": pa.array(["x", None, "z"], pa.large_string()),
            "at": pa.array([0, 1, 2], pa.timestamp("s", "Asia/Tokyo")),
            "small": pa.array([0, 1, 255], pa.uint8()),
        }
    )
    load(table.slice(1), db)
    assert read(db, column_types={"at": "timestamptz"}) == table.slice(1).to_pylist()


def test_sqlite_values_that_break_their_declared_type(new_database, load, read):
    source, twin, other = (new_database(system) for system in ("sqlite", "sqlite", "duckdb"))
    source.run("CREATE TABLE t (v INTEGER, w); INSERT INTO t VALUES (1, 1), ('n/a', 1.5), (2.5, 2)")
    load(source, twin)
    assert repr(twin.run("SELECT * FROM t")) == repr(source.run("SELECT * FROM t"))
    with pytest.raises(Misfit, match="column 'v'"):
        load(source, other)
    load(source, other, column_types={"v": "text"})
    assert other.run("SELECT * FROM t") == [("1", 1.0), ("n/a", 1.5), ("2.5", 2.0)]


@pytest.mark.parametrize(
    "value",
    [
        "'infinity'::date",
        "'-infinity'::timestamptz",
        "'24:00:00'::time",
        "170141183460469231731687303715884105727::hugeint",
        "interval '1 month 2 days'",
        "'01:02:03+05'::timetz",
        "'101'::bit",
        "'a'::enum('a', 'b')",
        "[[1.5::decimal(4,1)], NULL]",
        "{'a': 1, 'b c': ['x']}",
        "map {1: 'x'}",
        "[uuid '00000000-0000-0000-0000-000000000001']",
        "[1, 2]::int[2]",
        "'2024-01-01 00:00:00.123456789'::timestamp_ns",
    ],
)
def test_duckdb_keeps_its_own_types_and_values(new_database, load, value):
    source, twin = new_database("duckdb"), new_database("duckdb")
    source.run(f"CREATE TABLE t AS SELECT {value} AS v")
    for _ in range(2):
        load(source, twin, strategy="replace")
    query = "SELECT typeof(v), v::text FROM t"
    assert twin.run(query) == source.run(query)


def test_a_query_with_a_repeated_name_is_refused(db, load):
    db.run("CREATE TABLE t (id int)")
    with pytest.raises(FerryError, match=r"(?i)named 'id'|duplicate column name 'id'"):
        load(db, Collector(), sql="SELECT id, id FROM t")


def test_a_query_keeps_types_and_text(db, load, read):
    row = {"i": 1, "d": Decimal("1.50"), "s": "50%; --", "b": b"\xff", "t": datetime(2024, 1, 1)}
    load([[row]], db)
    assert read(db, sql="\ufeff-- all\r\nSELECT * FROM t WHERE s = '50%; --';\r\n") == [row]


def test_what_a_transform_makes_decides_the_columns(new_database, db, load, read):
    source = new_database("duckdb")
    source.run("CREATE TABLE t (ssn uuid NOT NULL, u uuid, f float)")

    def transform(rows):
        return [{"u": "hashed", "f": 0.1 if row["f"] else 0.1 + 0.2} for row in rows]

    load(source, db, strategy="append", transform=transform)
    source.run("INSERT INTO t SELECT uuid(), uuid(), (range < 16384)::float FROM range(16385)")
    load(source, db, strategy="append", transform=transform)
    assert {tuple(row.values()) for row in read(db)} == {("hashed", 0.1), ("hashed", 0.1 + 0.2)}


@pytest.mark.parametrize(
    "system", ["duckdb", *(pytest.param(s, marks=servers) for s in ("postgres", "mariadb"))]
)
def test_integers_make_room_for_a_fraction_but_a_key_is_never_respelt(db, load, read):
    load([[{"id": 1, "v": 2**60 + 1}]], db, primary_key="id")
    load([[{"id": 2, "v": 10.5}]], db, strategy="merge")
    assert [row["v"] for row in read(db)] == [2**60 + 1, Decimal("10.5")]
    with pytest.raises(Misfit, match="cannot be changed in place"):
        load([[{"id": "x"}]], db, strategy="merge", column_types={"id": "text"})


def test_duckdbs_memory_is_limited_unless_an_index_needs_it(new_database, load):
    db, setting = new_database("duckdb"), "SELECT current_setting('memory_limit')"
    with db.connect() as same_process:
        usual = same_process.execute(setting).fetchall()
        load([[{"id": 1}]], db)
        assert same_process.execute(setting).fetchall() != usual
        load([[{"id": 1}]], db, destination_table="keyed", strategy="merge", primary_key="id")
        assert same_process.execute(setting).fetchall() == usual


def test_narrow_rows_come_in_bounded_batches(db, load):
    load(pa.table({"n": range(40_000)}), db)
    batches = []
    load(db, Collector(), transform=lambda rows: batches.append(rows) or [])
    assert sorted(row["n"] for rows in batches for row in rows) == list(range(40_000))
    assert max(map(len, batches)) <= BATCH_ROWS
