"""The local server's tables as a destination and as a source, without Airflow."""

from contextlib import closing
from dataclasses import replace

from airflow_ferry.core.attempt import Attempt
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.treasure_data import submissions
from airflow_ferry.core.treasure_data.account import Account
from airflow_ferry.core.treasure_data.catalog import Table
from airflow_ferry.core.treasure_data.client import Client
from airflow_ferry.core.treasure_data.run import Run
from airflow_ferry.core.treasure_data.source import ResultSource
from airflow_ferry.core.treasure_data.sql import quote_name
from airflow_ferry.core.treasure_data.store import TreasureDataStore
from airflow_ferry.core.treasure_data.timing import Timing
from airflow_ferry.core.treasure_data.waits import MustWait
from airflow_ferry.testing.treasure_data.server import DEFAULT_DATABASE

TIME = 1767225600
"""The `time` of the rows whose source has none."""
_PAUSE = 0.02


def load_table(server, source, options):
    """Load whatever `copy_table` reads into `options.destination_table`, and return the stats."""
    table = Table.parse(options.destination_table, DEFAULT_DATABASE)
    options = replace(options, destination_table=str(table))
    run = _new_run(server)
    store = TreasureDataStore(run=run, timing=Timing(TIME))
    with closing(run.client):
        return _to_the_end(
            run, lambda: store.load_once(options, lambda: copy_table(source, store, options))
        )


def table_source(server, name, *, with_time=False):
    """Return a table's present rows as a source, which the caller or its load closes."""
    table = Table.parse(name, DEFAULT_DATABASE)
    names = ["time"] * with_time + [field.sql_name for field in server.warehouse.fields(*table)]
    columns = ", ".join(quote_name("trino", each) for each in names)
    sql = f"SELECT {columns} FROM {quote_name('trino', *table)}"
    call = submissions.query(table.database, sql, submissions.QueryOptions())
    run = _new_run(server)
    return ResultSource(run.client, _to_the_end(run, lambda: run.complete(call)).id)


def _new_run(server):
    return Run(
        Client(Account(server.url, server.api_key)),
        Attempt(max_tries=0),
        try_number=1,
        max_tries=0,
        ledger=None,
        save=lambda ledger: None,
        report=lambda job: None,
    )


def _to_the_end(run, work):
    while True:
        try:
            return work()
        except MustWait as pause:
            run.client.wait(pause.wait, _PAUSE)
