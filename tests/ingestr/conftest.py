import json
from uuid import uuid4

import pytest

from airflow_ferry.operators.ingestr import IngestrOperator
from tests.ingestr.logins import create_login
from tests.support.programs import require


@pytest.fixture
def ingestr():
    return require("ingestr")


@pytest.fixture
def connect(monkeypatch):
    """Defines a connection, from its fields or for a test's database, and returns its id."""

    def define(database=None, **fields):
        conn_id = f"conn_{uuid4().hex}"
        stored = {**(create_login(database) if database else {}), **fields}
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(stored))
        return conn_id

    return define


@pytest.fixture
def warehouse(postgres_server):
    return postgres_server.create_database()


@pytest.fixture
def load(ingestr, connect, warehouse, context):
    """Runs the real ingestr into the warehouse."""

    def run(source, **options):
        if not isinstance(source, str):
            source = connect(source)
        options["source_uri" if ":" in source else "source_conn_id"] = source
        destination = connect(warehouse)
        operator = IngestrOperator(task_id="t", destination_conn_id=destination, **options)
        return operator.execute(context)

    return run
