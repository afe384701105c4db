"""A throwaway PgBouncer in transaction mode, as hosted PostgreSQL offers."""

import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.postgres import PASSWORD, PostgresDatabase, PostgresServer
from tests.support.programs import free_port, require, wait_until


@dataclass
class PooledDatabase(PostgresDatabase):
    """Its `uri` goes through the pooler. `run` and `connect` go round it."""

    pooler_port: int

    @property
    def uri(self):
        return f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.pooler_port}/{self.name}"


@dataclass
class Pooler:
    server: PostgresServer
    port: int

    def create_database(self):
        return PooledDatabase(self.server.port, self.server.create_database().name, self.port)

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def running_pgbouncer(server):
    program, pooler = require("pgbouncer"), Pooler(server, free_port())
    with tempfile.TemporaryDirectory(prefix="ferry-pgbouncer-") as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text(f'"postgres" "{PASSWORD}"\n')
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {pooler.port}\n"
            f"unix_socket_dir =\nauth_file = {folder}/users\npool_mode = transaction\n"
            # Hands each transaction to another session, as happens where there are other clients.
            "server_round_robin = 1\n"
            # Each test has a database of its own, and their idle pools would fill the server.
            "server_idle_timeout = 2\n"
        )
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        command = [program, "pgbouncer.ini"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, user=user, cwd=folder) as process:
            try:
                wait_until(pooler.answers, "PgBouncer to start")
                yield pooler
            finally:
                process.kill()
