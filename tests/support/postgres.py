"""A throwaway PostgreSQL server."""

import hashlib
import hmac
import os
import shutil
import signal
import subprocess
import tempfile
from base64 import b64encode
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.programs import free_port, require, require_version, wait_until

PASSWORD = "pg-s3cret-word"
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "synchronous_commit": "off",
    "full_page_writes": "off",
    "wal_level": "logical",
    "max_replication_slots": "50",
    "max_wal_senders": "20",
    # Unusual on purpose: nothing that Ferry does may depend on the server's defaults.
    "timezone": "Asia/Kathmandu",
    "datestyle": "SQL, DMY",
}


def _verifier(password):
    """For SCRAM with one round of hashing. The usual 4,096 are a third of a login's cost."""
    salt = b"for tests only"
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    client, server = (
        hmac.digest(salted, b"%s Key" % end, "sha256") for end in (b"Client", b"Server")
    )
    parts = (b64encode(part).decode() for part in (salt, hashlib.sha256(client).digest(), server))
    return "SCRAM-SHA-256$1:{}${}:{}".format(*parts)


@dataclass
class PostgresDatabase:
    port: int
    name: str

    @property
    def uri(self):
        return f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/{self.name}"

    def connect(self, **options):
        options = {"autocommit": True, "options": "-c datestyle=ISO -c timezone=UTC", **options}
        direct = PostgresDatabase(self.port, self.name)
        return pytest.importorskip("psycopg").connect(direct.uri, **options)

    def run(self, sql, params=None):
        """Run statements on a connection of their own, and return the rows of the first."""
        with self.connect() as connection:
            cursor = connection.execute(sql, params)
            return cursor.fetchall() if cursor.description is not None else None

    def role(self, grants):
        """The URI of a new login, after statements in which `{role}` stands for it."""
        role = f"role_{uuid4().hex[:12]}"
        self.run(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; {grants.format(role=role)}")
        return self.uri.replace("postgres:", f"{role}:")

    def has_waiter(self):
        return self.run(
            "SELECT FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )


class PostgresServer(PostgresDatabase):
    def create_database(self):
        name = f"db_{uuid4().hex[:12]}"
        [(version,)] = self.run("SELECT current_setting('server_version_num')::int")
        self.run(f"CREATE DATABASE {name} {'STRATEGY FILE_COPY' if version >= 150000 else ''}")
        return PostgresDatabase(self.port, name)

    def ease_logins(self):
        self.run(f"ALTER ROLE postgres PASSWORD '{_verifier(PASSWORD)}'")
        return self

    def drop_databases(self):
        """Each takes 7 MB. One with a replication slot in use stays."""
        with self.connect() as connection:
            for (name,) in connection.execute("SELECT datname FROM pg_database").fetchall():
                if name.startswith("db_"):
                    with suppress(connection.Error):
                        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def running_postgres(version=None, standby_of=None, **settings):
    """:param version: a major version, or None for the one that this machine has."""
    initdb = require_version(f"postgresql-{version}", "initdb") if version else require("initdb")
    programs = initdb.resolve().parent
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="ferry-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        password_file = Path(folder, "password")
        password_file.write_text(PASSWORD)
        password_file.chmod(0o644)
        data = f"{folder}/data"
        options = f"-U postgres -A scram-sha-256 -E UTF8 --locale=C -N --pwfile={password_file}"
        initdb = [programs / "initdb", "-D", data, *options.split()]
        if standby_of:
            options = f"-R -N -c fast -d {standby_of.uri}"
            initdb = [programs / "pg_basebackup", "-D", data, *options.split()]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, user=user, cwd=folder)

        server = PostgresServer(free_port(), "postgres")
        settings = {**SETTINGS, "port": server.port, **settings}
        command = [programs / "postgres", "-D", data, *(f"--{k}={v}" for k, v in settings.items())]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, user=user, cwd=folder) as process:
            try:
                ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(server.port)]
                wait_until(lambda: subprocess.call(ready) == 0, "PostgreSQL to start")
                yield server
            finally:
                process.send_signal(signal.SIGQUIT)
