"""The sources and tasks that the samples were made with, and that carry on from them."""

import json
from hashlib import sha256

from airflow_ferry.operators.cdc import CdcOperator
from airflow_ferry.operators.mover import DataMoverOperator
from airflow_ferry.operators.ranges import (
    CopyRangeOperator,
    PlanRangesOperator,
    PublishRangesOperator,
)
from airflow_ferry.operators.treasure_data import (
    TreasureDataLoadOperator,
    TreasureDataQueryOperator,
)
from airflow_ferry.sensors.treasure_data import TreasureDataQuerySensor, TreasureDataTableSensor
from tests.support.context import task_context
from tests.treasure_data.driver import Task

SHOP = "stored_shop"
SHOP_ROWS = [(n, f"v{n}") for n in range(1, 9)]
ENDS = {"source_uri": f"postgresql://postgres@127.0.0.1/{SHOP}", "destination_conn_id": "warehouse"}
"""A watermark's id hashes the source's address, so the port is given in PGPORT and not here."""
TABLE = {**ENDS, "table": "t", "destination_table": "t"}
INCREMENTAL = {**TABLE, "strategy": "merge", "incremental_key": "id"}
CENTURY = 100 * 365 * 86400


def fill(shop):
    shop.run("CREATE TABLE t (id int PRIMARY KEY, v varchar(20), at timestamp(6) NULL)")
    values = ", ".join(f"({n}, '{v}', '2024-01-0{n} 12:00:00')" for n, v in SHOP_ROWS)
    shop.run(f"INSERT INTO t VALUES {values}")


def context_with(state=()):
    context = task_context()
    context["task_state_store"].update(json.loads(json.dumps(dict(state))))
    context["ti"].get_dr_count = lambda *args, **kwargs: 0
    return context


def load_incrementally(key, **changed):
    arguments = {**INCREMENTAL, "incremental_key": key, **changed}
    return DataMoverOperator(task_id="task", **arguments).execute(context_with())


def mysql_source(shop):
    """Through the socket, for an address without a port."""
    [(socket,)] = shop.run("SELECT @@socket")
    uri = shop.uri.replace(f"127.0.0.1:{shop.port}", "localhost") + f"?unix_socket={socket}"
    return {"source_uri": None, "source": lambda context: uri}


def append(context):
    arguments = {**TABLE, "strategy": "append", "exclude_columns": "id"}
    return DataMoverOperator(task_id="task", **arguments).execute(context)


def append_to_file(context, path):
    ends = {"source": [[{"n": 1}, {"n": 2}]], "destination_uri": f"csv://{path}"}
    return DataMoverOperator(task_id="task", strategy="append", **ends).execute(context)


def plan(context):
    return PlanRangesOperator(task_id="plan", ranges=2, **INCREMENTAL).execute(context)


def copy_range(context, key_range):
    return CopyRangeOperator(task_id="copy", key_range=key_range, **INCREMENTAL).execute(context)


def publish(context, ranges):
    return PublishRangesOperator(task_id="publish", plan=ranges, **INCREMENTAL).execute(context)


def capture():
    return CdcOperator(task_id="task", tables="t", **ENDS).execute(context_with())


def treasure_data_task(name):
    """Each of these defers with another kind of trigger."""
    rows = {"source": [[{"ms": 1}, {"ms": 2}]], "destination_table": "visits"}
    operator, arguments = {
        "query": (TreasureDataQueryOperator, {"sql": "SELECT 7 AS n", "insert_into": "counts"}),
        "append": (TreasureDataLoadOperator, {**rows, "strategy": "append"}),
        "replace": (TreasureDataLoadOperator, {**rows, "strategy": "replace"}),
        "table": (TreasureDataTableSensor, {"table": "late", "timeout": CENTURY}),
        "time": (
            TreasureDataQuerySensor,
            {"sql": "SELECT count(*) > 1 FROM visits", "poke_interval": 1, "timeout": CENTURY},
        ),
    }[name]
    return Task(operator, database="web", **arguments)


def seed(td_server):
    td_server.seed("web.visits", [{"time": 1767139200, "ms": 10}])


def server_facts(shop, slot):
    """The parts of a capture's position that differ from server to server, as 0.1.0 spelt them."""

    def digest(*parts):
        return sha256("\0".join(map(str, parts)).encode()).hexdigest()[:16]

    [(source, position, publication, membership, table, file, key)] = shop.run(f"""
        SELECT system_identifier || '/' || datoid, confirmed_flush_lsn::text, p.oid,
            p.xmin || ' ' || r.oid, c.oid, relfilenode, k.oid
        FROM pg_control_system(), pg_replication_slots, pg_publication p
        JOIN pg_publication_rel r ON prpubid = p.oid JOIN pg_class c ON c.oid = prrelid
        JOIN pg_constraint k ON conrelid = c.oid AND contype = 'p' WHERE slot_name = '{slot}'""")
    columns = shop.run(f"""
        SELECT attname, attnum, atttypid, atttypmod, xmin::text FROM pg_attribute
        WHERE attrelid = {table} AND attnum > 0 ORDER BY attnum""")
    names = [column[0] for column in columns]
    position = "/".join(half.zfill(8) for half in position.split("/"))
    shape = {
        "table": table,
        "file": file,
        "membership": membership,
        "layout": digest([column[:4] for column in columns], (("id",), key), names),
        "definitions": digest(*(column[4] for column in columns)),
    }
    return {"source": source, "position": position, "publication_oid": publication}, shape
