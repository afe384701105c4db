"""One run of a capture: plan, stage, commit rows and position together, then confirm the slot."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from airflow_ferry.core.cdc import postgres_copy
from airflow_ferry.core.cdc.bookmark import Bookmark
from airflow_ferry.core.cdc.catalogue import check_heirs
from airflow_ferry.core.cdc.ends import Ends
from airflow_ferry.core.cdc.errors import NeedsFullRefresh, Outgrown, StartOver, UnreadableLog
from airflow_ferry.core.cdc.follower import follow
from airflow_ferry.core.cdc.history import Trail, check_history
from airflow_ferry.core.cdc.publication import Publication
from airflow_ferry.core.cdc.replica import Replica
from airflow_ferry.core.cdc.server import Server, lsn_of, lsn_text
from airflow_ferry.core.cdc.slot import Slot, Snapshot, exported_snapshot
from airflow_ferry.core.cdc.stats import CdcProgress, CdcStats
from airflow_ferry.core.cdc.stream import read_log
from airflow_ferry.core.errors import FerryError, SourceChanged
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.sql.state import State
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.values.digits import Digits

log = logging.getLogger(__name__)

_MOST_TRIES = 5
_PROGRESS_SECONDS = 0.2


@dataclass
class _Lessons:
    """What a run's earlier tries found in the log, for each copy."""

    unreadable: set[TableName] = field(default_factory=set)
    digits: dict[TableName, dict[str, Digits]] = field(default_factory=dict)


def run(
    ends: Ends,
    on_progress: CdcProgress | None,
    on_captured: Callable[[list[Replica]], None] | None,
) -> CdcStats:
    started = time.monotonic()
    lessons = _Lessons()
    tries = 1
    while True:
        try:
            with ends.opened():
                ends.publication.spare_the_application()
                ends.refuse_forgotten()
                this = _Run(ends, lessons, started, on_progress)
                stats = this.run()
                if on_captured:
                    on_captured(this.replicas)
                return stats
        except UnreadableLog as reason:
            lessons.unreadable.add(reason.table)
        except Outgrown as reason:
            lessons.digits[reason.table] = reason.needed
        except (StartOver, SourceChanged) as reason:
            if tries == _MOST_TRIES:
                raise FerryError(f"{reason} Gave up after {tries} tries; run again.") from None
            tries += 1
            log.info("%s Starting over.", reason)


