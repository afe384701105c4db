"""Finds the ingestr program, and gives it an environment that cannot change a run."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass

from airflow_ferry.core.errors import ConfigError

INSTALL = "Install it on the worker with: pip install 'ingestr>=1.1.19'"

_FIRST_WITH_JSON_PROGRESS = (1, 0, 54)
_OLDEST_TESTED_FOR_CDC = (1, 1, 19)

# `help ingest` names the variables that its flags read, except those of these hidden flags.
_UNLISTED_VARIABLES = {"LOADER_FILE_FORMAT", "SQL_BACKEND"}
# Airflow's variables hold other connections' secrets. The rest of INGESTR_* stand for flags.
_STRAY = re.compile("AIRFLOW|INGESTR_(?!BINARY_|DUCKDB_)")


@dataclass(frozen=True)
class Program:
    path: str
    version: tuple[int, ...]
    flag_variables: frozenset[str]

    @classmethod
    def find(cls, setting: str | None = None) -> Program:
        """Take the given program, or else `ingestr` from PATH or from beside this Python."""
        folders = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
        path = shutil.which(setting or "ingestr", path=folders)
        if path is None:
            raise ConfigError(
                f"The program {setting or 'ingestr'!r} was not found. {INSTALL}, or give its path "
                "in the setting [ferry] ingestr_path."
            )
        answer = _ask(path, "--version")
        version = re.search(r"version v?(\d+)\.(\d+)\.(\d+)", answer)
        if version is None:
            raise ConfigError(
                f"{path} is not ingestr 1.x, or cannot start. {INSTALL}. Asked for its version, it "
                f"said: {' '.join(answer.split())[-300:]}"
            )
        variables = re.findall(r"\$([A-Z_]+)", _ask(path, "help", "ingest"))
        return cls(path, tuple(map(int, version.groups())), frozenset(variables))

    def __str__(self) -> str:
        return f"ingestr {_dotted(self.version)} ({self.path})"

    def check_version(self, *, cdc: bool) -> None:
        needed = _OLDEST_TESTED_FOR_CDC if cdc else _FIRST_WITH_JSON_PROGRESS
        if self.version < needed:
            what = "CDC" if cdc else "Ferry"
            raise ConfigError(f"{self} is too old: {what} needs {_dotted(needed)}. {INSTALL}")

    def environment(self) -> dict[str, str]:
        return _environment(self.flag_variables | _UNLISTED_VARIABLES)


def _environment(without: frozenset[str] = frozenset()) -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if k not in without and not _STRAY.match(k)}
    return kept | {"INGESTR_DISABLE_TELEMETRY": "true", "DISABLE_TELEMETRY": "true"}


def _ask(path: str, *arguments: str) -> str:
    done = subprocess.run(
        [path, *arguments],
        env=_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    return done.stdout


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
