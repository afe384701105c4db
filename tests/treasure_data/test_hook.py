import json
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import pytest
from airflow.providers.common.sql.operators.sql import (
    SQLColumnCheckOperator,
    SQLExecuteQueryOperator,
    SQLTableCheckOperator,
)
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowException
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.treasure_data.account import REGIONS, Account
from airflow_ferry.core.treasure_data.errors import JobFailed
from airflow_ferry.core.treasure_data.sql import bind
from airflow_ferry.hooks.connections import for_connection
from airflow_ferry.hooks.treasure_data import TreasureDataHook
from airflow_ferry.operators.mover import DataMoverOperator
from airflow_ferry.provider_info import get_provider_info
from airflow_ferry.testing.treasure_data import TreasureDataServer
from tests.treasure_data.driver import Task, fire

ON_TD = {"task_id": "t", "conn_id": "treasure_data_default", "database": "web"}


@pytest.fixture
def hook(td):
    return TreasureDataHook(database="web")


def test_sql_execute_query_operator(td, context, connect):
    connect(engine="hive", requests_per_second=5, retry_seconds=None)
    sql = "SELECT ms FROM visits WHERE path = %(path)s ORDER BY ms;"
    operator = SQLExecuteQueryOperator(sql=sql, parameters={"path": "/"}, **ON_TD)
    assert operator.execute(context) == [(10,), (20,)]
    assert td.jobs[0].type == "hive"


def test_checks(td, context):
    def check(least, condition):
        columns = {"ms": {"min": {"geq_to": least}, "null_check": {"equal_to": 0}}}
        SQLColumnCheckOperator(table="visits", column_mapping=columns, **ON_TD).execute(context)
        checks = {"rows": {"check_statement": condition}}
        SQLTableCheckOperator(table="visits", checks=checks, **ON_TD).execute(context)

    check(10, "COUNT(*) = 3")
    for failing in [(11, "COUNT(*) = 3"), (10, "COUNT(*) = 4")]:
        with pytest.raises(AirflowException, match="Test failed"):
            check(*failing)


@pytest.mark.parametrize(("least", "is_met"), [(30, True), (31, False)])
def test_sql_sensor(td, context, least, is_met):
    sql = "SELECT count(*) FROM visits WHERE ms >= %s"
    arguments = {"conn_id": "treasure_data_default", "hook_params": {"schema": "web"}}
    sensor = SqlSensor(task_id="t", sql=sql, parameters=[least], **arguments)
    assert bool(sensor.poke(context)) == is_met


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_data_frames(hook):
    frame = hook.get_df("SELECT path, ms FROM visits WHERE ms > %s ORDER BY ms", [10])
    assert frame.to_dict("list") == {"path": ["/", "/shop"], "ms": [20, 30]}
    chunks = hook.get_df_by_chunks("SELECT * FROM visits", chunksize=2)
    assert [len(chunk) for chunk in chunks] == [2, 1]
    assert list(hook.get_df("SELECT ms FROM visits WHERE ms < 0")) == ["ms"]


def test_statements_without_a_result(td, hook):
    hook.insert_rows("visits", [(5, "it's", 7)], ["time", "path", "ms"])
    assert hook.get_records("DELETE FROM visits WHERE ms > 7") is None
    assert hook.get_records("SELECT * FROM visits") == [(5, "it's", 7)]
    with pytest.raises(JobFailed, match="no_such"):
        hook.run("SELECT no_such")


@pytest.mark.parametrize("engine", ["trino", "hive"])
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.text("a'\"`\\%s(){}$;-/*\n\r\t é日0"))
@example(text="\\'; DROP TABLE visits; -- ${x} %s")
def test_text_parameters_stay_text(td, engine, text):
    hook = TreasureDataHook(database="web", engine=engine)
    assert hook.get_first("SELECT %s, %s", [text, 1]) == (text, 1)


