"""Finds or makes the asset of each table that a task wrote. It runs beside Airflow's database.

Airflow shows an asset only while a DAG or an alias refers to it. It would itself create one for an
alias's event, but then fails one of two tasks that do so at once, warns, and shows it only later.
So each table has an alias here, which keeps one asset active as long as no DAG declares any.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow.models.asset import (
    AssetActive,
    AssetAliasModel,
    AssetModel,
    alias_association_table,
)
from airflow.utils.session import create_session
from sqlalchemy import delete, or_, select
from sqlalchemy.exc import DBAPIError

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

KEPT_FOR = timedelta(days=90)
"""How long a table that is no longer loaded stays on the Assets page."""
_GROUP = "ferry"
_MOST_TRIES = 5

_IS_DECLARED = or_(
    AssetModel.scheduled_dags.any(),
    AssetModel.producing_tasks.any(),
    AssetModel.consuming_tasks.any(),
    AssetModel.aliases.any(AssetAliasModel.group != _GROUP),
)


def register(questions: Sequence[Mapping[str, Any]]) -> list[list[list[str]]]:
    """Return the name and URI of the active assets that stand for each table."""
    tries = 0
    while True:
        try:
            with create_session(scoped=False) as session:
                return [_answer(session, question) for question in questions]
        except DBAPIError:  # Another task was first, and the next try finds what it made.
            if (tries := tries + 1) == _MOST_TRIES:
                raise


def _answer(session: Session, question: Mapping[str, Any]) -> list[list[str]]:
    for name, key in question["aliases"].items():
        _keep(session, _alias(session, name, "asset"), *key)
    names = [name for name, _ in question["known_as"]]
    active = select(AssetModel).where(AssetModel.name.in_(names), AssetModel.active.has())
    declared = session.scalars(active.where(_IS_DECLARED))
    assets = [asset for asset in declared if [asset.name, asset.uri] in question["known_as"]]
    alias = _alias(session, f"ferry:{question['table']}", _GROUP)
    if assets:
        alias.assets.clear()
    elif not alias.assets:
        _drop_idle(session)
        _keep(session, alias, *question["stand_in"])
    for asset in alias.assets:
        asset.updated_at = datetime.now(UTC)
    session.flush()
    return [[asset.name, asset.uri] for asset in assets or alias.assets]


def _alias(session: Session, name: str, group: str) -> AssetAliasModel:
    # Locked, so that tasks which write one table under two names agree on its asset. Not its key,
    # which would hold up the events that Airflow is storing for the alias.
    locked = select(AssetAliasModel).filter_by(name=name).with_for_update(key_share=True)
    alias = session.scalar(locked)
    if alias is None:
        session.add(alias := AssetAliasModel(name=name, group=group))
        session.flush()
    return alias


def _keep(session: Session, alias: AssetAliasModel, name: str, uri: str) -> None:
    """Make an asset active, and have the alias keep it so."""
    taken = select(AssetActive).where(or_(AssetActive.name == name, AssetActive.uri == uri))
    active = {(each.name, each.uri) for each in session.scalars(taken)}
    if active - {(name, uri)}:
        return
    asset = session.scalar(select(AssetModel).filter_by(name=name, uri=uri))
    if asset is None:
        session.add(asset := AssetModel(name=name, uri=uri, group="asset"))
    if asset not in alias.assets:
        alias.assets.append(asset)
    session.flush()
    if not active:
        session.add(AssetActive.for_asset(asset))
        session.flush()


def _drop_idle(session: Session) -> None:
    """Or a file for each day would fill the page. The scheduler then takes them off it."""
    if session.info.get(_GROUP):
        return
    session.info[_GROUP] = True  # Once is enough for all of a request's tables.
    since, links = datetime.now(UTC) - KEPT_FOR, alias_association_table
    idle = select(AssetModel.id).where(AssetModel.updated_at < since)
    ours = select(AssetAliasModel.id).filter_by(group=_GROUP)
    session.execute(delete(links).where(links.c.alias_id.in_(ours), links.c.asset_id.in_(idle)))
