"""Throwaway MariaDB and MySQL servers."""

import getpass
import subprocess
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.programs import free_port, require, require_version, wait_until

PASSWORD = "my-s3cret-word"
SETTINGS = {
    "bind-address": "127.0.0.1",
    "character-set-server": "utf8mb4",
    "innodb-flush-log-at-trx-commit": "0",
    "innodb-doublewrite": "0",
    # Unusual on purpose: nothing that Ferry does may depend on the server's defaults.
    "default-time-zone": "+05:45",
}
# What ingestr's change capture asks for.
BINLOG = {
    "log-bin": "binlog",
    "binlog-format": "ROW",
    "binlog-row-metadata": "FULL",
    "server-id": 1,
}


def driver():
    reason = "mysqlclient is missing: install a C compiler, pkg-config and libmariadb-dev"
    return pytest.importorskip("MySQLdb", reason=reason)


@dataclass
class MariaDatabase:
    port: int
    name: str

    @property
    def uri(self):
        return f"mysql://ferry:{PASSWORD}@127.0.0.1:{self.port}/{self.name}"

    def connect(self, **options):
        options = {"autocommit": True, "init_command": "SET time_zone = '+00:00'", **options}
        return driver().connect(
            "127.0.0.1", "ferry", PASSWORD, self.name, self.port, charset="utf8mb4", **options
        )

    def run(self, sql, params=None):
        """Run statements on a connection of their own, and return the rows of the first."""
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(sql, params)
            rows = list(cursor.fetchall()) if cursor.description else None
            while cursor.nextset():
                pass
            return rows


class MariaServer(MariaDatabase):
    command = process = None

    def ensure_running(self):
        if self.process is None or self.process.poll() is not None:
            self.process = subprocess.Popen(self.command, stderr=subprocess.DEVNULL)
        return self.answers()

    def create_database(self):
        name = f"db_{uuid4().hex[:12]}"
        self.run(f"CREATE DATABASE {name}")
        return MariaDatabase(self.port, name)

    def answers(self):
        try:
            return self.run("SELECT 1")
        except driver().OperationalError:
            return False


def running_mariadb(**settings):
    install = [require("mariadb-install-db"), "--skip-test-db"]
    return _running(install, require("mariadbd"), {**BINLOG, **settings})


def running_mysql(**settings):
    mysqld = require_version("mysql-8.4", "mysqld")
    # Its second protocol would listen on every address.
    return _running([mysqld, "--initialize-insecure"], mysqld, {"mysqlx": "OFF", **settings})


@contextmanager
def _running(install, program, settings):
    driver()
    with tempfile.TemporaryDirectory(prefix="ferry-mysql-") as folder:
        common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        common.append(f"--tmpdir={folder}")  # A server that starts clears others' files from it.
        subprocess.run([install[0], *common, *install[1:]], check=True, capture_output=True)
        init = Path(folder, "init.sql")
        init.write_text(
            f"CREATE USER IF NOT EXISTS ferry@'%' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO ferry@'%' WITH GRANT OPTION;\n"
        )
        server = MariaServer(free_port(), "mysql")
        own = {"port": server.port, "socket": f"{folder}/socket", "init-file": init}
        settings = {**SETTINGS, **own, **{k.replace("_", "-"): v for k, v in settings.items()}}
        server.command = [program, *common, *(f"--{k}={v}" for k, v in settings.items())]
        try:
            wait_until(server.ensure_running, f"{program.name} to start")
            yield server
        finally:
            server.process.kill()
            server.process.wait()
