import json
import os
from base64 import b64decode, b64encode
from unittest import mock

import pytest
from airflow.sdk._shared.secrets_masker import redact as airflow_redact
from airflow.sdk._shared.secrets_masker import reset_secrets_masker
from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import ErrorResponse
from hypothesis import given
from hypothesis import strategies as st

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.uri import local_path, parse
from airflow_ferry.hooks import connections
from airflow_ferry.hooks.connections import (
    ConnectionLookupFailed,
    ConnectionNotFound,
    EmptyUri,
    NoUriForm,
    UnsupportedConnectionType,
    UnsupportedSetting,
    for_connection,
    refuse_password,
)
from airflow_ferry.hooks.ingestr import IngestrHook

pytestmark = pytest.mark.usefixtures("fresh_masker")

SERVER = {"host": "db", "login": "ann", "password": "a b+/", "schema": "shop"}
LOGIN = "ann:a%20b%2B%2F@"
PEM = "-----BEGIN PRIVATE KEY-----\nAb+/=\n-----END PRIVATE KEY-----\n"


@pytest.fixture
def fresh_masker():
    """Airflow's masker is global, and would hide these passwords from other tests' logs."""
    yield
    reset_secrets_masker()


def uri_of(conn_type, extra=None, **fields):
    stored = json.dumps({"conn_type": conn_type, "extra": extra, **fields})
    with mock.patch.dict(os.environ, AIRFLOW_CONN_IT=stored):
        return for_connection("it", " source ")


@pytest.mark.parametrize(
    ("conn_type", "extra", "expected"),
    [
        ("postgres", {"iam": False, "cursor": "x"}, f"postgresql://{LOGIN}db:5432/shop"),
        (
            "postgres",
            {"sslmode": "verify-full", "options": "-c a=b", "sqlalchemy_query": {"sslcert": "/c"}},
            f"postgresql://{LOGIN}db:5432/shop?sslmode=verify-full&options=-c%20a%3Db&sslcert=%2Fc",
        ),
        ("redshift", {}, f"redshift://{LOGIN}db:5439/shop?sslmode=verify-ca"),
        ("redshift", {"ssl": False}, f"redshift://{LOGIN}db:5439/shop?sslmode=disable"),
        ("mysql", {"charset": "utf8mb4"}, f"mysql://{LOGIN}db:3306/shop?charset=utf8mb4"),
        ("mysql", {"ssl_mode": "REQUIRED"}, f"mysql://{LOGIN}db:3306/shop?tls=skip-verify"),
        ("mysql", {"ssl_mode": "verify_identity"}, f"mysql://{LOGIN}db:3306/shop?tls=true"),
        (
            "mysql",
            {"ssl": '{"ca": "ca.pem"}', "ssl_mode": "VERIFY_CA"},
            f"mysql://{LOGIN}db:3306/shop?ssl_ca=ca.pem&ssl_mode=VERIFY_CA",
        ),
        ("mysql", {"flavor": "mariadb"}, f"mariadb://{LOGIN}db:3306/shop"),
        (
            "mssql",
            {"encryption": "require", "driver": "D"},
            f"mssql://{LOGIN}db:1433/shop?driver=D&encrypt=true",
        ),
        ("mongo", {"ssl": "True"}, f"mongodb://{LOGIN}db:27017/shop?ssl=true"),
        (
            "mongo",
            {"srv": True, "allow_insecure": True},
            f"mongodb+srv://{LOGIN}db/shop?tlsAllowInvalidCertificates=true",
        ),
        (
            "snowflake",
            {"account": "acme", "region": "eu", "database": "D", "extra__snowflake__role": "R"},
            f"snowflake://{LOGIN}acme.eu/D/shop?role=R",
        ),
        (
            "databricks",
            {"token": "dapi1", "http_path": "/sql/1"},
            "databricks://token:dapi1@db?schema=shop&http_path=%2Fsql%2F1",
        ),
        ("clickhouse", {}, f"clickhouse://{LOGIN}db:9000/shop?http_port=8123&secure=0"),
        (
            "clickhouse",
            {"secure": True, "verify": False},
            f"clickhouse://{LOGIN}db:9440/shop?http_port=8443&secure=1&skip_verify=true",
        ),
        ("oracle", {}, f"oracle://{LOGIN}db:1521/?service_name=shop"),
        ("oracle", {"sid": "XE"}, f"oracle://{LOGIN}db:1521/XE"),
        ("trino", {"protocol": "https"}, f"trino://{LOGIN}db:8080/hive/shop?http_scheme=https"),
        ("duckdb", {}, "motherduck://shop?token=a%20b%2B%2F"),
        ("duckdb", {"database": "/data/x.duckdb"}, "duckdb:////data/x.duckdb"),
    ],
)
def test_a_server(conn_type, extra, expected):
    assert uri_of(conn_type, extra, **SERVER) == expected


