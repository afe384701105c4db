"""`ferry state`."""

from __future__ import annotations

import json
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from airflow_ferry.core.remembered import RememberedLoad


@click.command(short_help="Show or reset what a destination remembers of its loads.")
@click.argument("destination_uri", envvar="FERRY_DESTINATION_URI")
@click.option("--table", help="This table of the destination only.")
@click.option("--reset", is_flag=True, help="Have the table's next load read everything.")
@click.option("--json", "as_json", is_flag=True, help="Print the loads as JSON.")
def command(destination_uri: str, table: str | None, reset: bool, as_json: bool) -> None:
    """List each load's source, its watermark or position, and its last run.

    \b
    ferry state duckdb:////data/shop.duckdb --table orders --reset
    """
    from airflow_ferry.core.remembered import list_loads, reset_loads

    if reset and not table:
        raise click.UsageError("--reset needs --table: the table whose loads start again.")
    loads = (
        reset_loads(destination_uri, str(table)) if reset else list_loads(destination_uri, table)
    )
    if as_json:
        click.echo(json.dumps(list(map(asdict, loads))))
        return
    click.echo("\n\n".join(map(_described, loads)) or "No load has left state here.")
    if reset:
        click.echo("\nReset. The rows stay, and the next run reads everything.")


def _described(load: RememberedLoad) -> str:
    last_run = load.last_run and datetime.fromisoformat(load.last_run)
    facts = {
        "source": " ".join((load.source or "not recorded").split()),
        "watermark": load.watermark and f"{load.incremental_key} = {load.watermark}",
        "position": load.position,
        "files": load.files and f"{load.files:,}",
        "last run": f"{last_run:%Y-%m-%d %H:%M:%S %Z}" if last_run else "not recorded",
    }
    return "\n".join(
        [load.table, *(f"  {name:<10} {fact}" for name, fact in facts.items() if fact)]
    )
