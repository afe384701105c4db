"""The operator that makes, drops and renames databases and tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperatorLink

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data import catalog
from airflow_ferry.operators.treasure_data.base import TreasureDataTask

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.run import Run

Names = str | Sequence[str]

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


class TreasureDataDdlOperator(TreasureDataTask):
    """Changes databases, then tables: drop, empty (drop and create), create, and last rename.

    Creating what exists and dropping what does not are no errors. A table is `table` or
    `database.table`. A retry skips the changes that were made.

    :param rename_tables: Pairs of old and new name. A table that has the new name is replaced.
    """

    template_fields: Sequence[str] = (
        "td_conn_id",
        "database",
        *_DATABASE_CHANGES,
        *_TABLE_CHANGES,
        "rename_tables",
    )
    operator_extra_links: Sequence[BaseOperatorLink] = ()

    def __init__(
        self,
        *,
        database: str | None = None,
        drop_databases: Names = (),
        empty_databases: Names = (),
        create_databases: Names = (),
        drop_tables: Names = (),
        empty_tables: Names = (),
        create_tables: Names = (),
        rename_tables: Sequence[Sequence[str]] | Mapping[str, str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.database = database
        self.drop_databases = drop_databases
        self.empty_databases = empty_databases
        self.create_databases = create_databases
        self.drop_tables = drop_tables
        self.empty_tables = empty_tables
        self.create_tables = create_tables
        self.rename_tables = rename_tables

    def work(self, run: Run, context: Context) -> None:
        # Listed first, so that one bad name changes nothing.
        for name, change in list(self._changes(run)):
            # Dropping again could drop the table that has since been renamed to this name.
            if run.recall(name) != "done":
                self.log.info("%s", name)
                change()
                run.note(**{name: "done"})

    def _changes(self, run: Run) -> Iterator[tuple[str, Callable[[], None]]]:
        for argument, actions in (_DATABASE_CHANGES | _TABLE_CHANGES).items():
            names = getattr(self, argument)
            parse = self.parse_table if argument in _TABLE_CHANGES else catalog.check_database
            for subject in map(parse, [names] if isinstance(names, str) else names):
                for action in actions:
                    step = f"{argument}: {action.__name__.replace('_', ' ')} {subject}"
                    yield step, partial(action, run.client, subject)
        renames = self.rename_tables
        for index, pair in enumerate(renames.items() if isinstance(renames, Mapping) else renames):
            if not isinstance(pair, list | tuple) or len(pair) != 2:
                raise ConfigError('rename_tables takes pairs of names: [("old", "new")].')
            old = self.parse_table(pair[0])
            new = catalog.Table.parse(pair[1], old.database)
            if old.database != new.database or old == new:
                raise ConfigError(f"{old} cannot become {new}. Give a new name in its database.")
            step = f"rename_tables[{index}]: {old} to {new}"
            yield step, partial(catalog.rename, run, old, new, step)
