"""Fixtures that pytest finds wherever Ferry is installed. They import nothing until used."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from airflow_ferry.testing.treasure_data import TreasureDataServer


@pytest.fixture
def td_conn_id() -> str:
    """The connection that `td_server` stands in for. Override this with your DAGs' own."""
    return "treasure_data_default"


@pytest.fixture
def td_server(td_conn_id: str, monkeypatch: pytest.MonkeyPatch) -> Iterator[TreasureDataServer]:
    """An empty local Treasure Data, which the connection `td_conn_id` points to."""
    from airflow_ferry.testing.treasure_data import TreasureDataServer

    with TreasureDataServer() as server:
        monkeypatch.setenv(f"AIRFLOW_CONN_{td_conn_id.upper()}", json.dumps(server.connection()))
        yield server
