"""A value that the real ingestr would change is refused, and the remedy brings it over."""

import json
import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_ferry.core.errors import ConfigError

INTO_T = {"destination_table": "t", "strategy": "replace"}
ANY_DATE = "SET sql_mode = 'ALLOW_INVALID_DATES';"
JSON = '{"b":1,  "a":2}'

# A type, a value that would change, and one that would not.
CASES = {
    "postgres": [
        ("date", "infinity", "2024-02-29"),
        ("timestamp", "-infinity", "2024-02-29 01:02:03.456789"),
        ("numeric(5,2)", "NaN", "1.25"),
        ("numeric", "Infinity", "1.123456789"),
        ("json", JSON, '{"a": 2, "b": 1}'),
        ("point", "(1,2)", None),
        ("int4range", "[1,3)", None),
        ("varbit", "101", None),
    ],
    "mariadb": [
        ("time", "24:00:00", "23:59:59"),
        ("time", "-01:00:00", "00:00:00"),
        ("time(6)", "01:02:03.500000", "01:02:03"),
        ("date", "0000-00-00", "2024-02-29"),
        ("date", "2023-02-29", "1000-01-01"),
        ("datetime", "2024-00-15 00:00:00", "9999-12-31 23:59:59"),
        ("json", JSON, '{"a": 2, "b": 1}'),
    ],
    "sqlite": [
        ("date", "03/04/2024", "2024-03-04"),
        ("date", "2024-03-04 10:30", "2024-02-29"),
        ("datetime", "2460000.5", "2024-03-04 01:02:03+00"),
        ("time", "01:02:03.5", "01:02:03"),
        ("boolean", "5", "true"),
        ("json", JSON, '{"a": 2, "b": 1}'),
    ],
}
CASES["mysql"] = CASES["mariadb"][:-1]


def literal(value):
    return "NULL" if value is None else f"'{value}'"


@pytest.mark.parametrize("kind", CASES)
def test_a_changed_value_is_refused(load, database, warehouse, kind):
    types, bad, good = zip(*CASES[kind], strict=True)
    names = [f"c{n}" for n in range(len(types))]
    columns = ", ".join(map("{} {}".format, names, types))
    script = ANY_DATE * (kind in ("mariadb", "mysql"))
    for table, values in ("bad", bad), ("good", good):
        script += f"CREATE TABLE {table} ({columns});"
        script += f"INSERT INTO {table} VALUES ({', '.join(map(literal, values))});"
    source = database(kind, script)
    casts = []
    for name in names:
        others = [other for other in names if other != name]
        with pytest.raises(ConfigError, match=f"in '{name}', and report success") as error:
            load(source, table="bad", exclude_columns=others, **INTO_T)
        casts += re.findall("select (.*) in sql", str(error.value))
    assert warehouse.run("SELECT to_regclass('t')") == [(None,)]

    as_text = ", ".join(f"{name}::text" for name in names)
    load(source, sql=f"SELECT {', '.join(casts)} FROM bad", **INTO_T)
    assert warehouse.run(f"SELECT {as_text} FROM t") == [bad]
    load(source, table="good", destination_table="good", strategy="replace")
    assert warehouse.run(f"SELECT {as_text} FROM good") == [good]


@pytest.mark.parametrize(
    ("kind", "declared", "value"),
    [("postgres", "timestamptz", "infinity"), ("mariadb", "time", "25:00")],
)
def test_only_the_rows_that_are_read_count(load, database, warehouse, kind, declared, value):
    source = database(
        kind,
        f"""CREATE TABLE s (at timestamp, v {declared});
        INSERT INTO s VALUES ('2026-01-01', NULL), ('2026-01-02', '{value}')""",
    )
    with pytest.raises(ConfigError, match="in 'v'"):
        load(source, sql="SELECT * FROM s", **INTO_T)
    day = {"table": "s", "incremental_key": "at", "interval_start": "2026-01-01", **INTO_T}
    with pytest.raises(ConfigError, match="in 'v'"):
        load(source, interval_end="2026-01-03", **day)
    assert load(source, interval_end="2026-01-02", **day)["rows"] == 1


def test_json_can_be_kept_as_text_or_given_up_to_jsonb(load, postgres, warehouse):
    postgres.run(f"CREATE DOMAIN doc AS json; CREATE TABLE s AS SELECT '{JSON}'::doc AS v")
    with pytest.raises(ConfigError, match='"v": "jsonb"'):
        load(postgres, table="s", **INTO_T)
    for asked, arrives in ("text", JSON), ("jsonb", '{"a": 2, "b": 1}'):
        load(
            postgres, table="s", column_types={"v": asked}, **INTO_T | {"destination_table": asked}
        )
        assert warehouse.run(f"SELECT v::text FROM {asked}") == [(arrives,)]


