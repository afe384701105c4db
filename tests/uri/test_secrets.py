from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_ferry.core.secrets import redact, scrub, secrets_in


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("pg://ann:a%40b@db:1/x?sslmode=require", "pg://ann:***@db:1/x?sslmode=require"),
        ("pg://ann:p@ss w+rd/#?%:@db/x", "pg://ann:***@db/x"),
        ("pg://db/x?password=a&sslpassword=b", "pg://db/x?password=***&sslpassword=***"),
        ("s3://?region=eu&Secret_Access_Key=a/b", "s3://?region=eu&Secret_Access_Key=***"),
        ("bigquery://p?credentials_base64=e30=", "bigquery://p?credentials_base64=***"),
        ("https://files/x.csv?sig=a&key=b", "https://files/x.csv?sig=***&key=***"),
        ("Server=db;Pwd=a", "Server=db;Pwd=***"),
    ],
)
def test_redact(uri, shown):
    assert redact(uri) == shown


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://ann@db:5432/x?sslkey=/k.pem&passfile=/p&user=me@srv",
        "postgresql://ann:@db/x?password=",
        "bigquery://p?credentials_path=/k.json",
        "csv:///exports/12:30@eu/key=7/x.csv",
        "",
    ],
)
def test_what_is_no_secret_stays(uri):
    assert secrets_in(uri) == set()
    assert redact(uri) == uri


def test_secrets_come_raw_and_encoded():
    assert secrets_in("pg://ann:a%2fb%20c+@db") >= {
        "a/b c+",
        "a%2fb%20c+",
        "a%2Fb%20c%2B",
        "a%2Fb+c%2B",
        "a%2Fb%20c+",
    }


@given(st.text(min_size=5).filter(str.strip), st.text("/+:@% ", max_size=3))
def test_scrub_hides_a_password_however_it_is_encoded(password, safe):
    secrets = secrets_in(f"pg://ann:{quote(password, safe='')}@db")
    for form in (password, quote(password, safe=safe), quote_plus(password)):
        assert scrub(form, secrets) == "***"


def test_scrub_leaves_no_tail_of_a_longer_secret():
    assert scrub("got hunter22-and-more", ["hunter22", "hunter22-and-more"]) == "got ***"


def test_a_short_secret_is_hidden_as_a_word_only():
    assert scrub("pg://u:p@db: port is open", ["p", ""]) == "pg://u:***@db: port is open"
