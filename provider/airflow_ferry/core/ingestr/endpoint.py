"""The source or the destination of a run."""

from __future__ import annotations

from dataclasses import dataclass, field

from airflow_ferry.core.ingestr.request import Request
from airflow_ferry.core.ingestr.systems import system_of
from airflow_ferry.core.ingestr.systems.base import System
from airflow_ferry.core.uri import normalize


@dataclass(frozen=True)
class Endpoint:
    system: System
    uri: str = field(repr=False)
    ingestr_uri: str = field(repr=False)
    conn_id: str | None

    @classmethod
    def source(cls, uri: str, conn_id: str | None, request: Request) -> Endpoint:
        system = system_of(uri := normalize(uri))
        if request.cdc:
            return cls(system, uri, system.capture_uri(uri, request.cdc_options or {}), conn_id)
        return cls(system, uri, system.source_uri(uri), conn_id)

    @classmethod
    def destination(cls, uri: str, conn_id: str | None) -> Endpoint:
        system = system_of(uri := normalize(uri))
        return cls(system, uri, system.destination_uri(uri), conn_id)

    @property
    def mover_uri(self) -> str:
        # A server's URI has gained options, such as `tls`; a file's is rewritten for ingestr only.
        return self.system.mover_uri(self.uri if self.system.is_local else self.ingestr_uri)

    def place(self, table: str) -> tuple[object, ...] | None:
        return self.system.place(self.uri, table)
