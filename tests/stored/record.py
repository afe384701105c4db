"""Saves what a release of Ferry stores, as the samples in the folder named after its version.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE/provider pytest tests/stored/record.py

The samples are never edited, and never made again with later code. Each holds a destination's
tables, a task's state and its trigger, just as the release left them. For Treasure Data, it also
holds the requests that the release sent, which bring a new local server to the same state.
"""

import base64
import json
import tomllib
from pathlib import Path

import pytest

import airflow_ferry
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.treasure_data.client import Client
from airflow_ferry.operators import mover
from tests.stored import scenes
from tests.treasure_data.driver import Killed, fire

CHECKOUT = Path(airflow_ferry.__file__).parents[2]
VERSION = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]

_DEFINITION = """
    SELECT format('CREATE %s TABLE %I (%s)', CASE relpersistence WHEN 'u' THEN 'UNLOGGED' END,
        relname, concat_ws(', ',
            (SELECT string_agg(concat_ws(' ', quote_ident(attname),
                format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN 'NOT NULL' END),
                ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
            (SELECT pg_get_constraintdef(oid) FROM pg_constraint
                WHERE conrelid = c.oid AND contype = 'p')))
    FROM pg_class c WHERE relname = '{}'"""


def save(name, **sample):
    path = Path(__file__).with_name(VERSION) / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    with path.open("x") as file:
        file.write(json.dumps(sample, indent=1, default=str) + "\n")


def dump(db):
    is_postgres = db.uri.startswith("postgres")
    schema = "current_schema()" if is_postgres else "DATABASE()"
    listing = f"SELECT table_name FROM information_schema.tables WHERE table_schema = {schema}"
    return {
        name: {
            "create": db.run(
                _DEFINITION.format(name) if is_postgres else f"SHOW CREATE TABLE {name}"
            )[0][-1],
            "rows": db.run(f"SELECT * FROM {name}"),
        }
        for (name,) in sorted(db.run(listing))
    }


def state_after_a_kill(monkeypatch, work):
    """The worker dies between its commit and its note that the work is done."""

    def die(*_):
        raise Killed

    monkeypatch.setattr(mover, "finish_attempt", die)
    with pytest.raises(Killed):
        work(context := scenes.context_with())
    return context["task_state_store"]


@pytest.mark.parametrize("key", ["id", "at"])
def test_watermark(shop, warehouse, system, key):
    scenes.load_incrementally(key)
    save(f"watermark-{key}-{system}", tables=dump(warehouse))


def test_watermark_of_mysql(mysql_shop, warehouse, system):
    scenes.load_incrementally("id", **scenes.mysql_source(mysql_shop))
    save(f"watermark-of-mysql-{system}", tables=dump(warehouse))


def test_receipt(shop, warehouse, system, monkeypatch):
    state = state_after_a_kill(monkeypatch, scenes.append)
    save(f"receipt-{system}", tables=dump(warehouse), state=state)


def test_finished_append(shop, warehouse, system):
    scenes.append(context := scenes.context_with())
    save(f"finished-{system}", tables=dump(warehouse), state=context["task_state_store"])


@pytest.mark.parametrize("staged", [0, 1, 2])
def test_ranges(shop, warehouse, system, staged):
    ranges = scenes.plan(context := scenes.context_with())
    for key_range in ranges[:staged]:
        scenes.copy_range(scenes.context_with(), key_range)
    state = context["task_state_store"]
    save(f"ranges-{staged}-{system}", tables=dump(warehouse), state=state, xcom=ranges)


def test_capture(shop, warehouse, system):
    scenes.capture()
    [(entry,)] = warehouse.run("SELECT entry FROM _ferry_state")
    mark = json.loads(entry)
    facts, shape = scenes.server_facts(shop, mark["slot"])
    assert mark == {**mark, **facts, "shape": {**mark["shape"], **shape}}
    [(comment,)] = shop.run("SELECT obj_description(oid, 'pg_publication') FROM pg_publication")
    save(f"capture-{system}", tables=dump(warehouse), slot=mark["slot"], comment=comment)


def test_file(tmp_path, monkeypatch):
    path = tmp_path / "rows.csv"
    state = state_after_a_kill(monkeypatch, lambda context: scenes.append_to_file(context, path))
    save("file", files={file.name: file.read_text() for file in tmp_path.iterdir()}, state=state)


def test_failure(tmp_path):
    with pytest.raises(FerryError):
        scenes.append_to_file(context := scenes.context_with(), "/*.csv")
    save("failure", state=context["task_state_store"])


@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("query", "counts"),
        ("append", "perform"),
        ("append", "commit"),
        ("replace", "perform"),
        ("table", "nothing"),
        ("time", "nothing"),
    ],
)
def test_treasure_data(td, monkeypatch, name, held):
    requests, send = [], Client.call

    def call(client, request):
        reply = send(client, request)
        if request.method != "GET":
            params = {key: value for key, value in request.params.items() if value is not None}
            body = request.body and base64.b64encode(request.body).decode()
            requests.append([request.method, request.path, params, body])
        return reply

    monkeypatch.setattr(Client, "call", call)
    td.hold(held)
    task = scenes.treasure_data_task(name)
    trigger = task.defer_past_job() if held == "commit" or name == "time" else task.defer()
    state = json.loads(json.dumps(task.context["task_state_store"]))
    td.release()
    td.seed("web.late")
    sample = {"state": state, "trigger": trigger.serialize(), "event": fire(trigger)}
    save(f"treasure-data-{name}-{trigger.wait.kind}", requests=requests, **sample)
