"""Calls to Treasure Data from a triggerer, where thousands of waits share one event loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection
from typing import Any

import aiohttp

from airflow_ferry.core.treasure_data.account import Account
from airflow_ferry.core.treasure_data.calls import Call
from airflow_ferry.core.treasure_data.errors import (
    TreasureDataError,
    Unavailable,
    error_for,
    json_object,
)
from airflow_ferry.core.treasure_data.jobs import KILL_SECONDS, kill_call
from airflow_ferry.core.treasure_data.retry import Backoff
from airflow_ferry.core.treasure_data.waits import Wait

# Also the most answers that one turn of the event loop has to read.
_MOST_CONNECTIONS = 128
# A timer is never exact. Without some credit for its lateness, high rates could not be reached.
_BURST_SECONDS = 0.02


class _Line:
    """The connections and the request budget that one account's waits share."""

    def __init__(self, key: object, account: Account) -> None:
        self.key = key
        self.users = 0
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=60),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=account.find_proxy(),
        )
        self.connections = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._queue = asyncio.Lock()
        self._next_turn = 0.0

    async def take_turn(self, requests_per_second: float) -> None:
        async with self._queue:
            while (early := self._next_turn - time.monotonic()) > 0:
                await asyncio.sleep(early)
            start = max(self._next_turn, time.monotonic() - _BURST_SECONDS)
            self._next_turn = start + 1 / requests_per_second

    def hold_back(self, seconds: float) -> None:
        self._next_turn = max(self._next_turn, time.monotonic() + seconds)


_lines: dict[object, _Line] = {}


class Poller:
    """One trigger's use of its account's line in this event loop. The last to leave closes it.

    A waiting trigger holds few objects, because every full garbage collection walks them all.
    """

    def __init__(self, account: Account) -> None:
        self._account = account
        self._headers = {"Authorization": f"TD1 {account.api_key}"}
        key = (asyncio.get_running_loop(), account.identity)
        if key not in _lines:
            _lines[key] = _Line(key, account)
        self._line = _lines[key]
        self._line.users += 1

    async def aclose(self) -> None:
        self._line.users -= 1
        if not self._line.users:
            del _lines[self._line.key]
            await self._line.session.close()

    async def wait(self, wait: Wait, longest_pause: float) -> None:
        """Return when a wait is over. Faults that may pass are waited out without limit."""
        since, probe = time.time(), wait.probe()
        while True:
            reply = await self.ask(probe, wait.tolerated) if probe else None
            pause = wait.pause(reply, since, longest_pause)
            if pause is None:
                return
            await asyncio.sleep(pause)

    async def kill(self, job_id: str) -> None:
        """Ask TD to kill a job, ahead of the polls that wait for their turn."""
        backoff = Backoff(until=time.time() + KILL_SECONDS)
        while True:
            try:
                await self._send(kill_call(job_id), ())
                return
            except Unavailable as fault:
                await asyncio.sleep(backoff.pause_after(fault))

    async def ask(self, call: Call, tolerated: Collection[int]) -> dict[str, Any] | None:
        """Return the answer to a GET in its turn, or None for one of these statuses."""
        backoff = Backoff()
        while True:
            try:
                async with self._line.connections:
                    await self._line.take_turn(self._account.requests_per_second)
                    return await self._send(call, tolerated)
            except Unavailable as fault:
                await asyncio.sleep(backoff.pause_after(fault))

    async def _send(self, call: Call, tolerated: Collection[int]) -> dict[str, Any] | None:
        endpoint = self._account.endpoint
        try:
            async with self._line.session.request(
                call.method, endpoint + call.path, params=call.params, headers=self._headers
            ) as response:
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as fault:
            is_final = isinstance(fault, aiohttp.ClientConnectorCertificateError)
            # Only the name, since some of aiohttp's errors carry the request's headers.
            raise (TreasureDataError if is_final else Unavailable)(
                f"Could not {call.action} at {endpoint}: {type(fault).__name__}."
            ) from None
        if response.status < 300:
            return json_object(call.action, body)
        if response.status in tolerated:
            return None
        secrets, conn_id = [self._account.api_key], self._account.conn_id
        error = error_for(call.action, response.status, response.headers, body, secrets, conn_id)
        if isinstance(error, Unavailable):
            self._line.hold_back(error.retry_after)
        raise error