class _Run:
    def __init__(
        self, ends: Ends, lessons: _Lessons, started: float, on_progress: CdcProgress | None
    ) -> None:
        self.ends, self.db, self.server = ends, ends.db, ends.server
        self.slot, self.publication = ends.slot, ends.publication
        self.lessons, self.started, self.on_progress = lessons, started, on_progress
        self.stats = CdcStats(slot=self.slot.name, publication=self.publication.name)
        self.reported = 0.0
        self.replicas: list[Replica] = []
        self.snapshot: Snapshot | None = None
        self.trail = Trail()
        self.start = self._resume()
        """Where the log is read from. None if the slot is to be made, from this run's snapshot."""
        # Before the catalogue is read, so that no change of a table before this goes unseen.
        self.end, self.now = self.server.position(), datetime.now(UTC)

    def run(self) -> CdcStats:
        self._plan()
        with self._sparing_the_source(), ExitStack() as cleanup:
            for replica in self.replicas:
                cleanup.callback(replica.drop_stages)
            cleanup.callback(self.db.close)

            # Before any slot is made, which could not read what was logged without it.
            self.publication.prepare([replica.source for replica in self.replicas])
            self.shapes = {r: r.shape(self.publication.membership(r.source)) for r in self.replicas}
            stale = [replica for replica in self.replicas if self._needs_snapshot(replica)]
            self._prepare_destination()
            if stale:
                self._stage_snapshots(stale, cleanup)
            self._stage_log([replica for replica in self.replicas if replica not in stale])
            self._commit(stale)

        if self.start is not None:
            self.slot.confirm(self.end)
        for former in {m.publication for m in self.ends.own.values()} - {self.publication.name}:
            Publication(self.server, former, self.slot.name).drop()
        self.stats.position = lsn_text(self.end)
        self.stats.lag_bytes = self.server.end_of_log() - self.end
        self.stats.lag_seconds = (datetime.now(UTC) - self.now).total_seconds()
        self.stats.retained_wal_bytes = self.slot.retained_bytes
        self._report("done")
        return self.stats

    def _resume(self) -> int | None:
        """Return the destination's position, once it is certain that the log goes on from there."""
        ends, own = self.ends, self.ends.own
        for table, mark in ends.bookmarks.items():
            if mark and mark.slot and table not in own:
                if mark.source != ends.identity:
                    problem = f"{table} was captured from another database or server."
                else:
                    problem = f"{table} follows the slot {mark.slot!r}, not {self.slot.name!r}."
                problem += f" If nothing else reads {mark.slot!r}, drop it, or it will keep WAL."
                if not ends.options.full_refresh:
                    raise NeedsFullRefresh(problem)
                log.warning(problem)
        if ends.options.full_refresh:
            return None
        if not own:
            if ends.options.slot and self.slot.exists:
                raise NeedsFullRefresh(
                    f"The slot {self.slot.name!r} exists, but the destination has no position in"
                    " it. If another program reads it, name another slot. If not:"
                )
            return None
        last = max(own.values(), key=lambda mark: mark.position)
        self.slot.check(lsn_of(last.position))
        if last.publication_oid != self.publication.oid:
            raise NeedsFullRefresh(
                f"The publication {self.publication.name!r} is gone, or is not the one that the"
                " slot has been read with."
            )
        check_history(ends, last)
        self.trail, self.stats.position = Trail(last.last_commit), last.position
        return lsn_of(last.position)

    def _plan(self) -> None:
        """Make every check that can be made before anything is created."""
        ends = self.ends
        synced_at = self.now if ends.options.soft_delete else None
        for table in ends.loads:
            replica = Replica(ends, table, synced_at, self._report)
            self.replicas.append(replica)
            if replica.existing and not ends.options.full_refresh:
                self._refuse_to_lose_rows(replica)
        check_heirs(self.server, [replica.source for replica in self.replicas])
        if self.start is None:
            self.slot.check_room()
            if others := self.slot.others():
                log.warning(
                    "Making a new slot beside %s. If this capture takes the place of one of those,"
                    " remove that one, or it will keep WAL.",
                    ", ".join(others),
                )
        self.stats.retained_wal_bytes = self.slot.retained_bytes

    def _refuse_to_lose_rows(self, replica: Replica) -> None:
        """A snapshot would replace the rows that the source cannot give again."""
        mark, copy = replica.bookmark, f"{replica.table} in {self.db.name}"
        if mark is None and replica.has_rows():
            raise NeedsFullRefresh(
                f"{copy} has rows that no capture put there, and a snapshot would replace them."
                " Give another destination_table, or if they may go:"
            )
        if mark and mark.soft_delete and not replica.soft_delete:
            raise NeedsFullRefresh(
                f"{copy} keeps deleted rows, and this run would remove them."
                " Pass soft_delete=True, or if they may go:"
            )

    def _needs_snapshot(self, replica: Replica) -> bool:
        mark, reason = self.ends.own.get(replica.table), None
        if self.ends.options.full_refresh:
            reason = "a full refresh was asked for"
        elif mark is None or lsn_of(mark.position) != self.start:
            reason = "it is new to this capture"
        elif replica.table in self.lessons.unreadable:
            reason = "the log has its rows in another form, or with text that is not valid"
        else:
            reason = self.shapes[replica].change_since(mark.shape) or replica.damage(mark)
        if reason:
            log.info("Taking a snapshot of %s, because %s.", replica.source.name, reason)
        return bool(reason)

    def _prepare_destination(self) -> None:
        """Do what commits by itself, then set up the session that the stages will live in."""
        db = self.db
        for table in {table.schema: table for table in self.ends.loads}.values():
            db.prepare_schema(table)
            State(db, table).prepare()
        postgres_copy.prepare_staging(db, self.server, (r.source for r in self.replicas))

    def _stage_snapshots(self, stale: list[Replica], cleanup: ExitStack) -> None:
        self.stats.snapshots = [str(replica.source.name) for replica in stale]
        self.slot.check_room()
        log.info("Waiting for the source's open transactions to end.")
        self.snapshot = cleanup.enter_context(exported_snapshot(self.ends.exporter))
        self.end, self.now = self.snapshot.position, datetime.now(UTC)
        for replica in self.replicas:  # The run now ends later than it was planned to.
            if replica.inspect() != replica.source:
                raise StartOver(f"{replica.source.name} was altered before the snapshot.")
        self._report("snapshot")
        for replica in stale:
            replica.plan_snapshot(self.snapshot)
            replica.stage_snapshot()

    def _stage_log(self, current: list[Replica]) -> None:
        if self.start is None:
            self.trail = Trail.before(self.end)
            return
        for replica in current:
            replica.plan_changes(self.lessons.digits.get(replica.table, {}))
        self.stats.lag_bytes = self.end - self.start
        self._report("reading")
        name = self.publication.name
        with closing(read_log(self.ends.reader, self.slot, name, self.start, self.end)) as messages:
            follow(self.trail.along(messages), current, self.end, self.stats, self._report)

    def _commit(self, stale: list[Replica]) -> None:
        db = self.db
        self._report("applying")
        db.begin(list(self.ends.loads))
        postgres_copy.prepare_commit(db)
        for replica in self.replicas:
            if Bookmark.read(db, replica.table) != replica.bookmark:
                raise StartOver(f"Another run has changed {replica.table}.")
        with ExitStack() as altering:
            for replica in self.replicas:  # All before any row, since MySQL's ALTER commits.
                altering.enter_context(replica.altering())
            for replica in self.replicas:
                replica.apply()
            for replica in stale:
                if replica.was_altered():
                    raise StartOver(f"{replica.source.name} was altered during its snapshot.")
        self._write_bookmarks()
        if self.start is None and self.snapshot:
            self.slot.start_at(self.snapshot)
        db.commit()

    def _write_bookmarks(self) -> None:
        db, publication_oid = self.db, self.publication.oid
        for table, mark in self.ends.former_members().items():
            log.info("%s is no longer captured. Its rows stay as they are.", table)
            replace(mark, slot=None).write(db, table)
        for replica in self.replicas:
            Bookmark(
                source=self.ends.identity,
                slot=self.slot.name,
                publication=self.publication.name,
                publication_oid=publication_oid,
                position=lsn_text(self.end),
                members=[str(table) for table in self.ends.loads],
                shape=self.shapes[replica],
                generation=db.generation(replica.table),
                has_rows=replica.has_rows(),
                soft_delete=replica.soft_delete,
                origins=replica.origins,
                last_commit=self.trail.last,
            ).write(db, replica.table)

    @contextmanager
    def _sparing_the_source(self) -> Iterator[None]:
        """If the run fails, take away the slot and the publication that it made."""
        had_publication = self.publication.oid is not None
        try:
            yield
        except BaseException:
            if self.start is None:
                self._undo(had_publication)
            raise

    def _undo(self, had_publication: bool) -> None:
        # On a connection that a stop does not cut.
        with closing(Server(self.server.given)) as server:
            server.stop = StopSignal()
            slot = Slot(server, self.slot.name)
            try:
                if self.snapshot and slot.confirmed == self.snapshot.position:
                    slot.drop()
                if not (had_publication or slot.exists):
                    Publication(server, self.publication.name, slot.name).drop()
            except FerryError as error:
                log.warning("The slot %s may be left, and keep WAL. %s", slot.name, error)

    def _report(self, phase: str = "") -> None:
        stats, now = self.stats, time.monotonic()
        if phase or now - self.reported >= _PROGRESS_SECONDS:
            self.reported = now
            stats.phase, stats.duration = phase or stats.phase, now - self.started
            stats.rows_copied = sum(
                replica.pipeline.stats.rows_written for replica in self.replicas
            )
            if self.on_progress:
                self.on_progress(deepcopy(stats))
