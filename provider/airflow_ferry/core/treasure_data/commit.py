"""Committing uploaded rows, all or nothing, and once.

Rows for a table that is there go into it with one commit. Rows that replace a table, or make a new
one, go into a staging table that then takes its name.
"""

from __future__ import annotations

import logging
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from airflow_ferry.core.tables.store import Conflict
from airflow_ferry.core.treasure_data import catalog
from airflow_ferry.core.treasure_data.bulk_import import Session, delete_old_sessions
from airflow_ferry.core.treasure_data.catalog import Table
from airflow_ferry.core.treasure_data.columns import Field
from airflow_ferry.core.treasure_data.errors import JobFailed, Refused, TreasureDataError
from airflow_ferry.core.treasure_data.run import Run
from airflow_ferry.core.treasure_data.waits import MustWait, Wait

log = logging.getLogger(__name__)

Phase = Literal["uploading", "uploaded", "deleting", "committing", "committed", "counted"]


@dataclass
class Progress:
    """How far one upload has come. It is saved in the run's ledger before each step."""

    n: int
    session: str
    target: str
    stage: str | None
    try_number: int
    max_tries: int
    phase: Phase = "uploading"
    rows: int = 0
    new_columns: dict[str, str] = field(default_factory=dict)
    """The type of each column that the table, or its staging table, is to have."""
    details: dict[str, list[str | None]] = field(default_factory=dict)
    """The aliases of those columns."""
    stats: dict[str, Any] = field(default_factory=dict)
    period: list[int | None] | None = None
    """The interval of `time` that the rows replace."""
    is_outdated: bool = False
    """The task was cleared, so a fresh upload follows this one's commit."""

    @property
    def fields(self) -> list[Field]:
        columns = self.new_columns.items()
        return [Field(name, kind, self.details.get(name, ())) for name, kind in columns]


