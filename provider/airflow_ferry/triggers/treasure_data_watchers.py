"""Triggers for Airflow's `AssetWatcher`, by which Treasure Data starts DAGs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from contextlib import aclosing
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseHook

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.treasure_data.calls import Call, api_path
from airflow_ferry.core.treasure_data.catalog import Table, check_database, check_table
from airflow_ferry.core.treasure_data.jobs import FINAL_STATES, JobInfo
from airflow_ferry.hooks.treasure_data_connection import DEFAULT_CONN_ID
from airflow_ferry.triggers.positions import FORMAT_VERSION
from airflow_ferry.triggers.treasure_data_pollers import poller_for
from airflow_ferry.triggers.watcher import News, Watcher

_PAGE_JOBS = 20


class TreasureDataTableTrigger(Watcher):
    """Fires when a table has gained rows, or another table that has rows has taken its name.

    The payload has `table`, `rows` and `new_rows`. It goes by TD's own count, and runs no query.

    :param table: `table` or `database.table`. It need not be there yet.
    :param database: By default the connection's.
    """

    def __init__(
        self,
        *,
        table: str,
        database: str | None = None,
        td_conn_id: str = DEFAULT_CONN_ID,
        poll_interval: float | timedelta = 60,
        version: int = FORMAT_VERSION,
    ) -> None:
        super().__init__(poll_interval=poll_interval, version=version)
        check_table(table)
        prefix, _, self.table = table.rpartition(".")
        self.database = prefix or (database and check_database(database))
        self.td_conn_id = td_conn_id

    def subject(self) -> dict[str, Any]:
        return {"td_conn_id": self.td_conn_id, "database": self.database, "table": self.table}

    def place(self) -> Hashable:
        return self.td_conn_id, self.database

    async def look(self) -> tuple[str, dict[str, Any]]:
        database = self.database or (await BaseHook.aget_connection(self.td_conn_id)).schema
        path = api_path("/v3/table/list", database := check_database(database))
        listed = await _get(self.td_conn_id, Call(f"list the tables of {database}", "GET", path))
        if listed is None:
            self.warn_once(f"There is no database {database!r} that this key may read.")
        return database, {
            table["name"]: {"id": table.get("id"), "rows": table.get("count") or 0}
            for table in (listed["tables"] if listed else ())
        }

    async def news(self, seen: tuple[str, dict[str, Any]], position: Any) -> Sequence[News]:
        database, tables = seen
        now = tables.get(self.table)
        if position is None:
            return [News(now or {"id": None, "rows": 0})]
        if now is None:  # If it was only hidden for a while, its old rows are not news.
            return []
        gained = now["rows"] - (position["rows"] if now["id"] == position["id"] else 0)
        name = str(Table(database, self.table))
        payload = {"table": name, "rows": now["rows"], "new_rows": gained}
        return [News(now, payload if gained > 0 else None)]


class TreasureDataSavedQueryTrigger(Watcher):
    """Fires for each job of a saved query that ends, whether TD's schedule or anyone started it.

    The payload has `query_name`, `job_id`, `job_url`, `status`, `num_records` and `scheduled_at`.

    :param query_name: Its name. It need not be there yet.
    :param statuses: The endings that fire, of `success`, `error` and `killed`.
    """

    def __init__(
        self,
        *,
        query_name: str,
        statuses: str | Sequence[str] = "success",
        td_conn_id: str = DEFAULT_CONN_ID,
        poll_interval: float | timedelta = 60,
        version: int = FORMAT_VERSION,
    ) -> None:
        super().__init__(poll_interval=poll_interval, version=version)
        if not isinstance(query_name, str) or not query_name:
            raise ConfigError(Option("query_name"), f" is {query_name!r}. Give the query's name.")
        self.statuses = sorted({statuses} if isinstance(statuses, str) else set(statuses))
        if not self.statuses or not FINAL_STATES.issuperset(self.statuses):
            raise ConfigError(
                Option("statuses"), f" is {statuses!r}. Give any of success, error and killed."
            )
        self.query_name = query_name
        self.td_conn_id = td_conn_id

    def subject(self) -> dict[str, Any]:
        return {
            "td_conn_id": self.td_conn_id,
            "query_name": self.query_name,
            "statuses": self.statuses,
        }

    def place(self) -> Hashable:
        return self.td_conn_id, self.query_name

    async def look(self) -> list[dict[str, Any]]:
        return await self._page(0)

    async def news(self, seen: list[dict[str, Any]], position: Any) -> Sequence[News]:
        """A position is the newest job's id, and those of the jobs that have not ended yet."""
        if position is None:
            running = [job["id"] for job in seen if job["status"] not in FINAL_STATES]
            return [News(_position(max((job["id"] for job in seen), default=0), running))]
        newest, waiting = position["newest"], position["waiting"]
        history = await self._back_to(min([newest, *waiting]), seen)
        jobs = {job["id"]: job for job in history if job["id"] > newest or job["id"] in waiting}
        if not jobs:
            return []
        newest, waiting = max(newest, *jobs), set(jobs)
        news = [News(_position(newest, waiting))]
        for job_id, job in sorted(jobs.items()):
            if job["status"] in FINAL_STATES and (ending := await self._ending(job)):
                waiting.remove(job_id)
                payload = ending if ending["status"] in self.statuses else None
                news.append(News(_position(newest, waiting), payload))
        return news

    async def _page(self, start: int) -> list[dict[str, Any]]:
        """Return some of the query's jobs, newest first."""
        path = api_path("/v3/schedule/history", self.query_name)
        action = f"list the jobs of the saved query {self.query_name!r}"
        call = Call(action, "GET", path, {"from": start, "to": start + _PAGE_JOBS - 1})
        if (reply := await _get(self.td_conn_id, call)) is None:
            if start:  # Going on would pass over the jobs that were not listed.
                raise ConfigError(f"The saved query {self.query_name!r} has just gone.")
            self.warn_once(f"There is no saved query {self.query_name!r} that this key may read.")
            return []
        return [
            {"id": int(job["job_id"]), "status": job["status"], "at": job.get("scheduled_at")}
            for job in reply["history"]
        ]

    async def _back_to(self, job_id: int, page: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Read further pages. A full one is a job short if TD does not include `to`."""
        history = list(page)
        while len(page) >= _PAGE_JOBS - 1 and page[-1]["id"] > job_id:
            history += (page := await self._page(len(history)))
        return history

    async def _ending(self, listed: dict[str, Any]) -> dict[str, Any] | None:
        """Return a payload, or None while the job's result is still being exported."""
        job = await self._job(str(listed["id"])) or JobInfo(str(listed["id"]), listed["status"])
        last = job
        if job.status == "success" and job.export_job_id:
            last = await self._job(job.export_job_id) or job
        if not last.is_finished:
            return None
        return {
            "query_name": self.query_name,
            "job_id": job.id,
            "job_url": job.url,
            "status": last.status,
            "num_records": job.num_records,
            "scheduled_at": listed["at"],
        }

    async def _job(self, job_id: str) -> JobInfo | None:
        """TD may forget a job before its saved query's history does."""
        call = Call(f"read job {job_id}", "GET", api_path("/v3/job/show", job_id))
        reply = await _get(self.td_conn_id, call)
        return JobInfo.from_reply(job_id, reply, []) if reply else None


def _position(newest: int, waiting: Iterable[int]) -> dict[str, Any]:
    return {"newest": newest, "waiting": sorted(waiting)}


async def _get(conn_id: str, call: Call) -> dict[str, Any] | None:
    """Ask within the account's budget of requests. Return None for what is not there."""
    async with aclosing(await poller_for(conn_id)) as poller:
        return await poller.ask(call, tolerated=[404])
