"""Treasure Data starts `td_on_event`, and no task waits for it.

Unpause `td_on_event`, and give Airflow a minute to start its watchers. Then trigger
`td_make_events`, which adds rows to a table and runs a saved query in the database `ferry_example`.
"""

from contextlib import suppress

from airflow.sdk import DAG, Asset, AssetWatcher, chain, task

from airflow_ferry.operators.treasure_data import (
    TreasureDataDdlOperator,
    TreasureDataLoadOperator,
    TreasureDataSavedQueryOperator,
)
from airflow_ferry.triggers.treasure_data_watchers import (
    TreasureDataSavedQueryTrigger,
    TreasureDataTableTrigger,
)

QUERY = "ferry_example_signups"

new_rows = TreasureDataTableTrigger(table="ferry_example.signups", poll_interval=5)
new_result = TreasureDataSavedQueryTrigger(query_name=QUERY, poll_interval=5)
signups = Asset("td_signups", watchers=[AssetWatcher("new_rows", new_rows)])
counted = Asset("td_signups_counted", watchers=[AssetWatcher("new_result", new_result)])

with DAG("td_on_event", schedule=signups | counted, doc_md=__doc__, tags=["ferry"]):

    @task
    def report(triggering_asset_events) -> None:
        for event in triggering_asset_events[signups]:
            print("{table} gained {new_rows} rows".format(**event.extra["payload"]))
        for event in triggering_asset_events[counted]:
            print("{query_name} ended as job {job_id}".format(**event.extra["payload"]))

    report()

with DAG("td_make_events", doc_md=__doc__, tags=["ferry"]):

    @task
    def save_query() -> None:
        from tdclient.errors import AlreadyExistsError

        from airflow_ferry.hooks.treasure_data import TreasureDataHook

        sql = "SELECT count(*) FROM signups"
        query = {"type": "presto", "database": "ferry_example", "query": sql, "cron": ""}
        with TreasureDataHook().get_client() as client, suppress(AlreadyExistsError):
            client.create_schedule(QUERY, query)

    chain(
        TreasureDataDdlOperator(task_id="prepare", create_databases=["ferry_example"]),
        TreasureDataLoadOperator(
            task_id="add_rows",
            source=[[{"plan": "free"}, {"plan": "team"}]],
            destination_table="ferry_example.signups",
            strategy="append",
        ),
        save_query(),
        TreasureDataSavedQueryOperator(task_id="count", query_name=QUERY),
    )
