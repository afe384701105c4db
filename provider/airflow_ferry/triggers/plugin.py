"""Notes a watcher's event in the transaction that stores it, so that no restart repeats it.

Airflow tells the trigger itself a second or two later. Every Airflow process imports this, so it is
light.
"""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING

from airflow.listeners import hookimpl
from airflow.sdk.plugins_manager import AirflowPlugin

from airflow_ferry.triggers.positions import EVENT_ID, last_event_key

if TYPE_CHECKING:
    from airflow.listeners.types import AssetEvent


class EventListener:
    @hookimpl
    def on_asset_event_emitted(self, asset_event: AssetEvent) -> None:
        payload = (asset_event.extra or {}).get("payload")
        event_id = payload.get(EVENT_ID) if isinstance(payload, dict) else None
        if not isinstance(event_id, str):
            return
        from airflow import settings
        from airflow.models.asset import AssetModel
        from airflow.state import AssetScope, get_state_backend
        from airflow.state.metastore import MetastoreBackend
        from sqlalchemy import select

        assert settings.Session is not None
        # This thread's session is the one in which the triggerer is storing the event.
        session, backend, asset = settings.Session(), get_state_backend(), asset_event.asset
        if session.in_transaction() and isinstance(backend, MetastoreBackend):
            query = select(AssetModel.id).filter_by(name=asset.name, uri=asset.uri)
            scope = AssetScope(asset_id=session.scalar(query))
            backend.set(scope, last_event_key(event_id), json.dumps(event_id), session=session)


class WatcherPlugin(AirflowPlugin):
    name = "ferry_watchers"
    # Nowhere else: a process with any listener refuses to parse a DAG with `end_from_trigger`.
    listeners = [EventListener()] if sys.argv[1:2] == ["triggerer"] else []