def test_parameters_keep_their_values(hook):
    values = (None, True, -(2**63) + 1, 0.1, float("-inf"), Decimal("-0.00120"), Decimal("1E+3"))
    values += (b"\0\xff", date(2026, 1, 2), datetime(2026, 1, 2, 3, 4, 5, 678000), ["a", "b"])
    assert hook.get_first("SELECT " + ", ".join(["%s"] * len(values)), values) == values
    assert hook.get_first("SELECT 1-%s, 2 IN %s", [-1, (1, 2)]) == (2, True)


def test_a_percent_sign_that_is_no_placeholder_stays():
    sql = "SELECT 7 % 2, '%s', '{2}' /* %s */ FROM t WHERE a LIKE '%shop%' AND b = %s -- it's %s"
    assert bind("trino", sql, [1]) == sql.replace("b = %s", "b = 1")


@pytest.mark.parametrize(
    ("sql", "parameters"),
    [("%s, %s", [1]), ("'%s'", [1]), ("%(a)s", {"b": 1}), ("%s", "text"), ("%s", [object()])],
)
def test_parameters_that_do_not_match(sql, parameters):
    with pytest.raises(ConfigError, match="parameter"):
        bind("trino", sql, parameters)


def test_get_client(hook):
    with closing(hook.get_client()) as client:
        assert [table.name for table in client.tables("web")] == ["visits"]


def test_the_test_button_checks_the_key():
    with TreasureDataServer(api_key="1/" + "a" * 40) as server:
        right = server.connection() | {"extra": None}
        wrong = right | {"password": "1/" + "b" * 40}
        assert Connection(conn_id="c", **right).test_connection()[0] is True
        is_good, message = Connection(conn_id="c", **wrong).test_connection()
        assert (is_good, server.jobs) == (False, [])
        assert "Check the API key" in message


def test_the_form_names_every_region():
    forms = get_provider_info()["connection-types"]
    (form,) = [form for form in forms if form["connection-type"] == "treasure_data"]
    assert all(region in form["ui-field-behaviour"]["placeholders"]["host"] for region in REGIONS)


@pytest.mark.parametrize(
    ("host", "port", "endpoint"),
    [
        ("us01", None, "https://api.treasuredata.com"),
        (" Tokyo ", None, "https://api.treasuredata.co.jp"),
        ("EU01", None, "https://api.eu01.treasuredata.com"),
        ("api.ap02.treasuredata.com", None, "https://api.ap02.treasuredata.com"),
        ("http://127.0.0.1:8765/", None, "http://127.0.0.1:8765"),
        ("http://127.0.0.1", 8765, "http://127.0.0.1:8765"),
    ],
)
def test_hosts(host, port, endpoint):
    account = Account.from_settings(host, port, " 1/secret\n", {})
    assert (account.endpoint, account.api_key) == (endpoint, "1/secret")
    assert "secret" not in repr(account)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"host": "eu1"}, "Did you mean 'eu01'"),
        ({"host": None}, "Give a region"),
        ({"host": "1/" + "a" * 40}, "host is an API key, which belongs in its password.$"),
        ({"host": "ftp://x"}, "must be a region"),
        ({"password": None}, "API key"),
        ({"conn_type": "postgres"}, "has the type 'postgres'"),
        ({"extra": {"requests_per_second": "many"}}, "above zero"),
    ],
)
def test_a_wrong_connection_is_named(td, monkeypatch, change, complaint):
    monkeypatch.setenv("AIRFLOW_CONN_TD", json.dumps(td.connection() | change))
    with pytest.raises(ConfigError, match=f"connection 'td'.*{complaint}"):
        _ = TreasureDataHook("td").account


def test_no_proxy_is_kept(td, query, monkeypatch):
    with TreasureDataServer() as proxy:
        for name in ("HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "127.0.0.1")
        query().run()
        assert proxy.requests == []
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name)
        TreasureDataHook().test_connection()
        assert [request.path for request in proxy.requests] == ["/v3/user/show"]


