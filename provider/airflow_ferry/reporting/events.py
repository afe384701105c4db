"""Gives each table that a task wrote an asset event, which Airflow records if the task succeeds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk import Asset, AssetAlias

from airflow_ferry.assets import table_asset
from airflow_ferry.reporting.datasets import Dataset
from airflow_ferry.reporting.sparing import sparing_the_task

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator, Context

ASSETS_KEY = "ferry_assets"
"""Where a task asks for its tables' assets, and where `ui.assets` answers."""
FORMAT_VERSION = 1
_TABLES_AT_ONCE = 50


@dataclass
class _Table:
    dataset: Dataset
    known_as: list[Asset] = field(default_factory=list)
    """The assets that a DAG may have declared for it."""
    by_uri: Asset | None = None
    assets: list[Asset] = field(default_factory=list)
    """Those that get its event."""
    extra: dict[str, Any] = field(default_factory=dict)


class AssetEvents:
    def __init__(self, task: BaseOperator, context: Context, *, is_ferrys: bool) -> None:
        """:param is_ferrys: the task only loads, so the outlets that it was given mean its rows."""
        self._task, self._context = task, context
        self._declared = [each for each in task.outlets if isinstance(each, Asset)]
        self._given = self._declared if is_ferrys else []
        self._aliases = [o for o in task.outlets if isinstance(o, AssetAlias) and is_ferrys]
        self._tables: dict[tuple[str, str | None], _Table] = {}
        self._told: dict[str, dict[str, Any]] = {}

    def announce(self, written: Sequence[Dataset]) -> None:
        """May be called again. A table that is written twice gets one event, with the sums."""
        if not written or self._context.get("outlet_events") is None:
            return
        with sparing_the_task("emit the asset events"):
            fresh = []
            for dataset in written:
                key = (dataset.uri, dataset.conn_id)
                if key not in self._tables:
                    fresh.append(self._tables.setdefault(key, self._named(dataset)))
                _add(self._tables[key].extra, dataset.counts)
            self._find_assets(fresh)
            self._emit(fresh)

    def _named(self, dataset: Dataset) -> _Table:
        table, conn_id = _Table(dataset), dataset.conn_id
        with sparing_the_task(f"name the asset for {dataset.uri}"):
            table.known_as = [table_asset(conn_id, name) for name in dataset.spellings if conn_id]
            # The database's own provider may refuse the URI, which `table_asset` does not need.
            asset = Asset(dataset.uri)
            # Only one asset may have a URI, so the task's own stands for the table.
            table.by_uri = next((own for own in self._declared if own.uri == asset.uri), asset)
        return table

    def _find_assets(self, tables: Sequence[_Table]) -> None:
        """Ask the API server, which makes an asset for a table that has none."""
        for table in tables:  # If it does not answer, Airflow passes over those that are unknown.
            table.assets = [*table.known_as, *filter(None, [table.by_uri])]
        with sparing_the_task("register the tables' assets"):  # One timeout is enough.
            for start in range(0, len(tables), _TABLES_AT_ONCE):
                some = tables[start : start + _TABLES_AT_ONCE]
                answers = self._ask([self._question(table) for table in some])
                for table, keys in zip(some, answers, strict=bool(answers)):
                    table.assets = [Asset(name, uri) for name, uri in keys]

    def _question(self, table: _Table) -> dict[str, Any]:
        # Not the URI itself, which could then never go to an asset with a name of the user's.
        stand_in = table.known_as[0] if table.known_as else Asset(f"ferry:{table.dataset.uri}")
        return {
            "table": table.dataset.uri,
            "stand_in": _key(stand_in),
            "known_as": [_key(asset) for asset in table.assets],
            "aliases": {a.name: _key(table.by_uri) for a in self._aliases if table.by_uri},
        }

    def _ask(self, questions: list[dict[str, Any]]) -> list[Any]:
        from airflow.sdk.execution_time import supervisor, task_runner

        line = getattr(task_runner, "SUPERVISOR_COMMS", None)
        if isinstance(line, supervisor.InProcessSupervisorComms):  # `dags test` has no API server.
            from airflow_ferry.reporting.registry import register

            return register(questions)
        store = self._context["task_state_store"]
        store.set(ASSETS_KEY, {"version": FORMAT_VERSION, "questions": cast(Any, questions)})
        return list(cast("dict[str, Any]", store.get(ASSETS_KEY)).get("answers", ()))

    def _emit(self, fresh: Sequence[_Table]) -> None:
        events = self._context["outlet_events"]
        for table in fresh:
            if self._aliases and table.by_uri:
                for alias in self._aliases:
                    events[alias].add(table.by_uri, table.extra)
                table.assets = [asset for asset in table.assets if asset.uri != table.by_uri.uri]
        assets = {asset.name: asset for asset in self._given}
        extras: dict[str, dict[str, Any]] = {}
        for table in self._tables.values():
            for asset in table.assets:
                assets.setdefault(asset.name, asset)
                _add(extras.setdefault(asset.name, {}), table.extra)
        counts = [table.extra.get("row_count") for table in self._tables.values()]
        total = {} if None in counts else {"row_count": sum(filter(None, counts))}
        for name, asset in assets.items():
            extra, told = events[asset].extra, self._told.get(name, {})
            self._told[name] = extras.get(name, total)
            # What the task's own code has put there stays.
            extra.update({k: v for k, v in self._told[name].items() if extra.get(k) == told.get(k)})
        there = {outlet.name for outlet in self._task.outlets if isinstance(outlet, Asset)}
        # A new list, because mapped tasks and the task's copies share the old one.
        self._task.outlets = [
            *self._task.outlets,
            *(a for n, a in assets.items() if n not in there),
        ]


def _key(asset: Asset) -> list[str]:
    return [asset.name, asset.uri]


def _add(extra: dict[str, Any], more: dict[str, Any]) -> None:
    """Counts add up, and the last watermark holds."""
    for name, value in more.items():
        extra[name] = extra.get(name, 0) + value if isinstance(value, int) else value
