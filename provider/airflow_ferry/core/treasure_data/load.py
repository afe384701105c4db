"""Loading a table into Treasure Data, all or nothing, and once.

Rows for a table that is there go into it with one commit. Rows that replace a table, or make a new
one, go into a staging table that then takes its name.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from airflow_ferry.core.tables.store import TableDestination
from airflow_ferry.core.treasure_data import catalog
from airflow_ferry.core.treasure_data.bulk_import import Session, delete_old_sessions, session_name
from airflow_ferry.core.treasure_data.catalog import Table
from airflow_ferry.core.treasure_data.columns import Field
from airflow_ferry.core.treasure_data.errors import JobFailed, Refused, TreasureDataError
from airflow_ferry.core.treasure_data.intervals import count_keys
from airflow_ferry.core.treasure_data.run import Run
from airflow_ferry.core.treasure_data.submissions import QueryOptions
from airflow_ferry.core.treasure_data.upload import Upload
from airflow_ferry.core.treasure_data.waits import Pending, Wait

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """How far one upload has come. It is saved in the run's ledger before each step."""

    n: int
    session: str
    target: str
    stage: str | None
    try_number: int
    max_tries: int
    phase: Literal["uploading", "uploaded", "committing", "committed"] = "uploading"
    rows: int = 0
    new_columns: dict[str, str] = field(default_factory=dict)
    """The type of each column that the table, or its staging table, is to have."""
    details: dict[str, list[str | None]] = field(default_factory=dict)
    """The aliases of those columns."""
    stats: dict[str, Any] = field(default_factory=dict)

    @property
    def fields(self) -> list[Field]:
        columns = self.new_columns.items()
        return [Field(name, kind, self.details.get(name, ())) for name, kind in columns]


