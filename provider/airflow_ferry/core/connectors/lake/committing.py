"""Takes one commit to its end, whatever other writers do meanwhile."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from airflow_ferry.core.connectors.lake.data_file import DataFile, NewFile
from airflow_ferry.core.connectors.lake.formats import Commit, Lake, Version
from airflow_ferry.core.connectors.lake.journal import Journal, sweep
from airflow_ferry.core.connectors.lake.table import LakeTable
from airflow_ferry.core.tables.names import TableName

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Draft:
    before: LakeTable
    after: LakeTable
    added: Sequence[NewFile] = ()
    removed: Sequence[DataFile] = ()
    changes_rows: bool = True


@dataclass
class Committer:
    lake: Lake
    journal: Journal
    adopted: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The paths that each range has written, if this publishes a copy in ranges."""
    plan: str = ""
    """That copy's."""
    may_have_committed: bool = False

    def commit(self, draft: Draft) -> LakeTable | None:
        """Return the table as it is now, if another writer has come first."""
        before, after, journal = draft.before, draft.after, self.journal
        outcomes = journal.outcomes(before.remembered.loads, self.adopted, self._is_planned)
        used = {file.path for file in draft.added} | after.remembered.files
        written = {**self.adopted, journal.id: [*journal.paths, *before.remembered.files]}
        outcomes |= {id_: [p for p in paths if p not in used] for id_, paths in written.items()}
        commit = Commit(
            layout=after.layout,
            added=draft.added,
            removed=draft.removed,
            state=replace(after.remembered, loads=outcomes),
            journal=journal,
            changes_rows=draft.changes_rows,
        )
        before.stop.check()
        self.may_have_committed = True
        if now := self._send(commit, before):
            self.may_have_committed = False
            return now
        try:
            sweep(journal.storage, outcomes, before.version.leftovers)
            before.version.tidy()
        except Exception as error:  # The rows are committed, so the load has succeeded.
            cause = self.lake.explain(error)
            log.warning("Left some tidying of %s to a later load: %s.", before.name, cause)
        return None

    def end(self) -> None:
        self.journal.end(keeps_files=self.may_have_committed)

    def _send(self, commit: Commit, before: LakeTable) -> LakeTable | None:
        """If the answer is lost, the request fails, or is sent again and loses to itself."""
        try:
            if before.version.commit(commit):
                return None
        except Exception:
            with suppress(Exception):  # The first error says more.
                if self._has_landed(self.lake.open(before.name), before.version):
                    return None
            raise
        now = self.lake.open(before.name)
        return None if self._has_landed(now, before.version) else LakeTable(now, before.stop)

    def _has_landed(self, now: Version, before: Version) -> bool:
        """A later load drops the state's record of it, and upkeep drops the history's."""
        id_ = self.journal.id
        return now.state.loads.get(id_) is not None or (now.exists and now.has_commit(id_, before))

    def _is_planned(self, plan: str) -> bool:
        return plan != self.plan and self.lake.open(TableName.parse(plan)).exists
