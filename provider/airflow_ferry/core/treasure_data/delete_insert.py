"""Replacing an interval of a table's `time`, for which Treasure Data has no transaction.

The new rows are uploaded and checked first. Then a job deletes the old ones, the new ones are
committed, and a job counts what the interval holds, since no lock keeps other writers out.
"""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace

from airflow_ferry.core.treasure_data.commit import PendingCommit
from airflow_ferry.core.treasure_data.errors import JobFailed, TreasureDataError
from airflow_ferry.core.treasure_data.jobs import JobInfo
from airflow_ferry.core.treasure_data.queries import Query
from airflow_ferry.core.treasure_data.results import read_rows
from airflow_ferry.core.treasure_data.sql import quote_name
from airflow_ferry.core.treasure_data.submissions import QueryOptions
from airflow_ferry.core.treasure_data.timing import Period


@dataclass
class PendingDeleteInsert(PendingCommit):
    """A first load has nothing to delete, and goes by way of a staging table like any other."""

    query_options: QueryOptions

    @property
    def period(self) -> Period:
        assert self.progress.period
        return Period(*self.progress.period)

    def adopt(self) -> bool:
        """Once rows may have been deleted, even a cleared task first fills the gap."""
        run, progress, phase = self.run, self.progress, self.progress.phase
        was_cleared = progress.max_tries != run.max_tries
        is_own = progress.try_number == run.try_number and not was_cleared
        if is_own or phase in ("uploading", "uploaded"):
            return super().adopt()
        if progress.stage:
            return not was_cleared and super().adopt()
        run.outwait()  # A delete that outlived the commit would take the new rows too.
        if phase in ("deleting", "committing") and progress.rows:
            if (shown := self.session.show()) is None:
                return False
            if shown["status"] == "ready":  # Another run may have filled the interval since.
                phase = "deleting"
        self.save(
            phase=phase,
            is_outdated=progress.is_outdated or was_cleared,
            try_number=run.try_number,
            max_tries=run.max_tries,
        )
        return True

    def _import(self) -> bool:
        progress = self.progress
        if progress.stage:
            return super()._import()
        if progress.phase == "uploaded":
            if not self._get_ready():
                return False
            self.save(phase="deleting")
        if progress.phase == "deleting":
            self._delete()
            self.save(phase="committing" if progress.rows else "committed")
        super()._import()
        if progress.phase == "committed" and not progress.is_outdated:
            self._count()
            self.save(phase="counted")
        return True

    def _delete(self) -> None:
        try:
            self._query("DELETE")
        except JobFailed:
            self.discard()  # The interval itself may be at fault, so the next try starts afresh.
            raise

    def _count(self) -> None:
        with closing(read_rows(self.run.client, self._query("SELECT count(*)"))) as rows:
            (found,) = next(rows)
        if found != self.progress.rows:
            self.discard()
            raise TreasureDataError(
                f"{self.target} has {found:,} rows {self.period}, where this load put"
                f" {self.progress.rows:,}. Something else wrote to that interval at the same time."
                " Once that has ended, a retry replaces the interval again."
            )

    def _query(self, head: str) -> JobInfo:
        options = self.query_options
        if options.engine == "hive":  # Not each of its versions can delete.
            options = replace(options, engine="trino")
        sql = f"{head} FROM {quote_name(options.engine, *self.target)} WHERE {self.period.sql}"
        job = self.run.complete(Query(self.target.database, sql, options).call())
        self.run.spend()
        return job
