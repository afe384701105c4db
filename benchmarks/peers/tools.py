"""The command with which each tool makes a copy into a table called `bench`."""

import shlex
import sys
from pathlib import Path

from tests.support.programs import ROOT, require

HERE = Path(__file__).parent
PEERS = ROOT / ".venv-peers"


def ferry(source, table, destination, strategy):
    command = [ROOT / ".venv-plain/bin/ferry", "copy", source, destination, "--strategy", strategy]
    return [*command, "--destination-table", "bench", *(["--table", table] if table else [])]


def ingestr(source, table, destination, strategy):
    source, destination = (_without_tls(uri) for uri in (source, destination))
    schema = {"postgresql": "public."}.get(source.partition(":")[0], "")
    return [
        *(require("ingestr"), "ingest", "--yes", "--progress", "log", "--no-load-timestamp"),
        *("--source-uri", source, "--source-table", f"{schema}{table or 'bench'}"),
        *("--dest-uri", destination, "--dest-table", "public.bench"),
        *("--incremental-strategy", strategy),
    ]


def dlt(source, table, destination, strategy):
    return [PEERS / "bin/python", HERE / "run_dlt.py", source, table or "", destination, strategy]


def sling(source, table, destination, strategy):
    # The program itself, without the Python wrapper's start-up.
    [program] = PEERS.glob("lib/*/site-packages/sling_*/bin/sling-*")
    program.chmod(0o755)
    return [
        *(program, "run", "--mode", "full-refresh"),
        *("--src-conn", _without_tls(source), "--src-stream", f"public.{table}"),
        *("--tgt-conn", _without_tls(destination), "--tgt-object", "public.bench"),
    ]


def psql(source, table, destination, strategy):
    """What the server's own work takes: a binary pipe, and for a replace the key's index."""

    def run(uri, sql):
        return shlex.join([str(require("psql")), uri, "-c", sql])

    pipe = run(source, f"COPY {table} TO STDOUT (FORMAT binary)")
    pipe += " | " + run(destination, "COPY bench FROM STDIN (FORMAT binary)")
    if strategy == "replace":
        pipe += " && " + run(destination, "ALTER TABLE bench ADD PRIMARY KEY (id)")
    return [require("bash"), "-o", "pipefail", "-c", pipe]


def generic_transfer(source, destination, rows):
    uris = (uri.replace("postgresql:", "postgres:") for uri in (source, destination))
    return [sys.executable, HERE / "run_generic_transfer.py", *uris, rows]


def _without_tls(uri):
    return f"{uri}?sslmode=disable" if uri.startswith("postgresql") else uri
