from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.uri import (
    cdc,
    cdc_scheme,
    local_path,
    local_uri,
    normalize,
    parse,
    with_params,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("stripe:?api_key=k", "stripe://?api_key=k"),
        ("csv:/data/x.csv", "csv:///data/x.csv"),
        ("sqlite:////data/x.db", "sqlite:////data/x.db"),
        ("db:5432", "db://5432"),
        ("orders", "orders"),
    ],
)
def test_normalize(text, expected):
    assert normalize(text) == expected


@given(st.text(alphabet=st.sampled_from("ab:/?@ é")))
def test_normalize_is_idempotent(text):
    assert normalize(normalize(text)) == normalize(text)


def test_parse_decodes_all_but_the_query():
    uri = parse("Ps_MySQL://me%40srv:a+b%20c@[::1]:3307/my%2Fdb?tls=true&note=a+b%26&blank=")
    assert (uri.scheme, uri.username, uri.password) == ("Ps_MySQL", "me@srv", "a+b c")
    assert (uri.host, uri.hostname, uri.port) == ("[::1]:3307", "::1", 3307)
    assert (uri.path, uri.database) == ("/my/db", "my/db")
    assert uri.query == "tls=true&note=a+b%26&blank="
    assert uri.params == {"tls": "true", "note": "a b&", "blank": ""}


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("s3://?region=eu", (None, None, "", None)),
        ("trino://ann@Lake", ("ann", None, "Lake", None)),
        ("mysql://ann:@db", ("ann", "", "db", None)),
        ("mysql://me@srv:p@ss:x@db:1/shop", ("me@srv", "p@ss:x", "db:1", 1)),
        ("postgresql://db:5432/shop?user=me@srv", (None, None, "db:5432", 5432)),
        ("mongodb://a:1,b:2/shop", (None, None, "a:1,b:2", 2)),
    ],
)
def test_parse_finds_the_credentials_and_the_server(text, parts):
    uri = parse(text)
    assert (uri.username, uri.password, uri.host, uri.port) == parts


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ann:hunter22@db/shop", "no scheme"),
        ("s3:?secret_access_key=hunter22", "no scheme"),
        ("host=db password=hunter22", "no scheme"),
        ("postgresql://ann:hunter22@db:five/shop", "port"),
        ("postgresql://ann:hunter22", "port"),
        ("postgresql://ann:hunter22/shop", "port"),
        ("postgresql://ann:hunter22/x@db/shop", "percent-encode"),
        ("postgresql://ann:1234#hunter22@db/shop", "percent-encode"),
        ("postgresql://ann:1234?hunter22@db/shop", "percent-encode"),
        ("postgresql://ann:x@y/hunter22@db/shop", "percent-encode"),
        ("postgresql://ann:hunter22 x@db/shop", "space"),
        ("postgresql://ann:hunter22%@db/shop", "%25"),
        ("postgresql://ann:hunter22@db/shop\n", "control character"),
        ("stripe://?api_key=abc#hunter22", "%23"),
    ],
)
@pytest.mark.parametrize("function", [parse, cdc])
def test_a_malformed_uri_gets_its_cause_and_shows_no_password(function, text, cause):
    with pytest.raises(ConfigError, match=cause) as error:
        function(text)
    assert "hunter22" not in str(error.value)
    assert error.value.__cause__ is None


def test_repr_shows_no_secret():
    shown = repr(parse("snowflake://ann:hunter22@acme/db?role=r&private_key=PEMPEM"))
    assert shown == "Uri('snowflake://ann@acme/db?role=r&private_key=***')"


CDC_SCHEMES = {
    "postgres": "postgres+cdc",
    "postgresql": "postgres+cdc",
    "postgresql+psycopg2": "postgres+cdc",
    "postgresql+cdc": "postgresql+cdc",
    "mysql+pymysql": "mysql+pymysql+cdc",
    "mysql+mysqldb": "mysql+cdc",
    "mariadb+mariadbconnector": "mariadb+cdc",
    "vitess": "vitess+cdc",
    "ps_mysql": "ps_mysql+cdc",
    "mongodb+srv": "mongodb+srv+cdc",
    "mssql+pyodbc": "mssql+cdc",
    "azuresql": "azuresql+cdc",
}


