"""One try of a task's work on Treasure Data, which never repeats what an earlier try has done.

The work is a plain function of a `Run`. Where it would have to wait it raises `MustWait`, and is
called again from its start afterwards, often in another process. A ledger, saved before each
act, lets it pass through the steps that it has already taken.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.treasure_data.errors import JobFailed, Refused, TreasureDataError
from airflow_ferry.core.treasure_data.waits import MustWait, Wait

if TYPE_CHECKING:
    from airflow_ferry.core.attempt import Attempt
    from airflow_ferry.core.treasure_data.calls import Call
    from airflow_ferry.core.treasure_data.client import Client
    from airflow_ferry.core.treasure_data.jobs import JobInfo

FORMAT_VERSION = 2

log = logging.getLogger(__name__)


@dataclass
class Submission:
    """The task's latest job, which may or may not have reached TD."""

    n: int
    domain_key: str
    attempt_id: str
    try_number: int
    max_tries: int
    fingerprint: str
    job_id: str | None = None
    abandoned: bool = False
    """A kill was sent, so the job is not worth waiting for."""
    spent_until: float | None = None
    """The job has been used, and the next one is due at this time."""


class Run:
    """Submits, adopts and kills a task's jobs, and remembers what else the task has done."""

    def __init__(
        self,
        client: Client,
        attempt: Attempt,
        *,
        try_number: int,
        max_tries: int,
        ledger: dict[str, Any] | None,
        save: Callable[[dict[str, Any]], None],
        report: Callable[[JobInfo], None],
    ) -> None:
        self.client = client
        self.attempt = attempt
        self.try_number = try_number
        self.max_tries = max_tries
        self._store = save
        self._report = report
        self._latest: Submission | None = None
        self._notes: dict[str, Any] = {}
        if ledger:
            if ledger["version"] > FORMAT_VERSION:
                raise FerryError("This task's state was saved by a newer Ferry. Upgrade it here.")
            self._latest = Submission(**ledger["job"]) if ledger["job"] else None
            self._notes = ledger["notes"] if ledger["attempt_id"] == attempt.id else {}

    def recall(self, name: str) -> Any:
        """Return what this attempt has noted under a name, or None."""
        return self._notes.get(name)

    def note(self, **facts: Any) -> None:
        self._notes.update(facts)
        self._save()

    def start(self, call: Call) -> JobInfo:
        """Return the job for a call: the one that is already there, or else a new one."""
        self.client.hide(call.secrets)
        latest = self._latest or self._plan(call, 0)
        if latest.spent_until is not None:
            if latest.spent_until > time.time():
                raise MustWait(Wait("time", str(latest.spent_until)))
            latest = self._plan(call, latest.n + 1)
        if latest.job_id is None:
            latest = self._submit(call, latest)
        if self._is_inherited(latest) and not self._adopt(call, latest):
            latest = self._submit(call, self._plan(call, latest.n + 1))
        assert latest.job_id
        job = self.client.job(latest.job_id)
        self._report(job)
        return job

    def complete(self, call: Call) -> JobInfo:
        """Return the job for a call once it has succeeded."""
        try:
            return self._outcome(self.start(call), owned=True)
        except JobFailed:
            self.spend()
            raise

    def watch(self, job_id: str, owned: bool = False) -> JobInfo:
        """Return a job that was started elsewhere once it has succeeded."""
        job = self.client.job(job_id)
        self._report(job)
        return self._outcome(job, owned)

    def spend(self, pause: float = 0) -> None:
        """Be done with the latest job, so that `start` submits another after a pause."""
        if self._latest:
            self._latest.spent_until = time.time() + pause
            self._save()

    def outwait(self) -> None:
        """See the latest job ended, however it ends, and be done with it."""
        latest = self._latest
        if latest is None or latest.spent_until is not None:
            return
        job_id = latest.job_id or self.client.find(latest.domain_key)
        try:
            if job_id and not self.client.job(job_id).is_finished:
                raise MustWait(Wait("job", job_id, owned=True))
        except Refused as refusal:
            if refusal.status != 404:  # TD forgets old jobs.
                raise
        self.spend()

    def abandon(self) -> None:
        """Kill the job that the task is waiting for, if the task started it."""
        latest, job_id = self._latest, self.recall("owned_job_id")
        if latest:
            latest.abandoned = True
        self.note(abandoned_job_id=job_id)
        try:
            if latest and not job_id:  # The reply to its submit may never have come.
                job_id = latest.job_id or self.client.find(latest.domain_key)
            if job_id:
                self.client.kill(job_id)
        except TreasureDataError as error:
            log.warning("The task's job may still be running. %s", error)

    def _plan(self, call: Call, n: int) -> Submission:
        self._latest = Submission(
            n=n,
            domain_key=self.attempt.key("job", n),
            attempt_id=self.attempt.id,
            try_number=self.try_number,
            max_tries=self.max_tries,
            fingerprint=call.fingerprint(),
        )
        self.note(owned_job_id=None)
        return self._latest

    def _submit(self, call: Call, planned: Submission) -> Submission:
        self.client.stop.check()
        job_id, is_new = self.client.submit(call, planned.domain_key)
        if is_new and self._is_inherited(planned):
            planned = self._plan(call, planned.n)  # The earlier try's request never arrived.
        planned.job_id = job_id
        self._save()
        log.info("%s Treasure Data job %s.", "Submitted" if is_new else "Found", job_id)
        return planned

    def _is_inherited(self, submission: Submission) -> bool:
        made_by = (submission.attempt_id, submission.try_number, submission.max_tries)
        return submission.abandoned or made_by != (self.attempt.id, self.try_number, self.max_tries)

    def _adopt(self, call: Call, earlier: Submission) -> bool:
        """Take over an earlier try's job, or see it dead so that another can follow."""
        assert earlier.job_id
        was_cleared = earlier.max_tries < self.max_tries
        try:
            job = self._last_of_chain(self.client.job(earlier.job_id))
        except Refused as refusal:
            if refusal.status == 404 and was_cleared:  # TD forgets old jobs.
                return False
            raise
        if not job.is_finished and (was_cleared or earlier.abandoned):
            self.client.kill(job.id)
            raise MustWait(Wait("job", job.id, owned=True))
        is_other_work = earlier.attempt_id != self.attempt.id or (
            was_cleared and earlier.fingerprint != call.fingerprint()
        )
        if job.has_failed or is_other_work:
            return False
        log.info("Carrying on with job %s of an earlier try.", earlier.job_id)
        earlier.try_number, earlier.max_tries = self.try_number, self.max_tries
        earlier.abandoned = False
        self._save()
        return True

    def _outcome(self, job: JobInfo, owned: bool) -> JobInfo:
        last = self._last_of_chain(job)
        if not last.is_finished:
            if owned and self.recall("owned_job_id") != last.id:
                self.note(owned_job_id=last.id)
            raise MustWait(Wait("job", last.id, owned))
        last.raise_if_failed()
        return job

    def _last_of_chain(self, job: JobInfo) -> JobInfo:
        """A query that sends its result elsewhere is only as done as the job that does so."""
        if job.status == "success" and job.export_job_id:
            return self.client.job(job.export_job_id)
        return job

    def _save(self) -> None:
        self._store(
            {
                "version": FORMAT_VERSION,
                "attempt_id": self.attempt.id,
                "job": asdict(self._latest) if self._latest else None,
                "notes": self._notes,
            }
        )
