"""Calls to Treasure Data from a worker."""

from __future__ import annotations

import json
import logging
import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar
from urllib.parse import urlencode

import certifi
import tdclient
import urllib3

from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.treasure_data.account import Account
from airflow_ferry.core.treasure_data.calls import Call, api_path
from airflow_ferry.core.treasure_data.errors import (
    Refused,
    TreasureDataError,
    Unavailable,
    error_for,
    json_object,
    scrub,
)
from airflow_ferry.core.treasure_data.jobs import KILL_SECONDS, JobInfo, kill_call
from airflow_ferry.core.treasure_data.retry import Backoff
from airflow_ferry.core.treasure_data.waits import LONGEST_PAUSE, Wait

T = TypeVar("T")

log = logging.getLogger(__name__)
# At DEBUG, td-client prints each request with its API key and result URL.
logging.getLogger("tdclient.api").addFilter(lambda record: record.levelno > logging.DEBUG)

# urllib3 follows redirects, dropping the key on the way to another host, and repeats nothing.
_ONLY_REDIRECTS = urllib3.Retry(
    total=None, connect=0, read=0, other=0, redirect=5, respect_retry_after_header=False
)


def official_client(account: Account) -> tdclient.Client:
    """Return td-client for an account, with the usual proxy settings in place of its own."""
    proxy = account.find_proxy()
    client = tdclient.Client(account.api_key, endpoint=f"{account.endpoint}/", http_proxy=proxy)
    if proxy is None:
        client.api.http = urllib3.PoolManager(maxsize=8, timeout=60, ca_certs=certifi.where())
    return client


class Client:
    """Sends calls, and waits out faults until `deadline` or for the account's `retry_seconds`.

    It uses the layer of td-client below `API.get` and `API.post`, because those hide the status
    and sleep through faults for minutes. Every call must therefore be safe to repeat.
    """

    def __init__(
        self, account: Account, stop: StopSignal | None = None, deadline: float = math.inf
    ) -> None:
        self.account = account
        self.stop = stop or StopSignal()
        self.deadline = deadline
        self._api = official_client(account).api
        self._secrets = [account.api_key]

    def close(self) -> None:
        self._api.close()

    def hide(self, secrets: Collection[str]) -> None:
        """Keep these out of every message from now on."""
        self._secrets.extend(secret for secret in secrets if secret not in self._secrets)

    def call(self, call: Call) -> dict[str, Any]:
        """Return TD's answer to a call."""

        def once() -> dict[str, Any]:
            with self.network_faults(call), closing(self.open(call)) as response:
                return json_object(call.action, response.read())

        return self.retrying(once)

    def try_call(self, call: Call, tolerated: Collection[int]) -> dict[str, Any] | None:
        """Like `call`, but return None where TD refuses with one of these statuses."""
        try:
            return self.call(call)
        except Refused as refusal:
            if refusal.status in tolerated:
                return None
            raise

    def retrying(self, action: Callable[[], T]) -> T:
        backoff = Backoff(min(self.deadline, time.time() + self.account.retry_seconds))
        while True:
            try:
                return action()
            except Unavailable as fault:
                self.stop.sleep(backoff.pause_after(fault))

    def open(self, call: Call, headers: dict[str, str] | None = None) -> urllib3.BaseHTTPResponse:
        """Send a call once, and return the 2xx response with its body unread."""
        self.hide(call.secrets)
        _, headers = self._api.build_request(headers=headers)
        url = self.account.endpoint + call.path
        form = urlencode({name: value for name, value in call.params.items() if value is not None})
        body: bytes | None = None
        if isinstance(call.body, dict):
            body, headers["content-type"] = json.dumps(call.body).encode(), "application/json"
        elif call.body is not None:
            body, headers["content-type"] = call.body, "application/octet-stream"
        elif call.method == "POST":
            body, form = form.encode(), ""
            headers["content-type"] = "application/x-www-form-urlencoded"
        with self.network_faults(call):
            response = self._api.send_request(
                call.method,
                f"{url}?{form}" if form else url,
                body=body,
                headers=headers,
                preload_content=False,
                retries=_ONLY_REDIRECTS,
            )
            if response.status < 300:
                return response
            with closing(response):
                reason = response.read()
        raise error_for(
            call.action,
            response.status,
            response.headers,
            reason,
            self._secrets,
            self.account.conn_id,
        )

    @contextmanager
    def network_faults(self, call: Call) -> Iterator[None]:
        """Turn urllib3's errors into Ferry's."""
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = scrub(str(getattr(error, "reason", None) or error), self._secrets)
            message = f"Could not {call.action} at {self.account.endpoint}: {cause}."
            if "WRONG_VERSION_NUMBER" in cause:
                message += " If that server has no TLS, start the connection's host with http://."
            is_final = "CERTIFICATE_VERIFY_FAILED" in cause or "WRONG_VERSION_NUMBER" in cause
            raise (TreasureDataError if is_final else Unavailable)(message) from None

    def submit(self, call: Call, domain_key: str) -> tuple[str, bool]:
        """Return the id of the one job that has this key, and whether this call surely made it."""
        try:
            reply = self.call(call.with_domain_key(domain_key))
        except Refused as refusal:
            if refusal.status == 409 and refusal.conflicts_with:
                return refusal.conflicts_with, False
            raise
        started = (reply.get("jobs") or [reply])[0]
        job_id = started.get("job_id") or started.get("id")
        if not job_id:
            raise TreasureDataError(f"Could not {call.action}: the answer names no job.")
        return str(job_id), True

    def job(self, job_id: str) -> JobInfo:
        reply = self.call(Call(f"read job {job_id}", "GET", api_path("/v3/job/show", job_id)))
        return JobInfo.from_reply(job_id, reply, self._secrets)

    def kill(self, job_id: str) -> None:
        """Ask TD to kill a job, even when this client is stopped or out of time."""
        log.info("Killing Treasure Data job %s.", job_id)
        with self._last_chance() as client:
            client.call(kill_call(job_id))

    def find(self, domain_key: str) -> str | None:
        """Return the id of the job that has a key, even when this client is stopped."""
        path = api_path("/v3/job/status_by_domain_key", domain_key)
        with self._last_chance() as client:
            reply = client.try_call(Call("find the task's job", "GET", path), [404])
        return str(reply["job_id"]) if reply else None

    def _last_chance(self) -> closing[Client]:
        return closing(Client(self.account, deadline=time.time() + KILL_SECONDS))

    def wait(self, wait: Wait, longest_pause: float = LONGEST_PAUSE) -> bool:
        """Block until a wait is over. Return False if the deadline came first."""
        since, probe = time.time(), wait.probe()
        while (left := self.deadline - time.time()) > 0:
            reply = self.try_call(probe, wait.tolerated) if probe else None
            pause = wait.pause(reply, since, longest_pause)
            if pause is None:
                return True
            self.stop.sleep(min(pause, left))
        return False
