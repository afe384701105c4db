"""One run of ingestr, from its checks to its result."""

from __future__ import annotations

import logging
import re
import shlex
from collections.abc import Callable
from typing import Any

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.ingestr import intervals, names, uris
from airflow_ferry.core.ingestr.load import Load
from airflow_ferry.core.ingestr.output import Log, Output, Progress
from airflow_ferry.core.ingestr.preflight import End, Preflight
from airflow_ferry.core.ingestr.process import ProcessGroup
from airflow_ferry.core.ingestr.program import Program
from airflow_ferry.core.mover.stop import StopSignal, run_stoppably
from airflow_ferry.core.secrets import redact, secrets_in
from airflow_ferry.core.uri import normalize, parse, with_params
from airflow_ferry.core.uri_syntax import LOCAL_SCHEMES

_ONLY_MARIADB_SAYS = "Unknown system variable 'server_uuid'"


class IngestrFailed(FerryError):
    """ingestr failed or was stopped. The message holds its own error."""


class Run:
    """Making one checks the request and starts no process; `execute` does the work."""

    def __init__(
        self,
        source_uri: str,
        destination_uri: str,
        load: Load,
        mask_key: str | None = None,
        stop: StopSignal | None = None,
        *,
        source_conn_id: str | None = None,
        destination_conn_id: str | None = None,
    ) -> None:
        """The connections' ids are for messages."""
        source_uri, destination_uri = normalize(source_uri), normalize(destination_uri)
        self._source = uris.source(source_uri, load)
        self._destination = uris.destination(destination_uri)
        self.load = load = names.settled(load, source_uri, destination_uri)
        """With the names that the tables get by default."""
        system = uris.system(source_uri)
        if load.interval and not load.sql:
            intervals.check_table_source(system, load.incremental_key)
        self._stop = stop or StopSignal()
        # A server's URI has gained options, such as `tls`; a file's is now spelt for ingestr only.
        uri = source_uri if system in LOCAL_SCHEMES else self._source
        self._ends = {
            "source": End(uri, source_conn_id),
            "destination": End(self._destination, destination_conn_id),
        }
        self._preflight = Preflight(**self._ends, load=load, stop=self._stop)
        self.may_have_written = False
        """False for as long as it is certain that no row has reached the destination."""
        self._arguments = load.arguments()
        self._masks = load.mask_setting(mask_key)
        self._secrets = secrets_in(self._source) | secrets_in(self._destination) | {mask_key or ""}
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
        program.check_version(cdc=self.load.cdc)
        is_checked = run_stoppably(self._preflight.check, self._stop, self._preflight.interrupt)
        if self.load.exclude_columns and not is_checked:
            log(
                logging.WARNING,
                "Ferry cannot check exclude_columns against this source, and ingestr ignores a "
                "mistyped name. Look at the destination's columns.",
            )
        if on_start:
            on_start()
        try:
            return self._ingest(program, self._source, Output(log, self._secrets, on_progress))
        except IngestrFailed as error:
            # Airflow has one connection type for both servers. This error comes before any write.
            if _ONLY_MARIADB_SAYS not in str(error) or "flavor" in parse(self._source).params:
                raise
        output = Output(log, self._secrets, on_progress)
        output.say(
            'The server is MariaDB. Starting again; cdc_options={"flavor": "mariadb"} saves this.'
        )
        return self._ingest(program, with_params(self._source, {"flavor": "mariadb"}), output)

    def stop(self) -> None:
        """Make `execute` raise. Safe in a signal handler."""
        self._stop.set()
        if self._process:
            self._process.stop()

    def _ingest(self, program: Program, source: str, output: Output) -> dict[str, Any]:
        if self._stop.is_set:
            raise IngestrFailed("ingestr was stopped before it started.")
        # Any user of the machine can read a process's arguments, but not its environment.
        env = program.environment() | {"SOURCE_URI": source, "DESTINATION_URI": self._destination}
        if self._masks:
            env["MASK"] = self._masks
        output.say(f"Running {program} from {redact(source)} to {redact(self._destination)}")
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
        unreached = re.search("failed to connect to (source|destination)", cause)
        if unreached and (conn_id := self._ends[unreached[1]].conn_id):
            cause += f"\nCheck the {unreached[1]} connection {conn_id!r}."
        raise IngestrFailed(f"ingestr failed (exit status {status}): {cause}")
