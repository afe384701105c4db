import json
from dataclasses import replace

import pytest

from tests.stored import scenes
from tests.support.postgres import PASSWORD
from tests.support.programs import wait_until


def named_shop(server):
    server.run(f"CREATE DATABASE {scenes.SHOP}")
    shop = replace(server, name=scenes.SHOP)
    scenes.fill(shop)
    return shop


@pytest.fixture
def shop(postgres_server, monkeypatch):
    monkeypatch.setenv("PGPORT", str(postgres_server.port))
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    yield (shop := named_shop(postgres_server))
    mine = "FROM pg_replication_slots WHERE database = current_database()"
    wait_until(lambda: not shop.run(f"SELECT 1 {mine} AND active"), "the readers to end")
    shop.run(f"SELECT pg_drop_replication_slot(slot_name) {mine}")
    postgres_server.run(f"DROP DATABASE {scenes.SHOP} WITH (FORCE)")


@pytest.fixture
def mysql_shop(mariadb_server):
    yield named_shop(mariadb_server)
    mariadb_server.run(f"DROP DATABASE {scenes.SHOP}")


@pytest.fixture(
    params=[pytest.param(name, marks=pytest.mark.servers) for name in ("postgres", "mariadb")]
)
def system(request):
    return request.param


@pytest.fixture
def warehouse(request, system, monkeypatch):
    db = request.getfixturevalue(system)
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.uri)
    return db


@pytest.fixture
def td(td_server, monkeypatch):
    connection = td_server.connection(requests_per_second=1000)
    monkeypatch.setenv("AIRFLOW_CONN_TREASURE_DATA_DEFAULT", json.dumps(connection))
    scenes.seed(td_server)
    return td_server