@dataclass
class Load:
    """`move` sends the source's rows to a destination, and returns the move's stats."""

    run: Run
    target: Table
    replaces: bool
    move: Callable[[TableDestination], dict[str, Any]]
    time_column: str | None
    default_time: int
    perform_params: dict[str, Any]
    changing_key: str | None
    """The table's name for the incremental key, unless that is known never to change."""
    query_options: QueryOptions

    def carry_out(self) -> dict[str, Any]:
        """Return the move's stats once the rows are in the table. Raises `Pending` until then."""
        stored = self.run.recall("load")
        progress = Progress(**stored) if stored else None
        if progress is None or not self._can_resume(progress):
            progress = self._upload(after=progress)
        while not (self._import(progress) and self._publish(progress)):
            log.info("%s has changed in the meantime, so the rows are sent again.", self.target)
            had_rows, progress = progress.rows, self._upload(after=progress)
            if had_rows and not progress.rows:  # A generator, say, can be read only once.
                self._discard(progress)
                raise TreasureDataError(
                    f"{self.target} changed during the load, and the source gave no rows when it"
                    " was read again. Nothing was committed. Try again."
                )
        self._session(progress).delete()
        catalog.drop_old_stages(self.run.client, self.target.database)
        delete_old_sessions(self.run.client, self.target.database)
        return progress.stats

    def _can_resume(self, progress: Progress) -> bool:
        run = self.run
        if progress.phase == "uploading":  # The source might not give the same parts again.
            return False
        if (progress.try_number, progress.max_tries) == (run.try_number, run.max_tries):
            return True
        if progress.phase == "uploaded":
            is_usable = self._is_upload_usable(progress)
        else:
            # Rows that may be in the table must not be sent again; a staging table's may be.
            can_redo = progress.stage and (self.replaces or not run.recall(f"publish {progress.n}"))
            is_usable = not can_redo or progress.max_tries == run.max_tries
        if is_usable:
            self._save(progress, try_number=run.try_number, max_tries=run.max_tries)
        return is_usable

    def _is_upload_usable(self, progress: Progress) -> bool:
        """Judge an earlier try's upload. If it was called off, see its job dead first."""
        run, shown = self.run, self._session(progress).show()
        was_cleared = progress.max_tries != run.max_tries
        if not shown or not shown["job_id"]:
            return bool(shown) and not was_cleared
        job = run.client.job(str(shown["job_id"]))
        is_called_off = was_cleared or job.id == run.recall("abandoned_job_id")
        if is_called_off and not job.is_finished:
            run.client.kill(job.id)
            raise Pending(Wait("job", job.id, owned=True))
        return not is_called_off and not job.has_failed

    def _upload(self, after: Progress | None) -> Progress:
        run, client = self.run, self.run.client
        if after:
            self._discard(after)
        n = after.n + 1 if after else 0
        existing = catalog.columns_of(client, self.target)
        counts = None
        if self.changing_key and existing is not None:
            counts = count_keys(run, self.target, existing, self.changing_key, self.query_options)
        is_staged = self.replaces or existing is None
        stage = catalog.stage_for(run, self.target, f"stage {n}") if is_staged else None
        name = session_name(run.attempt.key("import", n))
        progress = Progress(
            n, name, str(self.target), stage and str(stage), run.try_number, run.max_tries
        )
        self._save(progress)
        upload = Upload(
            client, name, self.target, existing, self.time_column, self.default_time, counts
        )
        try:
            if stage:
                catalog.create_table(client, stage)
                catalog.copy_retention(client, self.target, stage)
            self._session(progress).create(stage or self.target)
            stats = self.move(upload)
        except Exception:
            self._discard(progress)
            raise
        fields = [*(existing or []), *upload.fields] if stage else upload.fields
        self._save(
            progress,
            phase="uploaded",
            rows=upload.rows,
            new_columns={each.name: each.type for each in fields},
            details={each.name: list(each.details) for each in fields if each.details},
            stats=stats,
        )
        return progress

    def _import(self, progress: Progress) -> bool:
        """See the rows committed. Return False if they no longer fit the table's columns."""
        if progress.phase == "uploaded":
            if progress.rows:
                self._check_counts(progress, self._perform(progress))
            if not self._add_columns(progress) and progress.rows:
                return False
            self.run.client.stop.check()
            self._save(progress, phase="committing" if progress.rows else "committed")
        if progress.phase == "committing":
            self._commit(progress)
            self._save(progress, phase="committed")
        return True

    def _commit(self, progress: Progress) -> None:
        if self._show(progress)["status"] == "ready":
            self._session(progress).commit()
        status = self._show(progress)["status"]
        if status == "committing":
            raise Pending(Wait("import", progress.session))
        if status != "committed":
            raise TreasureDataError(
                f"Bulk import {progress.session} is {status!r} after its commit, so it is not known"
                f" whether its rows reached {self.target}. A retry asks again."
            )

    def _perform(self, progress: Progress) -> dict[str, Any]:
        """Have TD check the rows, and return the session once it is ready."""
        session, shown = self._session(progress), self._show(progress)
        if not shown["job_id"]:
            session.freeze()
            session.perform(self.perform_params)
            shown = self._show(progress)
        try:
            self.run.watch(str(shown["job_id"]), owned=True)
        except JobFailed:
            self._discard(progress)
            raise
        shown = self._show(progress)
        if shown["status"] == "performing":
            raise Pending(Wait("import", session.name))
        if shown["status"] in ("ready", "committing", "committed"):
            return shown
        self._discard(progress)
        raise TreasureDataError(
            f"Bulk import {session.name} is {shown['status']!r}, where it should be ready."
            " Nothing was committed. Try again."
        )

    def _check_counts(self, progress: Progress, shown: dict[str, Any]) -> None:
        """TD would commit the good records and drop the rest."""
        rejected, bad_parts = shown["error_records"] or 0, shown["error_parts"] or 0
        if not rejected and not bad_parts and shown["valid_records"] == progress.rows:
            return
        example = f" The first is {self._session(progress).first_rejected()}." if rejected else ""
        self._discard(progress)
        raise TreasureDataError(
            f"Treasure Data accepted {shown['valid_records'] or 0:,} of {progress.rows:,} rows for"
            f" {self.target}, and rejected {rejected:,} records and {bad_parts:,} parts.{example}"
            " Nothing was committed."
        )

    def _add_columns(self, progress: Progress) -> bool:
        """Name the types, which TD would otherwise guess from a sample of the rows."""
        client, fields = self.run.client, progress.fields
        if fields and progress.stage:
            catalog.set_schema(client, Table.parse(progress.stage), fields)
        elif fields:
            return catalog.add_columns(client, Table.parse(progress.target), fields)
        return True

    def _publish(self, progress: Progress) -> bool:
        """Give a staging table its name. Return False if an append finds that name taken."""
        if progress.stage:
            stage, target = Table.parse(progress.stage), Table.parse(progress.target)
            try:
                catalog.rename(self.run, stage, target, f"publish {progress.n}", self.replaces)
            except Refused as refusal:
                if refusal.status != 409 or self.replaces:
                    raise
                return not catalog.exists(self.run.client, stage)
        return True

    def _discard(self, progress: Progress) -> None:
        self._save(progress, phase="uploading")
        self._session(progress).delete()
        try:
            if progress.stage:
                catalog.drop_table(self.run.client, Table.parse(progress.stage))
        except TreasureDataError as error:
            log.warning("%s", error)

    def _show(self, progress: Progress) -> dict[str, Any]:
        shown = self._session(progress).show()
        if shown is None:
            raise TreasureDataError(
                f"Bulk import {progress.session} has been deleted, so it is not known whether its"
                f" rows reached {self.target}. Look, and if they did not, start a new DAG run."
            )
        return shown

    def _session(self, progress: Progress) -> Session:
        return Session(self.run.client, progress.session)

    def _save(self, progress: Progress, **changes: Any) -> None:
        vars(progress).update(changes)
        self.run.note(load=asdict(progress))