def test_a_decimal_that_a_float_may_have_rounded_is_refused(td, hook):
    td.quirks.decimals_as_text = False
    assert hook.get_first("SELECT CAST('19.99' AS decimal(38,2))") == (Decimal("19.99"),)
    with pytest.raises(FerryError, match=r"'total'.*Cast its decimals to varchar"):
        hook.get_first("SELECT CAST('12345678901234567.89' AS decimal(38,2)) AS total")


def test_no_other_way_to_rows_gives_a_rounded_decimal(td, hook, query):
    td.quirks.decimals_as_text = False
    sql = "SELECT CAST('12345678901234567.89' AS decimal(38,2)) AS total"
    ways = [
        {"return_rows": True},
        {"store_last_results": True},
        {"callback": list, "results": True},
    ]
    for way in ways:
        with pytest.raises(FerryError, match="Cast its decimals to varchar"):
            query(sql, **way).run()
    with pytest.raises(FerryError, match="Cast its decimals to varchar"):
        list(hook.result_rows(td.jobs[0].id))
    as_text = query(f"SELECT CAST(total AS varchar) FROM ({sql})", return_rows=True)
    assert as_text.run() == [["12345678901234567.89"]]


@pytest.mark.parametrize("nest", ["ARRAY[{}]", "MAP(ARRAY['a'], ARRAY[{}])"])
def test_a_rounded_decimal_is_refused_inside_another_value(td, query, tmp_path, nest):
    td.quirks.decimals_as_text = False
    number = "CAST('12345678901234567.89' AS decimal(38,2))"
    task = query(f"SELECT {nest.format(number)} AS totals", return_rows=True)
    with pytest.raises(FerryError, match="Cast its decimals to varchar"):
        task.run()
    ends = {"source_conn_id": "treasure_data_default", "destination_uri": f"csv://{tmp_path}/a.csv"}
    with pytest.raises(FerryError, match="Cast its decimals to varchar"):
        Task(DataMoverOperator, job_id=td.jobs[0].id, strategy="replace", **ends).run()
    as_text = query(f"SELECT {nest.format(f'CAST({number} AS varchar)')}", return_rows=True)
    assert "12345678901234567.89" in str(as_text.run())


def test_a_wrong_key_names_its_connection_on_the_worker_and_in_the_trigger(td, query, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_TOKYO", json.dumps(td.connection()))
    td.hold()
    trigger = query(td_conn_id="tokyo").defer()
    monkeypatch.setenv("AIRFLOW_CONN_TOKYO", json.dumps({**td.connection(), "password": "1/bad"}))
    assert "password of the connection 'tokyo'" in fire(trigger)["message"]
    with pytest.raises(FerryError, match="password of the connection 'tokyo'"):
        query(td_conn_id="tokyo").run()


def test_a_comment_ends_at_a_carriage_return():
    assert bind("trino", "-- it's\rSELECT %s", [1]) == "-- it's\rSELECT 1"


def test_a_plain_server_behind_an_https_host_fails_at_once(td, monkeypatch):
    connection = td.connection(retry_seconds=2) | {"host": td.url.removeprefix("http://")}
    monkeypatch.setenv("AIRFLOW_CONN_TD", json.dumps(connection))
    with pytest.raises(FerryError, match="start the connection's host with http://"):
        TreasureDataHook("td", database="web").get_first("SELECT 1")


def test_the_forms_extras_do_no_harm_once_the_connection_has_another_type(monkeypatch):
    extra = {
        "engine": "hive",
        "requests_per_second": 5,
        "retry_seconds": None,
        "sslmode": "require",
    }
    connection = {"conn_type": "postgres", "host": "127.0.0.1", "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_CONVERTED", json.dumps(connection))
    assert for_connection("converted").endswith(":5432?sslmode=require")
