import shlex

import pytest
from click.testing import CliRunner

from tests.tables.conftest import db, new_database, system  # noqa: F401


@pytest.fixture
def shop(new_database):  # noqa: F811
    """A small source that needs no server."""
    shop = new_database("sqlite")
    shop.run("""
        CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT);
        CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, total INTEGER);
        CREATE TABLE events (id INTEGER PRIMARY KEY, what TEXT);
        INSERT INTO customers VALUES (1, 'ann@example.test'), (2, 'bo@example.test');
        INSERT INTO orders VALUES (10, 1, 5), (11, 2, 7);
        INSERT INTO events VALUES (1, 'opened')""")
    return shop


@pytest.fixture
def ferry_sync(monkeypatch):
    """Runs the command, and returns its result."""
    from airflow_ferry.cli import main

    monkeypatch.setattr("signal.signal", lambda *_: None)

    def ferry_sync(source, destination, options=""):
        uris = (getattr(end, "uri", end) for end in (source, destination))
        arguments = ["sync", *uris, *shlex.split(options)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return ferry_sync
