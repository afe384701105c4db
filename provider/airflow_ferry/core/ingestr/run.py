"""One run of ingestr, from its checks to its result."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Callable
from typing import Any

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.ingestr import intervals, names, uris
from airflow_ferry.core.ingestr.load import Load
from airflow_ferry.core.ingestr.preflight import Preflight
from airflow_ferry.core.ingestr.process import ProcessGroup
from airflow_ferry.core.ingestr.program import Program
from airflow_ferry.core.ingestr.report import Report
from airflow_ferry.core.secrets import redact, secrets_in
from airflow_ferry.core.uri import normalize, parse, with_params
from airflow_ferry.core.uri_syntax import LOCAL_SCHEMES

_ONLY_MARIADB_SAYS = "Unknown system variable 'server_uuid'"


class IngestrFailed(FerryError):
    """ingestr failed or was stopped. The message holds its own error."""


class Run:
    """Making one checks the request and starts no process; `execute` does the work."""

    def __init__(
        self, source_uri: str, destination_uri: str, load: Load, mask_key: str | None = None
    ) -> None:
        self._source = uris.source(source_uri, load)
        self._destination = uris.destination(destination_uri)
        source_uri, destination_uri = normalize(source_uri), normalize(destination_uri)
        self._load = load = names.settled(load, source_uri, destination_uri)
        if load.interval and not load.sql:
            intervals.check_table_source(parse(self._source).scheme, load.incremental_key)
        # A server's URI has gained options, such as `tls`; a file's is now spelt for ingestr only.
        is_local = uris.system(source_uri) in LOCAL_SCHEMES
        self._preflight = Preflight(source_uri if is_local else self._source, load)
        self._arguments = load.arguments()
        self._masks = load.mask_setting(mask_key)
        self._secrets = secrets_in(self._source) | secrets_in(self._destination) | {mask_key or ""}
        self._process: ProcessGroup | None = None
        self._stopped = False

    def execute(self, program: Program, log: Callable[[int, str], object]) -> dict[str, Any]:
        """Return ingestr's count of `rows`, and its `duration` in seconds."""
        program.check_version(cdc=self._load.cdc)
        if not self._preflight.check() and self._load.exclude_columns:
            log(
                logging.WARNING,
                "Ferry cannot check exclude_columns against this source, and ingestr ignores a "
                "mistyped name. Look at the destination's columns.",
            )
        try:
            return self._ingest(program, self._source, Report(log, self._secrets))
        except IngestrFailed as error:
            # Airflow has one connection type for both servers. This error comes before any write.
            if _ONLY_MARIADB_SAYS not in str(error) or "flavor" in parse(self._source).params:
                raise
        report = Report(log, self._secrets)
        report.say(
            'The server is MariaDB. Starting again; cdc_options={"flavor": "mariadb"} saves this.'
        )
        return self._ingest(program, with_params(self._source, {"flavor": "mariadb"}), report)

    def stop(self) -> None:
        """Make `execute` raise. Safe in a signal handler."""
        self._stopped = True
        self._preflight.interrupt()
        if self._process:
            self._process.stop()

    def _ingest(self, program: Program, source: str, report: Report) -> dict[str, Any]:
        if self._stopped:
            raise IngestrFailed("ingestr was stopped before it started.")
        # Any user of the machine can read a process's arguments, but not its environment.
        env = program.environment() | {"SOURCE_URI": source, "DESTINATION_URI": self._destination}
        if self._masks:
            env["MASK"] = self._masks
        report.say(f"Running {program} from {redact(source)} to {redact(self._destination)}")
        report.say(f"Arguments: {shlex.join(self._arguments)}")
        with ProcessGroup([program.path, *self._arguments], env) as self._process:
            if self._stopped:
                self._process.stop()
            for line in self._process.output:
                report.read(line)
            status = self._process.wait()
        # A load that committed just before the stop is a success; a retry would append it again.
        if status == 0 and report.end.get("status") == "success":
            return {"rows": report.end["rows"], "duration": report.end["duration_sec"]}
        if self._stopped:
            raise IngestrFailed("ingestr was stopped.")
        cause = report.error or "it reported no result"
        if "flag provided but not defined" in cause:
            cause += f"\n{program} lacks that flag. Correct it, or run: pip install -U ingestr"
        raise IngestrFailed(f"ingestr failed (exit status {status}): {cause}")
