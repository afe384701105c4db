"""A port of the Digdag workflow in td_daily_report/: yesterday's visits by page.

It makes the database `ferry_example`. To try it without an account, run `ferry td-server` and
set the connection that it prints.
"""

from airflow.sdk import DAG, chain, task

from airflow_ferry.operators.treasure_data import TreasureDataDdlOperator, TreasureDataQueryOperator
from airflow_ferry.sensors.treasure_data import TreasureDataTableSensor

PAGES = "pages_{{ (dag_run.logical_date or dag_run.run_after) | ds_nodash }}"

with DAG(
    "td_daily_report",
    schedule=None,  # The workflow's schedule is "@daily". An example runs only when asked to.
    default_args={"database": "ferry_example"},
    tags=["ferry"],
):
    prepare = TreasureDataDdlOperator(task_id="prepare", create_databases=["ferry_example"])
    collect = TreasureDataQueryOperator(
        task_id="collect", sql="td_daily_report/visits.sql", create_table="visits"
    )
    wait = TreasureDataTableSensor(task_id="wait", table="visits", rows=1)
    summarize = TreasureDataQueryOperator(
        task_id="summarize", sql="td_daily_report/pages.sql", create_table=PAGES
    )
    total = TreasureDataQueryOperator(
        task_id="total", sql=f"SELECT sum(visits) AS visits FROM {PAGES}", store_last_results=True
    )
    pages = TreasureDataQueryOperator(
        task_id="pages", sql=f"SELECT path, visits FROM {PAGES} ORDER BY path", return_rows=True
    )

    @task
    def report(row: list, total: dict) -> None:
        path, visits = row
        print(f"{path} had {visits} of {total['visits']} visits")

    chain(prepare, collect, wait, summarize, [total, pages])
    report.partial(total=total.output["last_results"]).expand(row=pages.output)
