"""What every request passes first: the key check, and the faults that a test has asked for."""

from __future__ import annotations

import asyncio
import re
import time
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from airflow_ferry.testing.treasure_data.faults import Fault
from airflow_ferry.testing.treasure_data.protocol import ApiError, parameters
from airflow_ferry.testing.treasure_data.result_routes import FAULT

_WELL_FORMED_KEY = re.compile(r"\d+/[0-9a-fA-F]{40}")
_OPEN_PATHS = ("/v3/system/server_status", "/app/")
_REMEMBERED_REQUESTS = 10_000


class Request(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    """Only `Range`, so that no key is kept."""
    at: float


@dataclass
class Gateway:
    api_key: str | None
    latency: float
    faults: list[Fault] = field(default_factory=list)
    requests: deque[Request] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_REQUESTS))

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v3/system/server_status", self.server_status),
            web.get("/v3/user/show", self.user),
            web.post("/ferry/faults", self.add_fault),
        ]

    async def server_status(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def user(self, request: web.Request) -> web.Response:
        return web.json_response({"id": 1, "account_id": 1, "name": "Local user"})

    async def add_fault(self, request: web.Request) -> web.Response:
        try:
            self.faults.append(Fault(**await parameters(request)))
        except TypeError as error:
            raise ApiError(422, str(error)) from None
        return web.json_response({})

    @web.middleware
    async def handle(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        headers = {"Range": request.headers["Range"]} if "Range" in request.headers else {}
        self.requests.append(Request(request.method, request.path, headers, time.time()))
        if self.latency:
            await asyncio.sleep(self.latency)
        fault = next((f for f in self.faults if f.times > 0 and f.path in request.path), None)
        if fault is None:
            return await self._answer(request, handler)
        fault.times -= 1
        request[FAULT] = fault
        if fault.status:
            asked = {"Retry-After": fault.retry_after, "Location": fault.location}
            headers = {name: str(value) for name, value in asked.items() if value is not None}
            return ApiError(fault.status, "Injected fault").response(headers)
        if fault.twice or fault.drop == "reply":
            await self._answer(request, handler)
        if fault.drop:
            assert request.transport
            request.transport.abort()
            return web.Response()
        return await self._answer(request, handler)

    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if not request.path.startswith(_OPEN_PATHS):
                self._check_key(request.headers.get("Authorization", ""))
            return await handler(request)
        except ApiError as error:
            return error.response()
        except web.HTTPNotFound:
            return ApiError(404, f"The local server has no endpoint {request.path}").response()
        except web.HTTPException:
            raise
        except Exception as error:  # As a 5xx, clients would try it again for minutes.
            return ApiError(422, f"The local server could not do this: {error}").response()

    def _check_key(self, header: str) -> None:
        scheme, _, key = header.partition(" ")
        is_known = key == self.api_key if self.api_key else _WELL_FORMED_KEY.fullmatch(key)
        if scheme != "TD1" or not is_known:
            raise ApiError(401, "Failed to login")
