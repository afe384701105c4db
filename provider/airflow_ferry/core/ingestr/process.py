"""A child process that cannot outlive its task, and neither can its own children."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Self, cast

GRACE_SECONDS = 10

# Leads the process group, and ends it once its own input closes. The kernel closes that input
# when this process dies, so it works even after SIGKILL, when no Python runs. The whole group
# matters: ingestr's newer wheels start the program from a wrapper that forwards no signal.
_WATCHDOG = 'trap "" TERM; read -r _; kill -s TERM 0; sleep "$1"; kill -s KILL 0'


class ProcessGroup:
    """Runs a command, with its output and its errors together in `output`."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "ferry-watchdog", str(GRACE_SECONDS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            process_group=0,
        )
        try:
            self._process = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                process_group=self._watchdog.pid,
            )
        except BaseException:
            self._kill()
            raise
        self.output = cast("IO[str]", self._process.stdout)

    def wait(self) -> int:
        return self._process.wait()

    def stop(self) -> None:
        """Have the group sent SIGTERM now and SIGKILL later. Safe in a signal handler."""
        cast("IO[bytes]", self._watchdog.stdin).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
            # The output ends when the last process has, so ingestr can drop its staging tables.
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=GRACE_SECONDS)
        finally:
            self._kill()
            self._process.wait()
            self.output.close()

    def _kill(self) -> None:
        # The group's id cannot be reused until its leader has been waited for.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._watchdog.pid, signal.SIGKILL)
        self.stop()
        self._watchdog.wait()
