"""`ferry copy`."""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from airflow_ferry.core.mover import MoveStats, StopSignal
from airflow_ferry.core.tables.options import STRATEGIES, LoadOptions

if TYPE_CHECKING:
    from airflow_ferry.core.tables.load.pipeline import Progress


def _pairs(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not {option.metavar}.")
    return {name: value for name, _, value in (pair.rpartition("=") for pair in pairs)}


@click.command(short_help="Copy a table, a query or files.")
@click.argument("source_uri", envvar="FERRY_SOURCE_URI")
@click.argument("destination_uri", envvar="FERRY_DESTINATION_URI")
@click.option("--table", help="The table to read.")
@click.option("--sql", help="A query to read instead.")
@click.option("--destination-table", help="The table to load; by default, the source's name.")
@click.option(
    "--strategy",
    type=click.Choice(STRATEGIES),
    help="What to do with rows that are there. Without one, the table must be new.",
)
@click.option("--primary-key", multiple=True, help="A column that identifies a row; may repeat.")
@click.option("--incremental-key", help="The column that rises when a row changes.")
@click.option(
    "--lookback",
    help="How far behind the watermark to start: a number, or a time such as 90s, 30m, 2h or 1d.",
)
@click.option("--interval-start", help="Read rows whose incremental key is at least this.")
@click.option("--interval-end", help="Read rows whose incremental key is below this.")
@click.option("--full-refresh", is_flag=True, help="Ignore the watermark and replace the rows.")
@click.option(
    "--immutable-key",
    is_flag=True,
    help="A row's incremental key never changes, so delete+insert need not check that.",
)
@click.option(
    "--visible-rows-only", is_flag=True, help="Copy the rows that row-level security shows."
)
@click.option(
    "--exclude-child",
    "exclude_children",
    multiple=True,
    help="Leave out the rows of this table, which inherits from the one that is read.",
)
@click.option("--include-column", "include_columns", multiple=True, help="Read only these.")
@click.option("--exclude-column", "exclude_columns", multiple=True, help="Never read these.")
@click.option(
    "--excluded-values",
    type=click.Choice(["clear", "keep"]),
    help="What becomes of the values that earlier runs loaded into a column that is now left out.",
)
@click.option(
    "--rename-column",
    "rename_columns",
    multiple=True,
    metavar="OLD=NEW",
    callback=_pairs,
    help="A column's name in the destination.",
)
@click.option(
    "--column-type",
    "column_types",
    multiple=True,
    metavar="NAME=TYPE",
    callback=_pairs,
    help="A column's type, such as text, bigint, timestamptz or decimal(18,2).",
)
@click.option(
    "--schema-contract",
    type=click.Choice(["evolve", "freeze"]),
    default="evolve",
    help="Add and widen columns as needed (the default), or fail instead.",
)
@click.option("--source-parallelism", type=click.IntRange(1), default=1, help="Reading threads.")
@click.option(
    "--destination-parallelism", type=click.IntRange(1), default=1, help="Writing threads."
)
@click.option(
    "--lock-timeout", type=click.FloatRange(0), default=600, help="Seconds to wait for a lock."
)
@click.option("--json", "as_json", is_flag=True, help="Print the stats as JSON.")
def command(source_uri: str, destination_uri: str, as_json: bool, **options: Any) -> None:
    """Copy a table, a query or files: exactly, and all or nothing.

    To keep passwords out of the process list, give the URIs in FERRY_SOURCE_URI and
    FERRY_DESTINATION_URI instead.

    \b
    ferry copy csv:///data/orders.csv duckdb:////data/shop.duckdb
    """
    from airflow_ferry.core.tables.copy import copy_table

    stop = StopSignal()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    options["include_columns"] = options["include_columns"] or None
    with _progress_bar() as show:
        stats = copy_table(
            source_uri, destination_uri, LoadOptions(**options), stop=stop, on_progress=show
        )
    click.echo(json.dumps(stats.to_json()) if as_json else f"Copied {stats}.")


@contextmanager
def _progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}"),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)

        def show(stats: MoveStats, expected: int | None) -> None:
            total = expected and max(expected, stats.rows_written + 1)
            bar.update(task, completed=stats.rows_written, total=total, description=str(stats))

        yield show