@pytest.mark.parametrize(("scheme", "expected"), CDC_SCHEMES.items())
def test_cdc_changes_only_the_scheme(scheme, expected):
    rest = "://a%40b:p%2f+@db:1/x?b=2&a=%7e+1"
    assert cdc_scheme(scheme) == expected
    assert cdc(scheme + rest) == expected + rest


@pytest.mark.parametrize("scheme", ["sqlite", "redshift", "PostgreSQL", ""])
def test_a_system_without_cdc(scheme):
    assert cdc_scheme(scheme) is None
    with pytest.raises(ConfigError, match=f"'{scheme}' does not support change data capture"):
        cdc(f"{scheme}://db/shop")


@given(
    st.sampled_from(list(CDC_SCHEMES)),
    st.from_regex(r"(\w+:\w*@)?\w+/\w*\?[\w=&+]*", fullmatch=True),
)
def test_cdc_is_idempotent(scheme, rest):
    once = cdc(f"{scheme}://{rest}")
    assert cdc(once) == once


def test_with_params_replaces_adds_and_keeps():
    uri = with_params("pg://db/x?slot=old&a=%7e+1", {"slot": "new one", "b": "&"})
    assert uri == "pg://db/x?a=%7e+1&slot=new%20one&b=%26"


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("csv:///data/x.csv", "/data/x.csv"),
        ("csv:///x.csv", "/x.csv"),
        ("csv:////data/x.csv", "/data/x.csv"),
        ("jsonl://data/x.jsonl", "data/x.jsonl"),
        ("parquet://x.parquet", "x.parquet"),
        ("csv://~/x.csv", Path.home() / "x.csv"),
        ("sqlite:///x.db", "x.db"),
        ("sqlite:///./data/x.db", "data/x.db"),
        ("sqlite:///../x.db", "../x.db"),
        ("sqlite:///data/x.db", "/data/x.db"),
        ("sqlite:////x.db", "/x.db"),
        ("duckdb:////data/x.duckdb", "/data/x.duckdb"),
        ("duckdb://data/x.duckdb", "data/x.duckdb"),
        ("csv:///data/Q1 sales #2 (final).csv", "/data/Q1 sales #2 (final).csv"),
        ("csv:///data/Q1%20sales+tax.csv", "/data/Q1 sales+tax.csv"),
        ("csv:///data/100% done%20.csv", "/data/100% done%20.csv"),
        ("csv:///data/5%fee.csv", "/data/5%fee.csv"),
        ("csv://2026-01-01T00:00@eu.csv", "2026-01-01T00:00@eu.csv"),
        ("csv:///data/day=1/part-?[0-9]*.csv", "/data/day=1/part-?[0-9]*.csv"),
        ("csv:///data/part-?.csv?delimiter=;", "/data/part-?.csv"),
    ],
)
def test_local_path(uri, path):
    assert local_path(uri) == Path(path)


@pytest.mark.parametrize("delimiter", [";", "|", "#", "\t", "?"])
def test_a_file_option_may_be_typed_as_it_is(delimiter):
    uri = parse(f"csv:///x.csv?delimiter={delimiter}&encoding=cp1252")
    assert uri.params == {"delimiter": delimiter, "encoding": "cp1252"}


def test_a_downloaded_name_with_an_escape_is_found_unless_it_is_ambiguous(tmp_path):
    downloaded = tmp_path / "a%20b.csv"
    downloaded.touch()
    assert local_path(f"csv://{downloaded}") == downloaded
    (tmp_path / "a b.csv").touch()
    with pytest.raises(ConfigError, match="both exist"):
        local_path(f"csv://{downloaded}")
    assert local_path(f"csv://{tmp_path}/a%2520b.csv") == downloaded


@given(st.sampled_from(["csv", "sqlite"]), st.text("a1f%?#=& é*@:", min_size=1))
def test_any_file_name_survives_its_uri(scheme, name):
    assert local_path(local_uri(scheme, Path("/data", name))) == Path("/data", name)


@pytest.mark.parametrize("uri", ["csv://", "sqlite:///", "postgresql://db/shop"])
def test_a_uri_without_a_file(uri):
    with pytest.raises(ConfigError, match="file"):
        local_path(uri)