@pytest.mark.parametrize(("charset", "raw"), [("sjis", "8740"), ("cp1251", "d098")])
def test_bytes_that_are_no_character(load, mariadb, warehouse, charset, raw):
    mariadb.run(f"CREATE TABLE s (v varchar(5) CHARSET {charset}); INSERT INTO s VALUES ('Я?')")
    load(mariadb, table="s", **INTO_T)
    assert warehouse.run("SELECT v FROM t") == [("Я?",)]
    mariadb.run(f"UPDATE s SET v = x'{raw}'")
    for reading in {"table": "s"}, {"sql": "SELECT v FROM s"}:
        with pytest.raises(ConfigError, match=r"column 'v'.*no character") as error:
            load(mariadb, **reading, **INTO_T)
    [cast] = re.findall(r"CAST\(.*\)", str(error.value))
    load(mariadb, sql=f"SELECT {cast} v FROM s", destination_table="raw", strategy="replace")
    assert warehouse.run("SELECT v FROM raw") == [(bytes.fromhex(raw),)]


@pytest.mark.parametrize(
    ("kind", "declared", "value"),
    [
        ("postgres", "numeric", None),
        ("postgres", "json", None),
        ("postgres", "tstzrange", None),
        ("postgres", "numeric(5,2)", "NaN"),
        ("postgres", "time", "24:00"),
        ("postgres", "jsonb", '{"a": [9007199254740993]}'),
        ("postgres", "jsonb", "null"),
        ("mariadb", "time(3)", None),
        ("mariadb", "json", None),
        ("mariadb", "text CHARSET latin1", None),
        ("mariadb", "date", "0000-00-00"),
    ],
)
def test_a_capture_refuses_a_type_or_a_value(load, database, kind, declared, value):
    source = database(
        kind,
        f"""CREATE TABLE s (id int PRIMARY KEY, v {declared});
        INSERT INTO s VALUES (1, {literal(value)})""",
    )
    for table in "public.s" if kind == "postgres" else "s", "*":
        with pytest.raises(ConfigError, match=r"in 'v'.*exclude"):
            load(source, table=table, cdc=True)


def test_a_capture_is_refused_until_the_value_is_mended(load, postgres, warehouse):
    postgres.run("""
        CREATE TABLE s (id int PRIMARY KEY, v numeric(5,2), doc json, plain numeric);
        INSERT INTO s VALUES (1, 1.25, '{"b": 0.1, "a": 7}', 1)
    """)
    capture = {"table": "public.s", "cdc": True, "exclude_columns": "plain"}
    with pytest.raises(ConfigError, match="'v' that does not fit bigint"):
        load(postgres, **capture, column_types={"doc": "jsonb", "v": "bigint"})
    capture["column_types"] = {"doc": "jsonb", "id": "bigint"}
    load(postgres, **capture)
    postgres.run("UPDATE s SET v = 'NaN'")
    with pytest.raises(ConfigError, match=r"NaN.*mend"):
        load(postgres, **capture)
    postgres.run("UPDATE s SET v = 2.5")
    load(postgres, **capture)
    assert warehouse.run("SELECT v, doc FROM s") == [(Decimal("2.5"), {"a": 7, "b": 0.1})]


