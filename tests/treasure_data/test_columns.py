"""The columns that a load makes and finds: their types, aliases and names."""

import json
import re
from decimal import Decimal

import httpx
import pyarrow as pa
import pytest
import tdclient

from airflow_ferry.core.errors import FerryError
from airflow_ferry.operators.treasure_data import TreasureDataDdlOperator
from tests.treasure_data.driver import Task, fire
from tests.treasure_data.test_load import both_strategies, is_tidy, load

PEOPLE = [["Full Name", "string", "full_name"], ["n", "double", "score"]]


@pytest.fixture
def official(td):
    with tdclient.Client(td.api_key, endpoint=f"{td.url}/") as client:
        yield client


@pytest.fixture
def api(td):
    headers = {"Authorization": f"TD1 {td.api_key}"}
    with httpx.Client(base_url=f"{td.url}/v3", headers=headers, trust_env=False) as client:
        yield client


@pytest.fixture
def schema(api):
    return lambda table: json.loads(api.get(f"/table/show/web/{table}").json()["schema"])


@pytest.fixture
def people(official):
    official.create_log_table("web", "people")
    official.api.update_schema("web", "people", json.dumps(PEOPLE))


def decimals(precision, scale, *values):
    return pa.array(map(Decimal, values), pa.decimal128(precision, scale))


def advice(error):
    return json.loads(re.search(r"rename_columns=(\{.*\})", str(error.value))[1])


@pytest.mark.parametrize(
    ("precision", "scale", "value", "kind"),
    [
        (5, 0, "-99999", "long"),
        (18, 0, "999999999999999999", "long"),
        (19, 0, "9999999999999999999", "string"),
        (5, 2, "9.99", "double"),
        (15, 2, "-9999999999999.99", "double"),
        (15, 15, "0.123456789012345", "double"),
        (16, 2, "9.99", "string"),
    ],
)
def test_a_decimal_goes_by_its_declared_type(td, schema, precision, scale, value, kind):
    load(pa.table({"n": decimals(precision, scale, value)}), destination_table="web.sums").run()
    assert schema("sums") == [["n", kind]]
    assert td.query("SELECT n FROM web.sums") == [
        ({"long": int, "double": float}.get(kind, str)(value),)
    ]


def test_prices_from_postgres_are_numbers_in_a_query(td, query, postgres, monkeypatch):
    postgres.run(
        "CREATE TABLE sales (price numeric(5,2)); INSERT INTO sales VALUES (9.99), (11.99)"
    )
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", postgres.uri)
    shop = {"source": None, "source_conn_id": "shop"}
    load(**shop, table="sales", destination_table="web.sales").run()
    sql = "SELECT max(price), round(sum(price), 2) FROM sales"
    assert query(sql, return_rows=True).run() == [[11.99, 21.98]]


