import json

import pytest

from airflow_ferry.core.treasure_data import retry, waits
from tests.treasure_data.driver import Task


@pytest.fixture
def connect(td_server, monkeypatch):
    """Gives the default connection these extras."""

    def set_extras(**extra):
        connection = json.dumps(td_server.connection(**extra))
        monkeypatch.setenv("AIRFLOW_CONN_TREASURE_DATA_DEFAULT", connection)

    return set_extras


@pytest.fixture
def td(td_server, connect, monkeypatch):
    """The local server with a small table, and a Ferry that does not pause for long."""
    monkeypatch.setattr(waits, "_SHORTEST_PAUSE", 0.02)
    monkeypatch.setattr(retry, "_LONGEST_PAUSE", 0.01)
    connect(requests_per_second=1000)
    td_server.seed(
        "web.visits",
        [
            {"time": 1767139200, "path": "/", "ms": 10},
            {"time": 1767142800, "path": "/shop", "ms": 30},
            {"time": 1767225600, "path": "/", "ms": 20},
        ],
    )
    return td_server


@pytest.fixture
def query(td):
    """Makes a task that runs a query."""
    from airflow_ferry.operators.treasure_data import TreasureDataQueryOperator

    def make(sql="SELECT count(*) AS n FROM visits", **arguments):
        return Task(TreasureDataQueryOperator, sql=sql, **{"database": "web", **arguments})

    return make
