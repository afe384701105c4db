"""The operator that makes, drops and renames databases and tables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Unpack

from airflow.sdk import BaseOperatorLink

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.options import option
from airflow_ferry.core.tables.options import Names, as_list
from airflow_ferry.core.treasure_data import catalog
from airflow_ferry.core.treasure_data.catalog import check_table
from airflow_ferry.core.treasure_data.waits import LONGEST_PAUSE
from airflow_ferry.hooks.treasure_data_connection import DEFAULT_CONN_ID
from airflow_ferry.operators.base import Declared, arguments
from airflow_ferry.operators.task_arguments import TaskArguments
from airflow_ferry.operators.treasure_data.base import DatabaseOptions, TreasureDataTask

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.run import Run


_DATABASE_CHANGES: dict[str, list[Callable[..., None]]] = {
    "drop_databases": [catalog.drop_database],
    "empty_databases": [catalog.drop_database, catalog.create_database],
    "create_databases": [catalog.create_database],
}
_TABLE_CHANGES: dict[str, list[Callable[..., None]]] = {
    "drop_tables": [catalog.drop_table],
    "empty_tables": [catalog.drop_table, catalog.create_table],
    "create_tables": [catalog.create_table],
}


def _pairs(renames: object) -> list[Sequence[str]]:
    pairs = renames.items() if isinstance(renames, Mapping) else renames
    if not isinstance(pairs, Collection) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    ):
        raise ConfigError(Option("rename_tables"), ' takes pairs of names: [("old", "new")].')
    for old, new in pairs:
        check_table(old)
        check_table(new)
    return list(pairs)


class DdlOptions(DatabaseOptions):
    drop_databases: Names = option("Databases to drop.", default=(), templated=True)
    empty_databases: Names = option("Databases to drop and create.", default=(), templated=True)
    create_databases: Names = option("Databases to create.", default=(), templated=True)
    drop_tables: Names = option("Tables to drop.", default=(), templated=True)
    empty_tables: Names = option("Tables to drop and create.", default=(), templated=True)
    create_tables: Names = option("Tables to create.", default=(), templated=True)
    rename_tables: Sequence[Sequence[str]] | Mapping[str, str] = option(
        "Pairs of old and new name. A table that has the new name is replaced.",
        default=(),
        templated=True,
        check=_pairs,
    )

    def check_databases(self) -> None:
        for argument in _DATABASE_CHANGES:
            for name in as_list(getattr(self, argument)):
                catalog.check_database(name)

    def check_tables(self) -> None:
        for argument in _TABLE_CHANGES:
            for name in as_list(getattr(self, argument)):
                check_table(name)


class TreasureDataDdlOperator(TreasureDataTask):
    """Changes databases, then tables: drop, empty (drop and create), create, and last rename.

    Creating what exists and dropping what does not are no errors. A table is `table` or
    `database.table`. A retry skips the changes that were made.
    """

    options = Declared(DdlOptions)
    operator_extra_links: Sequence[BaseOperatorLink] = ()

    def __init__(
        self,
        *,
        drop_databases: Names = (),
        empty_databases: Names = (),
        create_databases: Names = (),
        drop_tables: Names = (),
        empty_tables: Names = (),
        create_tables: Names = (),
        rename_tables: Sequence[Sequence[str]] | Mapping[str, str] | str = (),
        database: str | None = None,
        td_conn_id: str = DEFAULT_CONN_ID,
        reschedule_time: float | timedelta = LONGEST_PAUSE,
        deferrable: bool = True,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def work(self, run: Run, context: Context) -> None:
        # Listed first, so that one bad name changes nothing.
        for name, change in list(self._changes(run)):
            # Dropping again could drop the table that has since been renamed to this name.
            if run.recall(name) != "done":
                self.log.info("%s", name)
                change()
                run.note(**{name: "done"})

    def _changes(self, run: Run) -> Iterator[tuple[str, Callable[[], None]]]:
        options = self.options
        for argument, actions in (_DATABASE_CHANGES | _TABLE_CHANGES).items():
            parse = self.parse_table if argument in _TABLE_CHANGES else catalog.check_database
            for subject in map(parse, as_list(getattr(options, argument))):
                for action in actions:
                    step = f"{argument}: {action.__name__.replace('_', ' ')} {subject}"
                    yield step, partial(action, run.client, subject)
        for index, pair in enumerate(_pairs(options.rename_tables)):
            old = self.parse_table(pair[0])
            new = catalog.Table.parse(pair[1], old.database)
            if old.database != new.database or old == new:
                raise ConfigError(f"{old} cannot become {new}. Give a new name in its database.")
            step = f"rename_tables[{index}]: {old} to {new}"
            yield step, partial(catalog.rename, run, old, new, step)
