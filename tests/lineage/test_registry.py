"""The assets that are made for tables, in Airflow's own tables on PostgreSQL."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from sqlalchemy import create_engine, insert, text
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
    for module in ("airflow_ferry.reporting.registry", "airflow.utils.session"):
        monkeypatch.setattr(f"{module}.create_session", lambda scoped: sessions.begin())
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


@pytest.mark.parametrize("case", ["accepted", "refused", "broken", "overtaken"])
def test_a_question_is_answered_only_if_airflow_took_it_and_it_still_stands(
    db, airflow_db, monkeypatch, case
):
    from airflow.models.task_state_store import TaskStateStoreModel
    from airflow.models.taskinstance import TaskInstance

    from airflow_ferry.ui.assets import AssetMiddleware

    asked, later = ({"version": 1, "questions": [table]} for table in "ab")
    task = {"dag_id": "d", "run_id": case, "task_id": case, "map_index": -1}
    with airflow_db[1].begin() as session:
        session.execute(text("SET LOCAL session_replication_role = replica"))  # There is no run.
        session.execute(insert(TaskInstance).values(id=(id_ := uuid4()), pool="p", **task))
        state = {"key": "ferry_assets", "value": json.dumps(asked), "dag_run_id": 1}
        session.execute(insert(TaskStateStoreModel).values(**state, **task))

    def register(questions):
        assert case != "broken"
        if case == "overtaken":
            db.run("UPDATE task_state_store SET value = %s", [json.dumps(later)])
        return ["about a"]

    reply, sent = {"status": 403 if case == "refused" else 204}, asyncio.Queue()
    monkeypatch.setattr("airflow_ferry.reporting.registry.register", register)
    middleware = AssetMiddleware(lambda scope, receive, send: send(reply))
    request = {"method": "PUT", "path": f"/execution/store/ti/{id_}/ferry_assets"}
    asyncio.run(middleware(request, None, sent.put))
    assert sent.get_nowait() == reply
    ((value,),) = db.run("SELECT value FROM task_state_store WHERE run_id = %s", [case])
    expected = {"accepted": {"version": 1, "answers": ["about a"]}, "overtaken": later}
    assert json.loads(value) == expected.get(case, asked)
