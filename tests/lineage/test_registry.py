"""The assets that are made for tables, in Airflow's own tables on PostgreSQL."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

KEPT = """SELECT name FROM asset_active JOIN asset USING (name, uri)
    JOIN asset_alias_asset ON asset_id = id"""


@pytest.fixture(scope="module")
def airflow_db(postgres_server):
    from airflow.models import import_all_models
    from airflow.models.base import Base

    db = postgres_server.create_database()
    url = db.uri.replace("postgresql", "postgresql+psycopg", 1)
    engine = create_engine(url, pool_size=8, connect_args={"options": "-c DateStyle=ISO"})
    import_all_models()
    Base.metadata.create_all(engine)
    yield db, sessionmaker(engine)
    engine.dispose()


@pytest.fixture
def db(airflow_db, monkeypatch):
    db, sessions = airflow_db
    monkeypatch.setattr(
        "airflow_ferry.reporting.registry.create_session", lambda scoped: sessions.begin()
    )
    db.run("DELETE FROM asset; DELETE FROM asset_alias")
    return db


def register(tables, conn_id="db", aliases=()):
    from airflow_ferry.reporting.registry import register

    def question(table):
        own, uri = [f"ferry:{conn_id}/{table}"] * 2, [f"x://h/{table}"] * 2
        named = {"table": uri[0], "stand_in": own, "known_as": [own, uri]}
        return {**named, "aliases": dict.fromkeys(aliases, uri)}

    return [[name for name, _ in keys] for keys in register(list(map(question, tables)))]


@pytest.mark.parametrize("aliases", [(), ("the user's",)])
def test_tasks_that_ask_at_once_get_the_same_asset(db, aliases):
    start = threading.Barrier(8)

    def task(number):
        start.wait()
        return register("abc", f"conn{number}", aliases)

    with ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(task, range(8))
    assert others == [first] * 7
    assert sorted([name] for (name,) in db.run(KEPT)) == first


def test_an_asset_that_is_declared_later_takes_the_place_of_ferrys(db):
    assert register("a") == [["ferry:db/a"]]
    assert register("a", aliases=["the user's"]) == register("a") == [["x://h/a"]]
    assert db.run(KEPT) == [("x://h/a",)]


def test_a_table_that_is_no_longer_loaded_is_let_go(db):
    register(["idle", "busy"])
    db.run("UPDATE asset SET updated_at = now() - interval '91 days'")
    register(["busy"])
    register(["new"])
    assert sorted(db.run(KEPT)) == [("ferry:db/busy",), ("ferry:db/new",)]
    assert register(["idle"]) == [["ferry:db/idle"]]