# A type, a value that does not fit it, one that does, and that one as it arrives.
CASTS = [
    ("bigint", "1.5", "9007199254740993", "9007199254740993"),
    ("int", "n/a", "-7.0", "-7"),
    ("smallint", "32768", "-32768", "-32768"),
    ("decimal(5,2)", "1.239", "999.990", "999.99"),
    ("decimal", "1.5", "15", "15"),
    ("float", "16777217", "0.1", "0.1"),
    ("double", "9007199254740993", "0.30000000000000004", "0.30000000000000004"),
    ("boolean", "2", "No", "false"),
    ("date", "03/04/2024", "2024-03-04 00:00", "2024-03-04"),
    ("time", "01:02:03.5", "01:02:03", "01:02:03"),
    ("timestamp", "2024-03-04 01:02 EST", "2024-03-04T01:02+01:00", "2024-03-04 00:02:00+00"),
    ("timestamp_ntz", "2024-03-04 01:02+01", "2024-03-04 01:02:03.5", "2024-03-04 01:02:03.5"),
    ("varchar(3)", "four", "Zoë", "Zoë"),
]


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "sqlite", "csv", "jsonl", "parquet"])
def test_a_value_that_does_not_fit_its_column_type(load, database, file, warehouse, kind):
    names = [f"c{n}" for n in range(len(CASTS))]
    types, bad, good, arriving = zip(*CASTS, strict=True)

    def holding(table, values):
        row = dict(zip(names, values, strict=True))
        contents = {
            "csv": f"{','.join(names)}\n{','.join(values)}\n",
            "jsonl": json.dumps(row),
            "parquet": {name: [value] for name, value in row.items()},
        }
        if kind in contents:
            return file(kind, contents[kind])
        columns, literals = " text, ".join(names), ", ".join(map(literal, values))
        script = f"CREATE TABLE {table} ({columns} text); INSERT INTO {table} VALUES ({literals})"
        return database(kind, script)

    source = holding("bad", bad)
    for name, type_ in zip(names, types, strict=True):
        asked = dict.fromkeys(names, "text") | {name: type_}
        with pytest.raises(ConfigError, match=f"in '{name}' to make it"):
            load(source, table="bad", column_types=asked, **INTO_T)
    with pytest.raises(ConfigError, match="in 'c0' to make it"):
        load(source, table="bad", column_types={"renamed": "int:c0"}, **INTO_T)
    asked = dict(zip(names, types, strict=True))
    load(holding("good", good), table="good", column_types=asked, **INTO_T)
    assert warehouse.run(f"SELECT {'::text, '.join(names)}::text FROM t") == [arriving]


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_no_date_is_guessed(load, file, warehouse, kind):
    guessed = ["03/04/2024", "3/4/24", "10:30", "10:30:15", "03-Apr-2024", "2024-03-04 note"]
    guessed += ["2024-03-04 01:02:03 EST", "2024-03-04 01:02:03.123456789", "Mar 4 2024 5:57 PM"]
    row = {f"c{n}": value for n, value in enumerate([*guessed, "2024-03-04", "1/2", "May"])}
    csv = f"{','.join(row)}\n{','.join(row.values())}\n"
    source, asked = file(kind, csv if kind == "csv" else json.dumps(row)), {}
    for _ in guessed:
        with pytest.raises(ConfigError, match="guess a date") as error:
            load(source, column_types=asked, **INTO_T)
        asked |= json.loads(re.findall("column_types=({.*})", str(error.value))[0])
    load(source, column_types=asked, **INTO_T)
    assert warehouse.run(f"SELECT {'::text, '.join(row)}::text FROM t") == [tuple(row.values())]


def test_a_date_among_text_is_text(load, file, warehouse):
    load(file("csv", "v\n03/04/2024\nsoon\n"), **INTO_T)
    assert warehouse.run("SELECT v FROM t ORDER BY 1") == [("03/04/2024",), ("soon",)]


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("csv", "id,v\n1, \n2,x\n", "NULL for the spaces in 'v' on line 2"),
        ("jsonl", '{"v": ""}\n{"v": "2024-03-04"}\n', "NULL for '' in 'v'"),
        ("jsonl", '{"v": 0.12345678901234567890123}\n', "round the number in 'v'"),
        ("jsonl", '{"v": "x"}\n{"v": true}\n', "respell true and false"),
    ],
)
def test_other_values_in_files(load, file, kind, content, message):
    with pytest.raises(ConfigError, match=message):
        load(file(kind, content), **INTO_T)


def test_periods_in_parquet(load, tmp_path):
    period = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    schema = pa.schema([pa.field("month", pa.int64(), metadata=period)])
    pq.write_table(pa.table([[648]], schema=schema), tmp_path / "s.parquet")
    with pytest.raises(ConfigError, match="periods in 'month'"):
        load(f"parquet://{tmp_path}/s.parquet", **INTO_T)


@pytest.mark.parametrize(("kind", "content"), [("csv", "v\n"), ("csv", "v\n\n \n"), ("jsonl", "")])
def test_a_file_without_rows_does_not_leave_the_old_ones(load, file, warehouse, kind, content):
    warehouse.run("CREATE TABLE t AS SELECT 'old' AS v")
    for options in INTO_T, INTO_T | {"strategy": "append", "full_refresh": True}:
        with pytest.raises(ConfigError, match=r"no rows.*column_types"):
            load(file(kind, content), **options)
    load(file(kind, content), column_types={"v": "text"}, **INTO_T)
    assert warehouse.run("SELECT v FROM t") == []
