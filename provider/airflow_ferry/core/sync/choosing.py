"""Which tables a sync copies, to where, and with which options."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.sync.options import SyncOptions
from airflow_ferry.core.sync.roll import Roll
from airflow_ferry.core.sync.stats import SyncStats
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.naming import about_table
from airflow_ferry.core.tables.options import LoadOptions, as_list
from airflow_ferry.core.tables.patterns import Relation, patterns
from airflow_ferry.core.tables.snapshot import Snapshot
from airflow_ferry.core.tables.store import TableStore
from airflow_ferry.core.tables.strategies import Replace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chosen:
    loads: Mapping[Relation, LoadOptions]
    roll: Roll
    stats: SyncStats


def choose(snapshot: Snapshot, store: TableStore[Any], options: SyncOptions) -> Chosen:
    relations = snapshot.relations()
    arguments = {each: options.of_table(each) for each in relations if options.takes(each)}
    copies = {each: _copy_of(each, own, store, options) for each, own in arguments.items()}
    with store.session("look at the copies"), store.together(list(copies.values())):
        places = {relation: store.table(name).name for relation, name in copies.items()}
        roll = Roll(store, snapshot.location, options.destination_schema, places.values())
        missing = roll.missing(relations)
    choice = options.choose(relations, missing)
    gone = [relation for relation in missing if options.takes(relation)]
    options.refuse_unused_overrides(relations, missing, roll.new(choice.chosen))
    if not (choice.chosen or gone):
        raise ConfigError(f"There is no table to sync in {snapshot.name}.")
    _refuse_clashes(places, store)

    loads = {}
    last: tuple[dict[str, Any], LoadOptions] | None = None
    for relation, own in arguments.items():
        _refuse_without_snapshot(relation, options)
        is_whole = own["strategy"] in (None, Replace.name) and not own["incremental_key"]
        # Without a strategy, nothing is overwritten but what a sync has put there in the same way.
        if is_whole and roll.was_replaced(relation, places[relation]):
            own["strategy"] = Replace.name
        roll.note(relation, places[relation], is_whole=is_whole)
        own.pop("destination_table", None)
        if last is None or last[0] != own:  # Most tables share theirs, and a check takes long.
            with about_table(relation.name):
                last = own, LoadOptions(**own)
        loads[relation] = copy(last[1])
        vars(loads[relation]).update(
            table=str(relation.name), destination_table=str(copies[relation])
        )

    stats = SyncStats(
        copies={str(relation.name): str(place) for relation, place in places.items()},
        left_out={str(relation.name): reason for relation, reason in choice.left_out.items()},
        gone=[str(relation.name) for relation in gone],
    )
    for line in choice.summary():
        log.info("%s", line)
    for line in stats.gone_sentences():
        log.warning("%s", line)
    return Chosen(loads, roll, stats)


def _copy_of(
    relation: Relation, own: Mapping[str, Any], store: TableStore[Any], options: SyncOptions
) -> TableName:
    usual = options.copy_name(relation, has_schemas=store.has_schemas)
    name = TableName.parse(given) if (given := own.get("destination_table")) else usual
    return store.name_for(str(TableName(name.name, name.schema or usual.schema)), None)


def _refuse_clashes(places: Mapping[Relation, TableName], store: TableStore[Any]) -> None:
    assert store.types is not None
    taken: dict[str, Relation] = {}
    for relation, place in places.items():
        if (other := taken.setdefault(store.types.fold(str(place)), relation)) != relation:
            renamed = {str(relation.name): {"destination_table": f"{place.name}_2"}}
            raise ConfigError(
                f"{other.name} and {relation.name} would both be copied to {place}. Give one"
                " another name, as with ",
                (Option("overrides", renamed), "."),
            )


def _refuse_without_snapshot(relation: Relation, options: SyncOptions) -> None:
    if relation.has_snapshots:
        return
    if not any(each.is_exact and each.reaches(relation) for each in patterns(options.tables)):
        raise ConfigError(
            f"{relation.name} has no transactions, so it cannot be read at the same moment as the"
            " other tables. Pass ",
            Option("exclude_tables", [str(relation.name)]),
            ", or to take it as it is by then, ",
            (Option("tables", [*as_list(options.tables or "*"), str(relation.name)]), "."),
        )