def test_a_number_without_a_precision_is_text_until_it_is_given_one(td, postgres, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", postgres.uri)

    def append(value, table, **arguments):
        shop = {"source": None, "source_conn_id": "shop", "sql": f"SELECT {value}::numeric AS n"}
        load(**shop, destination_table=table, **arguments).run()
        return td.query(f"SELECT n FROM {table} ORDER BY 1")

    append("9.99", "web.exact")
    assert append("0.12345678901234567", "web.exact") == [("0.12345678901234567",), ("9.99",)]
    assert append("9.99", "web.sums", column_types={"n": "decimal(15,2)"}) == [(9.99,)]


def test_prices_from_a_text_file_go_by_their_values(td, tmp_path):
    (tmp_path / "prices.csv").write_text("price,fine\n9.99,0.12345678901234567891\n11.90,\n")
    load(source_uri=f"csv://{tmp_path}/prices.csv", destination_table="web.filed").run()
    assert td.query("SELECT max(price), max(fine) FROM web.filed") == [
        (11.9, "0.12345678901234567891")
    ]


@both_strategies
def test_a_column_that_is_there_keeps_its_type(td, schema, strategy):
    before = schema("visits")
    load(pa.table({"path": decimals(5, 2, "9.90"), "ms": decimals(5, 2, "7")}), strategy).run()
    assert schema("visits") == before
    assert td.query("SELECT path FROM web.visits WHERE ms = 7") == [("9.90",)]


@both_strategies
@pytest.mark.parametrize(
    ("old", "new"), [(1, decimals(5, 2, "9.99")), (0.5, decimals(20, 2, "123456789012345678.91"))]
)
def test_a_value_that_its_column_would_change_is_refused(td, strategy, old, new):
    td.seed("web.sums", [{"n": old}])
    with pytest.raises(FerryError, match=r"column 'n'.*rename_columns"):
        load(pa.table({"n": new}), strategy, destination_table="web.sums").run()
    assert td.query("SELECT n FROM web.sums") == [(old,)]
    renamed = {"rename_columns": {"n": "exact"}, "destination_table": "web.sums"}
    load(pa.table({"n": new}), strategy, **renamed).run()
    assert Decimal(str(*td.query("SELECT max(exact) FROM web.sums")[0])) == new[0].as_py()


def test_an_append_fits_a_column_that_is_retyped_meanwhile(td, official):
    td.seed("web.sums", [{"n": 0.5}])
    td.hold()
    task = load([{"n": 1.5}], destination_table="web.sums")
    trigger = task.defer()
    official.api.update_schema("web", "sums", '[["n", "long"]]')
    td.release()
    with pytest.raises(FerryError, match="is a long"):
        task.run(fire(trigger))
    assert td.query("SELECT count(*) FROM web.sums") == [(1,)]


def test_a_replace_keeps_the_tables_columns_and_retention(td, official, schema):
    before = schema("visits")
    official.update_expire("web", "visits", 30)
    with pytest.raises(FerryError, match="no column 'extra'"):
        load([{"extra": 1}], "replace", schema_contract="freeze").run()
    load([{"ms": 1, "path": "/private"}], "replace", exclude_columns=["path"]).run()
    assert schema("visits") == before
    assert td.query("SELECT path, ms FROM web.visits") == [(None, 1)]
    assert official.table("web", "visits").expire_days == 30


def test_sql_uses_the_alias_and_records_the_name(td, people, query, schema):
    td.seed("web.people", [{"Full Name": "Ann", "n": 1.5, "Home Town": "Oslo"}])
    query("SELECT 'Bob' AS full_name", insert_into="people").run()
    task = query("SELECT full_name, score, home_town FROM people ORDER BY 1", return_rows=True)
    assert task.run() == [["Ann", 1.5, "Oslo"], ["Bob", None, None]]
    assert schema("people") == [*PEOPLE, ["Home Town", "string", "home_town"]]


def test_a_new_alias_keeps_the_columns_values(td, people, official):
    td.seed("web.people", [{"Full Name": "Ann", "n": 1.5}])
    swapped = [["Full Name", "string", "score"], ["n", "double", "full_name"]]
    official.api.update_schema("web", "people", json.dumps(swapped))
    assert td.query("SELECT score, full_name FROM web.people") == [("Ann", 1.5)]


@both_strategies
@pytest.mark.parametrize("names", [("full_name", "score"), ("Full Name", "n")])
def test_a_load_finds_a_column_by_its_alias_or_name(td, people, schema, strategy, names):
    row = {**dict(zip(names, ("Ann", 2), strict=True)), "age": 30}
    load([row], strategy, destination_table="web.people").run()
    assert schema("people") == [*PEOPLE, ["age", "long"]]
    assert td.query("SELECT full_name, score, age FROM web.people") == [("Ann", 2.0, 30)]


def test_an_alias_goes_before_another_columns_name(td, people, official):
    retired = [["n", "string", "old_n"], ["n2", "long", "n"]]
    official.api.update_schema("web", "people", json.dumps(retired))
    load([{"n": 2}], destination_table="web.people").run()
    assert td.query("SELECT old_n, n FROM web.people") == [(None, 2)]


def test_two_columns_for_one_are_refused(td, people):
    with pytest.raises(FerryError, match=r"'score' and 'n'.*exclude_columns"):
        load([{"score": 1, "n": 2}], destination_table="web.people").run()


def test_an_append_finds_an_alias_that_appears_meanwhile(td, people, schema):
    td.hold()
    task = load([{"home_town": "Oslo"}], destination_table="web.people")
    trigger = task.defer()
    td.seed("web.people", [{"Home Town": "Rome"}])
    td.release()
    task.run(fire(trigger))
    assert td.query("SELECT home_town FROM web.people ORDER BY 1") == [("Oslo",), ("Rome",)]
    assert len(schema("people")) == 3


def test_append_schema_takes_json_as_the_java_client_sends_it(api, schema):
    path = "/table/append-schema/web/visits"
    assert api.post(path, data={"schema": '[["a", "long"]]'}).status_code == 422
    assert api.post(path, json={"schema": [["A b", "long"]]}).is_success
    load([{"ours": 1}]).run()
    assert schema("visits")[-2:] == [["A b", "long", "a_b"], ["ours", "long"]]


@both_strategies
def test_the_longest_names_load(td, query, strategy):
    database, table, column = "d" * 128, "t" * 128, "c" * 128
    td.create_database(database)
    load([{column: 1}], strategy, destination_table=f"{database}.{table}").run()
    query(f"SELECT {column} + 1 AS n FROM {table}", database=database, create_table=table).run()
    assert td.query(f"SELECT n FROM {database}.{table}") == [(2,)]


def test_a_longer_table_name_is_refused_before_any_change(td):
    for task in (
        load(destination_table="web." + "t" * 129),
        Task(TreasureDataDdlOperator, drop_tables="web.visits", create_tables="web." + "t" * 129),
    ):
        with pytest.raises(FerryError, match="3 to 128"):
            task.run()
    assert td.jobs == []
    assert is_tidy(td)


def test_the_advised_names_load(td):
    names = ["c" * 129, "c" * 130, "Id", "ID", "id", "Time", "7" * 128, "was"]
    rows, given = [{name: n for n, name in enumerate(names)}], {"was": "Is Now"}
    with pytest.raises(FerryError, match="128") as error:
        load(rows, destination_table="web.wide", rename_columns=given).run()
    load(rows, destination_table="web.wide", rename_columns=advice(error)).run()
    assert td.query("SELECT * EXCLUDE (time) FROM web.wide") == [tuple(range(len(names)))]
