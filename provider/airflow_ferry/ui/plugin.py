"""Adds the Ferry tab, and what feeds it. Every Airflow process imports this, so it is light."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow.sdk.plugins_manager import AirflowPlugin

from airflow_ferry.reporting.any_task import watch_any_task
from airflow_ferry.ui.assets import AssetMiddleware
from airflow_ferry.ui.links import JobLinkByTry

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

# Relative, for an Airflow that is served below a path.
_TAB = {"name": "Ferry", "bundle_url": "ferry/static/tab.js"}

watch_any_task()  # Not in `on_load`, which Airflow may call again while a task works.


async def _serve(scope: Scope, receive: Receive, send: Send) -> None:
    from airflow_ferry.ui.routes import app

    await app(scope, receive, send)


class FerryPlugin(AirflowPlugin):
    name = "ferry"
    fastapi_apps = [{"name": "Ferry", "app": _serve, "url_prefix": "/ferry"}]  # noqa: RUF012
    fastapi_root_middlewares = [{"name": "Ferry's assets", "middleware": AssetMiddleware}]  # noqa: RUF012
    operator_extra_links = [JobLinkByTry()]  # noqa: RUF012
    # Not an external view, whose sandbox lets no link open Treasure Data's console.
    react_apps = [  # noqa: RUF012
        {**_TAB, "destination": "dag_run", "url_route": "ferry"},
        {**_TAB, "destination": "dag", "url_route": "ferry-history"},
    ]
