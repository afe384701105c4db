"""A bulk import session, by name. Each step is safe to repeat."""

from __future__ import annotations

import io
import logging
import re
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from airflow_ferry.core.attempt import RECEIPT_LIFETIME
from airflow_ferry.core.treasure_data.calls import Call, api_path
from airflow_ferry.core.treasure_data.catalog import LEFTOVER_SECONDS, Table
from airflow_ferry.core.treasure_data.client import Client
from airflow_ferry.core.treasure_data.errors import Refused, TreasureDataError
from airflow_ferry.core.treasure_data.results import unpack

log = logging.getLogger(__name__)

_PROOF_SECONDS = RECEIPT_LIFETIME.total_seconds()
_SAMPLE_BYTES = 1 << 20
_SHOWN_CHARACTERS = 300


def session_name(key: str) -> str:
    """Name a session. TD does not say how old one is, so its name does."""
    return f"ferry_{_day(time.time())}_{key.replace('-', '')}"


@dataclass(frozen=True)
class Session:
    client: Client
    name: str

    def show(self) -> dict[str, Any] | None:
        path = api_path("/v3/bulk_import/show", self.name)
        return self.client.try_call(Call(f"read bulk import {self.name}", "GET", path), [404])

    def create(self, table: Table) -> None:
        self.client.try_call(self._call("create", *table), [409])

    def upload(self, part: str, body: bytes, target: Table) -> None:
        path = api_path("/v3/bulk_import/upload_part", self.name, part)
        self.client.call(Call(f"upload rows for {target}", "PUT", path, body=body))

    def freeze(self) -> None:
        self.client.try_call(self._call("freeze"), [409])

    def perform(self, params: dict[str, Any]) -> None:
        self._leave("uploading", self._call("perform", **params))

    def commit(self) -> None:
        self._leave("ready", self._call("commit"))

    def delete(self) -> None:
        """Delete the session. One that stays does no harm, and `delete_old_sessions` finds it."""
        try:
            self.client.try_call(self._call("delete"), [404])
        except TreasureDataError as error:
            log.warning("%s", error)

    def first_rejected(self) -> str:
        path = api_path("/v3/bulk_import/error_records", self.name)
        call = Call(f"read the rejected records of {self.name}", "GET", path)
        try:
            with self.client.network_faults(call), closing(self.client.open(call)) as response:
                start = response.read(_SAMPLE_BYTES)
            record = next(unpack(io.BytesIO(start)))
        except (TreasureDataError, EOFError, OSError, StopIteration):
            return "not known"
        return repr(record)[:_SHOWN_CHARACTERS]

    def _leave(self, status: str, call: Call) -> None:
        """Take a step. A refusal is none if an earlier request has already taken it."""
        try:
            self.client.call(call)
        except Refused:
            shown = self.show()
            if shown is None or shown["status"] == status:
                raise

    def _call(self, step: str, *names: str, **params: Any) -> Call:
        path = api_path(f"/v3/bulk_import/{step}", self.name, *names)
        return Call(f"{step} bulk import {self.name}", "POST", path, params)


def delete_old_sessions(client: Client, database: str) -> None:
    """Delete what failed loads left a week ago or more, since an account has only so many.

    A committed session stays for 90 days: it is the proof that lets its task's retry succeed
    without appending again. A later retry is refused.
    """
    try:
        sessions = client.call(Call("list the bulk imports", "GET", "/v3/bulk_import/list"))
    except TreasureDataError as error:
        log.warning("Old bulk imports stay for now. %s", error)
        return
    for session in sessions["bulk_imports"]:
        ours = re.fullmatch(r"ferry_(\d{8})_[0-9a-f]{32}", session["name"])
        kept = LEFTOVER_SECONDS if session["status"] in ("uploading", "ready") else _PROOF_SECONDS
        if ours and ours[1] < _day(time.time() - kept) and session["database"] == database:
            Session(client, session["name"]).delete()


def _day(epoch: float) -> str:
    return time.strftime("%Y%m%d", time.gmtime(epoch))
