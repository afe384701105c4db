"""Runs a load in a child process that meets a fault at a chosen step."""

import itertools
import multiprocessing
import os
import signal
import socket
from functools import wraps

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.registry import connector_for

FINISHED, FAILED, NOT_REACHED = 0, 3, 4

# Forking from a server that has done the imports makes hundreds of children affordable.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        __name__,
        "airflow_ferry.core.tables.load.table_load",
        *(
            f"airflow_ferry.core.connectors.{system}.connector"
            for system in ("postgres", "mysql", "sqlite", "duckdb")
        ),
        "pandas",
        "duckdb",
        "psycopg",
        "MySQLdb",
    ]
)


def run_with_fault(fault, step, source_uri, uri, options):
    """Return the exit code. Each change to the destination is a step, and so is each batch."""
    process = _processes.Process(target=_child, args=(fault, step, source_uri, uri, options))
    process.start()
    process.join()
    return process.exitcode


def kill(db):
    os.kill(os.getpid(), signal.SIGKILL)


def cut(db):
    for connection in list(db._open):
        with socket.socket(fileno=os.dup(connection.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)


def _child(fault, step, source_uri, uri, options):
    connector, steps = connector_for(uri), itertools.count()
    open_store, opened = connector.store, []

    def meet():
        if next(steps) == step:
            fault(opened[-1])

    def after(method, applies=lambda *args: True):
        @wraps(method)
        def faulty(*args):
            result = method(*args)
            if applies(*args):
                meet()
            return result

        return faulty

    def changes(sql, connection=None):
        return not sql.lstrip().startswith(("SELECT", "SHOW", "SET", "PRAGMA", "COMMIT"))

    def faulty_store(source):
        store = open_store(source)
        db, writer = store.db, store.writer
        opened.append(db)
        db.execute, db.commit = after(db.execute, changes), after(db.commit)
        writer.encode = after(writer.encode)
        return store

    connector.store = faulty_store
    try:
        copy_table(source_uri, connector, LoadOptions(**options))
    except FerryError:
        os._exit(FAILED)
    os._exit(FINISHED if next(steps) > step else NOT_REACHED)