@dataclass
class PendingCommit:
    """The steps from an upload to its rows being in the table. Each is safe to repeat."""

    run: Run
    progress: Progress
    replaces: bool
    perform_params: dict[str, Any]

    @property
    def session(self) -> Session:
        return Session(self.run.client, self.progress.session)

    @property
    def target(self) -> Table:
        return Table.parse(self.progress.target)

    def resume(self) -> dict[str, Any]:
        """Return the move's stats once the rows are in the table. Raises `MustWait` until then.

        Raises `Conflict` if the table is no longer the one that they were uploaded for.
        """
        if not (self._import() and self._rename_stage()):
            raise Conflict(f"{self.target} has changed in the meantime.")
        self.session.delete()
        catalog.drop_old_stages(self.run.client, self.target.database)
        delete_old_sessions(self.run.client, self.target.database)
        return self.progress.stats

    def adopt(self) -> bool:
        """Make it this try's own. Return False if the rows are to be uploaded again instead."""
        run, progress = self.run, self.progress
        if progress.phase == "uploading":  # The source might not give the same parts again.
            return False
        if (progress.try_number, progress.max_tries) == (run.try_number, run.max_tries):
            return True
        if progress.phase == "uploaded":
            is_usable = self._is_upload_usable()
        else:
            # Rows that may be in the table must not be sent again; a staging table's may be.
            can_redo = progress.stage and (self.replaces or not run.recall(f"publish {progress.n}"))
            is_usable = not can_redo or progress.max_tries == run.max_tries
        if is_usable:
            self.save(try_number=run.try_number, max_tries=run.max_tries)
        return is_usable

    def save(self, **changes: Any) -> None:
        vars(self.progress).update(changes)
        self.run.note(load=asdict(self.progress))

    def discard(self) -> None:
        self.save(phase="uploading")
        self.session.delete()
        try:
            if self.progress.stage:
                catalog.drop_table(self.run.client, Table.parse(self.progress.stage))
        except TreasureDataError as error:
            log.warning("%s", error)

    def _is_upload_usable(self) -> bool:
        """Judge an earlier try's upload. If it was called off, see its job dead first."""
        run, shown = self.run, self.session.show()
        was_cleared = self.progress.max_tries != run.max_tries
        if not shown or not shown["job_id"]:
            return bool(shown) and not was_cleared
        job = run.client.job(str(shown["job_id"]))
        is_called_off = was_cleared or job.id == run.recall("abandoned_job_id")
        if is_called_off and not job.is_finished:
            run.client.kill(job.id)
            raise MustWait(Wait("job", job.id, owned=True))
        return not is_called_off and not job.has_failed

    def _import(self) -> bool:
        """See the rows committed. Return False if they no longer fit the table's columns."""
        progress = self.progress
        if progress.phase == "uploaded":
            if not self._get_ready():
                return False
            self.save(phase="committing" if progress.rows else "committed")
        if progress.phase == "committing":
            self._commit()
            self.save(phase="committed")
        return True

    def _get_ready(self) -> bool:
        if self.progress.rows:
            self._check_counts(self._perform())
        if not self._add_columns() and self.progress.rows:
            return False
        self.run.client.stop.check()
        return True

    def _commit(self) -> None:
        session = self.session
        if self._show()["status"] == "ready":
            session.commit()
        status = self._show()["status"]
        if status == "committing":
            raise MustWait(Wait("import", session.name))
        if status != "committed":
            raise TreasureDataError(
                f"Bulk import {session.name} is {status!r} after its commit, so it is not known"
                f" whether its rows reached {self.target}. A retry asks again."
            )

    def _perform(self) -> dict[str, Any]:
        """Have TD check the rows, and return the session once it is ready."""
        session, shown = self.session, self._show()
        if not shown["job_id"]:
            session.freeze()
            session.perform(self.perform_params)
            shown = self._show()
        try:
            self.run.watch(str(shown["job_id"]), owned=True)
        except JobFailed:
            self.discard()
            raise
        shown = self._show()
        if shown["status"] == "performing":
            raise MustWait(Wait("import", session.name))
        if shown["status"] in ("ready", "committing", "committed"):
            return shown
        self.discard()
        raise TreasureDataError(
            f"Bulk import {session.name} is {shown['status']!r}, where it should be ready."
            " Nothing was committed. Try again."
        )

    def _check_counts(self, shown: dict[str, Any]) -> None:
        """TD would commit the good records and drop the rest."""
        rows = self.progress.rows
        rejected, bad_parts = shown["error_records"] or 0, shown["error_parts"] or 0
        if not rejected and not bad_parts and shown["valid_records"] == rows:
            return
        example = f" The first is {self.session.first_rejected()}." if rejected else ""
        self.discard()
        raise TreasureDataError(
            f"Treasure Data accepted {shown['valid_records'] or 0:,} of {rows:,} rows for"
            f" {self.target}, and rejected {rejected:,} records and {bad_parts:,} parts.{example}"
            " Nothing was committed."
        )

    def _add_columns(self) -> bool:
        """Name the types, which TD would otherwise guess from a sample of the rows."""
        client, fields, stage = self.run.client, self.progress.fields, self.progress.stage
        if fields and stage:
            catalog.set_schema(client, Table.parse(stage), fields)
        elif fields:
            return catalog.add_columns(client, self.target, fields)
        return True

    def _rename_stage(self) -> bool:
        """Give a staging table its name. Return False if an append finds that name taken."""
        if self.progress.stage:
            stage, step = Table.parse(self.progress.stage), f"publish {self.progress.n}"
            try:
                catalog.rename(self.run, stage, self.target, step, self.replaces)
            except Refused as refusal:
                if refusal.status != 409 or self.replaces:
                    raise
                return not catalog.exists(self.run.client, stage)
        return True

    def _show(self) -> dict[str, Any]:
        shown = self.session.show()
        if shown is None:
            raise TreasureDataError(
                f"Bulk import {self.session.name} has been deleted, so it is not known whether its"
                f" rows reached {self.target}. Look, and if they did not, start a new DAG run."
            )
        return shown