@pytest.mark.parametrize(
    ("conn_type", "fields", "extra", "expected"),
    [
        ("postgres", {"host": "::1", "port": 6432}, {}, "postgresql://[::1]:6432"),
        ("postgres", {"host": " db:6432 "}, {}, "postgresql://db:6432"),
        (
            "postgres",
            {"host": "/run/pg", "port": 1, "schema": "x"},
            {},
            "postgresql:///x?port=1&host=%2Frun%2Fpg",
        ),
        ("mongo", {"host": "a:1,b:2"}, {"replicaSet": "r"}, "mongodb://a:1,b:2/?replicaSet=r"),
        ("sqlite", {"host": "/data/x.db"}, {}, "sqlite:////data/x.db"),
        ("sqlite", {"schema": "data/x.db"}, {}, "sqlite:////data/x.db"),
        ("csv", {"host": "/data/x.csv"}, {"delimiter": ";"}, "csv:///data/x.csv?delimiter=%3B"),
        ("fs", {}, {"path": "/data/x.parquet"}, "parquet:///data/x.parquet"),
        (
            "gcpbigquery",
            {},
            {"project": "p", "location": "EU", "key_path": "k", "num_retries": 5},
            "bigquery://p?credentials_path=k&location=EU",
        ),
        (
            "google_cloud_platform",
            {},
            {"ingestr_scheme": "gs", "project": "p", "key_path": "k"},
            "gs://?credentials_path=k&credentials_file=k",
        ),
        (
            "aws",
            {"login": "ID", "password": "a+b"},
            {"region_name": "eu", "service_config": {"s3": {"endpoint_url": "e"}}},
            "s3://?access_key_id=ID&secret_access_key=a%2Bb&endpoint_url=e&region=eu",
        ),
        (
            "athena",
            {},
            {"s3_staging_dir": "b", "work_group": "w", "aws_session_token": "t"},
            "athena://?bucket=b&session_token=t&workgroup=w",
        ),
        (
            "databricks",
            {"host": "https://ws/", "login": "id", "password": "s"},
            {"service_principal_oauth": True},
            "databricks://ws?client_id=id&client_secret=s",
        ),
        (
            "kafka",
            {},
            {"bootstrap.servers": "a:1,b:2", "group.id": "g", "security.protocol": "SASL_SSL"},
            "kafka://?bootstrap_servers=a%3A1%2Cb%3A2&group_id=g&security_protocol=SASL_SSL",
        ),
        ("sftp", {"host": "h", "login": "u"}, {"key_file": "k"}, "sftp://u@h:22?key_file=k"),
        ("ingestr", {"password": "stripe:?a=1\n"}, {"api_key": "k&"}, "stripe://?a=1&api_key=k%26"),
    ],
)
def test_other_shapes(conn_type, fields, extra, expected):
    assert uri_of(conn_type, extra, **fields) == expected


def test_keys_survive_byte_for_byte(tmp_path):
    (tmp_path / "key.p8").write_text(PEM)
    for key in (
        {"private_key_content": PEM},
        {"private_key_content": b64encode(PEM.encode()).decode()},
        {"private_key_file": str(tmp_path / "key.p8")},
    ):
        uri = parse(uri_of("snowflake", {"account": "a", **key}, login="ann", password="phrase"))
        assert uri.password is None
        assert uri.params == {"private_key": PEM, "private_key_passphrase": "phrase"}
    keyfile = {"project_id": "p", "private_key": PEM}
    uri = parse(uri_of("google_cloud_platform", {"keyfile_dict": json.dumps(keyfile)}))
    assert (uri.host, json.loads(b64decode(uri.params["credentials_base64"]))) == ("p", keyfile)


@pytest.mark.parametrize("conn_type", ["postgres", "redshift", "mysql", "mssql", "mongo"])
@given(user=st.text(min_size=1), password=st.text(min_size=1), database=st.text(min_size=1))
def test_any_user_password_and_database_survive(conn_type, user, password, database):
    with mock.patch.object(connections, "mask_secret"):  # recompiles every mask each time
        uri = parse(uri_of(conn_type, host="db", login=user, password=password, schema=database))
    assert (uri.username, uri.password, uri.path[1:]) == (user, password, database)


def test_a_file_keeps_its_name():
    assert str(local_path(uri_of("sqlite", host="/data/a%20b?c=1 #.db"))) == "/data/a%20b?c=1 #.db"


