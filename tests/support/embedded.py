"""SQLite and DuckDB files with the interface of the servers' test databases."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import duckdb


@dataclass
class SqliteFile:
    path: Path

    @property
    def uri(self):
        return f"sqlite:///{self.path}"

    def connect(self):
        return sqlite3.connect(self.path, isolation_level=None, timeout=60)

    def run(self, sql):
        with closing(self.connect()) as connection:
            if sql.lstrip().upper().startswith(("SELECT", "PRAGMA")):
                return connection.execute(sql).fetchall()
            connection.executescript(sql)
            return None


@dataclass
class DuckDbFile:
    path: Path

    @property
    def uri(self):
        return f"duckdb:///{self.path}"

    def connect(self):
        return duckdb.connect(self.path)

    def run(self, sql):
        with self.connect() as connection:
            return connection.execute("SET TimeZone = 'UTC'").execute(sql).fetchall()
