"""One run of ingestr, from its checks to its result."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Callable
from typing import Any

from airflow_ferry.core.errors import FerryError, Option, spell
from airflow_ferry.core.ingestr import names
from airflow_ferry.core.ingestr.endpoint import Endpoint
from airflow_ferry.core.ingestr.output import Log, Output, Progress
from airflow_ferry.core.ingestr.preflight import Preflight
from airflow_ferry.core.ingestr.process import ProcessGroup
from airflow_ferry.core.ingestr.program import Program
from airflow_ferry.core.ingestr.request import Request
from airflow_ferry.core.mover.stop import StopSignal, run_stoppably
from airflow_ferry.core.secrets import redact, secrets_in


class IngestrFailed(FerryError):
    """ingestr failed or was stopped. The message holds its own error."""


class Run:
    """Making one checks the request and starts no process; `execute` does the work."""

    def __init__(
        self,
        source_uri: str,
        destination_uri: str,
        request: Request,
        mask_key: str | None = None,
        stop: StopSignal | None = None,
        *,
        source_conn_id: str | None = None,
        destination_conn_id: str | None = None,
    ) -> None:
        """The connections' ids are for messages."""
        self._source = source = Endpoint.source(source_uri, source_conn_id, request)
        self._destination = destination = Endpoint.destination(destination_uri, destination_conn_id)
        self.request = request = names.settled(request, source, destination)
        """With the names that the tables get by default."""
        if request.interval and not request.sql:
            source.system.check_interval(request.incremental_key)
        self._stop = stop or StopSignal()
        self._preflight = Preflight(source, destination, request, self._stop)
        self.may_have_written = False
        """False for as long as it is certain that no row has reached the destination."""
        self._arguments = request.arguments()
        self._masks = request.mask_setting(mask_key)
        self._secrets = secrets_in(source.ingestr_uri) | secrets_in(destination.ingestr_uri)
        self._secrets |= {mask_key or ""}
        self._process: ProcessGroup | None = None

    def execute(
        self,
        program: Program,
        log: Log,
        on_progress: Progress | None = None,
        on_start: Callable[[], object] | None = None,
    ) -> dict[str, Any]:
        """Return ingestr's count of `rows`, and its `duration` in seconds.

        :param on_start: called once the checks have passed, before ingestr can write.
        """
        program.check_version(cdc=self.request.cdc)
        is_checked = run_stoppably(self._preflight.check, self._stop, self._preflight.interrupt)
        if self.request.exclude_columns and not is_checked:
            warning = (
                ("Ferry cannot check ", Option("exclude_columns"), " against this source, and "),
                "ingestr ignores a mistyped name. Look at the destination's columns.",
            )
            log(logging.WARNING, spell(warning))
        if on_start:
            on_start()
        source = self._source.ingestr_uri
        try:
            return self._ingest(program, source, Output(log, self._secrets, on_progress))
        except IngestrFailed as error:
            if not (retry := self._source.system.retry(source, str(error))):
                raise
        source, reason = retry
        output = Output(log, self._secrets, on_progress)
        output.say(spell(reason))
        return self._ingest(program, source, output)

    def stop(self) -> None:
        """Make `execute` raise. Safe in a signal handler."""
        self._stop.set()
        if self._process:
            self._process.stop()

    def _ingest(self, program: Program, source: str, output: Output) -> dict[str, Any]:
        if self._stop.is_set:
            raise IngestrFailed("ingestr was stopped before it started.")
        destination = self._destination.ingestr_uri
        # Any user of the machine can read a process's arguments, but not its environment.
        env = program.environment() | {"SOURCE_URI": source, "DESTINATION_URI": destination}
        if self._masks:
            env["MASK"] = self._masks
        output.say(f"Running {program} from {redact(source)} to {redact(destination)}")
        output.say(f"Arguments: {shlex.join(self._arguments)}")
        self.may_have_written = True
        with ProcessGroup([program.path, *self._arguments], env) as self._process:
            if self._stop.is_set:
                self._process.stop()
            for line in self._process.output:
                output.read(line)
            status = self._process.wait()
        # A load that committed just before the stop is a success; a retry would append it again.
        if status == 0 and output.end.get("status") == "success":
            return {"rows": output.end["rows"], "duration": output.end["duration_sec"]}
        # It counts rows as it reads them. A run that is cut short gives no count.
        self.may_have_written = output.end.get("rows") != 0
        if self._stop.is_set:
            raise IngestrFailed("ingestr was stopped.")
        cause = output.error or "it reported no result"
        if "flag provided but not defined" in cause:
            cause += f"\n{program} lacks that flag. Correct it, or run: pip install -U ingestr"
            self.may_have_written = False
        for role, endpoint in ("source", self._source), ("destination", self._destination):
            if endpoint.conn_id and f"failed to connect to {role}" in cause:
                cause += f"\nCheck the {role} connection {endpoint.conn_id!r}."
        raise IngestrFailed(f"ingestr failed (exit status {status}): {cause}")