@pytest.mark.parametrize(
    ("conn_type", "name", "value"),
    [
        ("postgres", "iam", True),
        ("redshift", "iam", "true"),
        ("mysql", "iam", True),
        ("mysql", "ssl", {"cipher": "hunter22"}),
        ("mysql", "ssl_mode", "hunter22"),
        ("mssql", "conn_properties", "hunter22"),
        ("aws", "aws_session_token", "hunter22"),
        ("aws", "role_arn", "hunter22"),
        ("aws", "verify", False),
        ("google_cloud_platform", "impersonation_chain", "hunter22"),
        ("gcpbigquery", "key_secret_name", "hunter22"),
        ("clickhouse", "ca_cert", "hunter22"),
        ("oracle", "dsn", "hunter22"),
        ("trino", "verify", "/hunter22.pem"),
        ("trino", "auth", "kerberos"),
        ("kafka", "ssl.ca.location", "hunter22"),
        ("sftp", "host_key", "hunter22"),
        ("sftp", "no_host_key_check", False),
        ("sqlite", "mode", "ro"),
    ],
)
def test_a_setting_without_a_uri_form_is_refused_by_name(conn_type, name, value):
    needed = {"kafka": {"bootstrap.servers": "k", "group.id": "g"}}.get(conn_type, {})
    needed = {"project": "p"} if conn_type.startswith("g") else needed
    host = None if conn_type == "aws" else "db"
    with pytest.raises(UnsupportedSetting, match=f"source connection 'it'.*{name}") as error:
        uri_of(conn_type, {**needed, name: value}, host=host)
    assert "hunter22" not in str(error.value)


def test_broken_extras_are_not_taken_for_none():
    with pytest.raises(UnsupportedSetting, match="'extra' is not a JSON object"):
        uri_of("postgres", "{'sslmode': 'require'}", **SERVER)


def test_a_bare_key_in_an_ingestr_connection_is_not_shown():
    with pytest.raises(UnsupportedSetting, match="not a URI") as error:
        uri_of("ingestr", password="sk_hunter22")
    assert "hunter22" not in str(error.value)


def test_the_five_failures(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_BROKEN", "postgres://ann:hunter22/x@db")
    with pytest.raises(ConnectionLookupFailed, match="resolve the connection 'broken'") as error:
        for_connection("broken")
    assert "hunter22" not in str(error.value)
    with pytest.raises(ConnectionNotFound, match=r"source connection 'x' was not found.*Backend"):
        for_connection("x", "source")
    with pytest.raises(UnsupportedConnectionType, match=r"'smtp'.*not supported by ingestr"):
        uri_of("smtp", host="mail")
    with pytest.raises(UnsupportedSetting, match="Could not get the URI"):
        uri_of("postgres", {"iam": True}, host="db")
    with pytest.raises(EmptyUri, match="is empty"):
        uri_of("mysql")
    assert set(NoUriForm.__subclasses__()) == {UnsupportedConnectionType, UnsupportedSetting}


def test_a_uri_passed_as_an_id_is_not_shown():
    with pytest.raises(ConnectionNotFound, match=r"mysql://ann:\*\*\*@db"):
        for_connection("mysql://ann:hunter22@db")


def test_a_backend_that_is_down_is_not_called_not_found():
    backend = mock.Mock(**{"get_connection.side_effect": TimeoutError("the vault is sealed")})
    loader = "airflow.sdk.execution_time.supervisor.ensure_secrets_backend_loaded"
    with (
        mock.patch(loader, return_value=[backend]),
        pytest.raises(ConnectionLookupFailed, match="the vault is sealed"),
    ):
        for_connection("x")


def test_an_api_server_that_is_down_is_not_called_not_found(monkeypatch):
    down = AirflowRuntimeError(ErrorResponse(error=ErrorType.API_SERVER_ERROR))
    supervisor = mock.Mock(**{"send.side_effect": down})
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", supervisor, raising=False)
    with pytest.raises(ConnectionLookupFailed, match="API_SERVER_ERROR"):
        for_connection("x")


def test_airflow_masks_the_encoded_secrets(monkeypatch):
    stored = {"conn_type": "ingestr", "password": "x://h", "extra": {"write_key": "k/e y+22"}}
    monkeypatch.setenv("AIRFLOW_CONN_INGESTR_DEFAULT", json.dumps(stored))
    assert airflow_redact(uri_of("mysql", **SERVER)) == "mysql://ann:***@db:3306/shop"
    assert airflow_redact(IngestrHook().get_uri()).endswith("?write_key=***")


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://ann:hunter22@db/shop",
        "postgresql://ann:{{ var.value.password }}@db/shop",
        "postgresql://ann:hunter22/@{{ params.host }}/shop",
        "stripe:?api_key=hunter22",
    ],
)
def test_a_uri_field_refuses_a_secret(uri):
    with pytest.raises(ConfigError, match=r"source_uri holds a password.*source_conn_id") as error:
        refuse_password("source_uri", uri)
    assert "hunter22" not in str(error.value)


def test_a_uri_field_takes_templates():
    assert refuse_password("source_uri", "postgresql://{{ a[1:] }}@db:{{ b }}/shop") is None
