"""Answers a task that asks for its tables' assets.

A worker can reach only Airflow's own routes, so it puts the question in its task state. Once
Airflow has checked the task's token and stored that, the answer takes its place. Only then does the
call return.
"""

from __future__ import annotations

import asyncio
import json
import logging
import re
from typing import TYPE_CHECKING
from uuid import UUID

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

log = logging.getLogger(__name__)

_QUESTION = re.compile(r"/execution/store/ti/([\da-f-]{36})/ferry_assets")


class AssetMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope.get("method") != "PUT" or not (asked := _QUESTION.fullmatch(path)):
            await self.app(scope, receive, send)
            return
        reply: list[Message] = []

        async def hold(message: Message) -> None:
            reply.append(message)

        await self.app(scope, receive, hold)
        if reply and reply[0].get("status") == 204:
            try:
                await asyncio.to_thread(_answer, UUID(asked[1]))
            except Exception:  # The task does without an answer.
                log.exception("Could not register the assets of the task instance %s.", asked[1])
        for message in reply:
            await send(message)


def _answer(instance_id: UUID) -> None:
    from airflow.models.task_state_store import TaskStateStoreModel as Stored
    from airflow.models.taskinstance import TaskInstance
    from airflow.utils.session import create_session
    from sqlalchemy import select, update

    from airflow_ferry.reporting.events import ASSETS_KEY, FORMAT_VERSION
    from airflow_ferry.reporting.registry import register
    from airflow_ferry.ui.reports import IS_THE_TASKS

    own = select(Stored.id, Stored.value).join(TaskInstance, IS_THE_TASKS)
    with create_session(scoped=False) as session:
        row = session.execute(own.where(TaskInstance.id == instance_id, Stored.key == ASSETS_KEY))
        stored = row.first()
    asked = json.loads(stored.value) if stored else {}
    if stored and asked.get("version") == FORMAT_VERSION and "questions" in asked:
        answer = json.dumps({"version": FORMAT_VERSION, "answers": register(asked["questions"])})
        # The task may have given up waiting, and asked about other tables since.
        still_asked = update(Stored).filter_by(id=stored.id, value=stored.value)
        with create_session(scoped=False) as session:
            session.execute(still_asked.values(value=answer))
