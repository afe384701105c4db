"""Replication slots: the lasting one that keeps the log, and temporary ones for snapshots."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from airflow_ferry.core.connectors.postgres.log.publication import MARK
from airflow_ferry.core.connectors.postgres.log.server import Replication, Server, lsn_of, lsn_text
from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.tables.log import NeedsFullRefresh
from airflow_ferry.core.tables.names import digest


@dataclass(frozen=True)
class Snapshot:
    name: str
    """What a reader imports, to see exactly the transactions that committed before `position`."""
    position: int
    slot: str


@contextmanager
def exported_snapshot(replication: Replication) -> Iterator[Snapshot]:
    """Its slot ends with the connection, so that even a killed run leaves none behind."""
    slot = f"ferry_snapshot_{uuid4().hex}"
    with closing(replication):
        [(_, position, name, _)] = replication.execute(
            f"CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"
        )
        try:
            yield Snapshot(name, lsn_of(position), slot)
        finally:
            with suppress(FerryError):
                replication.execute(f"DROP_REPLICATION_SLOT {slot}")


class Slot:
    def __init__(self, server: Server, name: str) -> None:
        self.server, self.name = server, name
        self._literal = server.dialect.literal(name)

    @property
    def exists(self) -> bool:
        return bool(self._about("true"))

    @property
    def confirmed(self) -> int | None:
        position = self._about("confirmed_flush_lsn::text")
        return lsn_of(position) if position else None

    @property
    def retained_bytes(self) -> int:
        return int(self._about("greatest(pg_current_wal_lsn() - restart_lsn, 0)") or 0)

    def lock(self) -> None:
        """Keep other runs out for as long as the server's session lasts."""
        attempt = f"pg_try_advisory_lock({int(digest('ferry slot', self.name, length=15), 16)})"
        self.server.wait_for(f"another run on {self.name}", lambda: self.server.value(attempt))
        if self._about("(plugin, database) IS DISTINCT FROM ('pgoutput', current_database())"):
            raise ConfigError(
                f"The slot {self.name!r} belongs to another database or plugin. Name another slot."
            )

    def wait_until_free(self) -> None:
        what = f"the other reader of the slot {self.name}"
        self.server.wait_for(what, lambda: not self._about("active"))

    def check(self, position: int) -> None:
        """The server would start from wherever the slot is, without a word about the gap."""
        what = f"The replication slot {self.name!r} in {self.server.name}"
        if (confirmed := self.confirmed) is None:
            raise NeedsFullRefresh(f"{what} is gone, and with it the changes since the last run.")
        if self._about("wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL"):
            raise NeedsFullRefresh(
                f"{what} was invalidated, as when it passes max_slot_wal_keep_size."
            )
        if confirmed > position:
            raise NeedsFullRefresh(
                f"{what} has moved to {lsn_text(confirmed)}, past the destination's position"
                f" {lsn_text(position)}. Something else read it, or the destination was restored."
            )
        if position > self.server.end_of_log():
            raise NeedsFullRefresh(
                f"The log of {self.server.name} ends before the destination's position"
                f" {lsn_text(position)}, as after a restore or a failover."
            )

    def check_room(self) -> None:
        """A snapshot takes a slot of its own, beside this one."""
        [(most, used)] = self.server.execute(
            "SELECT current_setting('max_replication_slots')::int, count(*)"
            f" FROM pg_replication_slots WHERE slot_name <> {self._literal}"
        )
        if used + 2 > most:
            raise ConfigError(
                f"{self.server.name} has too few free replication slots. Drop unused ones, or run"
                f" ALTER SYSTEM SET max_replication_slots = {used + 2}; and restart the server."
            )

    def others(self) -> list[str]:
        """The slots of this database's other captures, known by their name or their publication."""
        mark = self.server.dialect.literal(MARK)
        rows = self.server.execute(f"""
            SELECT slot_name FROM pg_replication_slots WHERE database = current_database()
                AND slot_name <> {self._literal}
                AND (slot_name ~ '^ferry_[0-9a-f]+$' OR {mark} || slot_name
                    IN (SELECT obj_description(oid, 'pg_publication') FROM pg_publication))
            ORDER BY 1""")
        return [name for (name,) in rows]

    def start_at(self, snapshot: Snapshot) -> None:
        self.drop()
        self.server.execute(
            f"SELECT pg_copy_logical_replication_slot('{snapshot.slot}', {self._literal}, false)"
        )

    def confirm(self, position: int) -> None:
        """Let the server forget what the destination has committed."""
        self.wait_until_free()
        # The server frees log only up to what was confirmed before the call, hence the second.
        for _ in range(2):
            self.server.execute(
                f"SELECT pg_replication_slot_advance({self._literal}, '{lsn_text(position)}')"
            )

    def drop(self) -> bool:
        """Return whether there was one."""
        self.wait_until_free()
        return self._about("pg_drop_replication_slot(slot_name)::text") is not None

    def _about(self, expression: str) -> Any:
        rows = self.server.execute(
            f"SELECT {expression} FROM pg_replication_slots s WHERE slot_name = {self._literal}"
        )
        return rows[0][0] if rows else None
