"""One try at a sync's tables: look at the copies, take the snapshot, read, and publish."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.sync.member import Member
from airflow_ferry.core.sync.options import SyncOptions
from airflow_ferry.core.sync.roll import Roll
from airflow_ferry.core.sync.threads import side_by_side
from airflow_ferry.core.tables.batch_file import BatchFile
from airflow_ferry.core.tables.load.full_schema import finish_building, link
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.core.tables.snapshot import Snapshot
from airflow_ferry.core.tables.store import Change, TableStore, commit

log = logging.getLogger(__name__)


def is_atomic(store: TableStore[Any]) -> bool:
    return store.capabilities.takes_many_changes and store.capabilities.commits_together


class Round:
    """It runs in one session of the store.

    :param halted: stops the reads, when the sync is stopped or one of them has failed.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        store: TableStore[Any],
        members: Sequence[Member],
        roll: Roll,
        options: SyncOptions,
        halted: StopSignal,
    ) -> None:
        self._snapshot, self._store, self._roll = snapshot, store, roll
        self._members, self._options, self._halted = members, options, halted

    def run(self) -> None:
        members = self._members
        for member in members:
            member.start(self._halted)
        self._each(members, Member.check)
        link({member.relation.name: member.load.full_schema for member in members})
        if self._options.dry_run:
            self._rehearse()
            return
        if scripted := [member for member in members if member.options.preoperator]:
            self._each(members, lambda member: member.load.prepare())
            self._roll.prepare()
            self._store.lock([*(member.load.table.name for member in members), *self._roll.places])
        if not (members := self._unfinished()):
            return
        self._each([member for member in members if member in scripted], self._run_scripts)
        self._each(members, Member.begin)  # First, so that no watermark is ahead of the snapshot.
        self._take_snapshot(members)
        self._side_by_side([member for member in members if member.options.transform], Member.spool)
        self._each(members, Member.plan)
        if not scripted:
            self._roll.prepare()
        with closing(BatchFile()) as file:
            self._side_by_side(members, lambda member: member.read(file))
            self._snapshot.verify()
            self._publish(members)

    def _rehearse(self) -> None:
        self._take_snapshot(self._members)
        self._each(self._members, lambda member: member.load.rehearse())
        for member in self._members:
            member.finish()

    def _unfinished(self) -> list[Member]:
        """The tables that an earlier try has not committed."""
        done = [member for member in self._members if member.load.is_done()]
        # They were committed with the appends, and to load them again would put them out of step.
        if done and is_atomic(self._store):
            log.info("An earlier try has already committed this sync.")
            done = [member for member in self._members if member.load.table.describe()]
            left = []
        else:
            left = [member for member in self._members if member not in done]
        finish_building(self._store, [member.load.full_schema for member in done])
        for member in done:
            member.finish()
        return left

    def _run_scripts(self, member: Member) -> None:
        for script in as_list(member.options.preoperator):
            self._store.run_sql(script)

    def _take_snapshot(self, members: Sequence[Member]) -> None:
        wanted = min(self._options.source_parallelism, len(members))
        readers = max(wanted, *(member.options.source_parallelism for member in members))
        self._snapshot.take([member.relation.name for member in members], readers)

    def _publish(self, members: Sequence[Member]) -> None:
        store, snapshot = self._store, self._snapshot
        if not any(member.needs_source for member in members):
            snapshot.close()  # Its locks could be in the way, or fill the same server's table.
        if store.capabilities.takes_many_changes:
            changes = [*(m.change for m in members if m.change), *self._roll.changes()]
            last = [replace(c, guards=[*c.guards, snapshot.close]) for c in changes[-1:]]
            self._commit([*changes[:-1], *last], members)
            return
        for member in members:
            self._commit([member.change] if member.change else [], [member])
        for change in self._roll.changes():
            self._commit([change], [])

    def _commit(self, changes: Sequence[Change[Any]], members: Sequence[Member]) -> None:
        if changes:
            commit(self._store, changes)
        for member in members:
            member.finish()

    def _each(self, members: Sequence[Member], step: Callable[[Member], object]) -> None:
        for member in members:
            self._halted.check()
            with member.named():
                step(member)

    def _side_by_side(self, members: Sequence[Member], step: Callable[[Member], None]) -> None:
        def work(member: Member) -> None:
            with member.named():
                step(member)

        def halt() -> None:
            self._halted.set()
            self._snapshot.interrupt()

        largest_first = sorted(members, key=lambda member: -(member.relation.rows or 0))
        side_by_side(largest_first, work, self._options.source_parallelism, halt)
