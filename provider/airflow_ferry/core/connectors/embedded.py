"""What SQLite and DuckDB share: a database in a local file, with one writer."""

from __future__ import annotations

import string

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.connections import Settings
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.uri import local_path, parse

_ASCII_LOWERCASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def fold(name: str) -> str:
    """Both ignore the case of ASCII letters, and of no others."""
    return name.translate(_ASCII_LOWERCASE)


class EmbeddedDatabase(Database):
    def __init__(self, uri: str, settings: Settings) -> None:
        super().__init__(settings)
        self.path = local_path(uri).resolve()
        self.name = str(self.path)
        self.location = f"{self.dialect.name}:{self.path}"
        if options := parse(uri).params:
            raise ConfigError(f"The URI of {self.name} takes no options, but has {min(options)!r}.")
        if self.path.name == ":memory:":
            raise ConfigError("A database in memory would be gone after the load. Name a file.")

    def default_schema(self) -> str:
        return "main"

    @property
    def is_imagined(self) -> bool:
        """A missing file that is only looked at is opened as an empty database in memory."""
        return self.settings.only_looks and not self.path.exists()

    def check_path(self) -> None:
        if not self.path.parent.is_dir():
            raise ConfigError(
                f"There is no folder {self.path.parent} for {self.path.name}. Make it. A path from"
                f" the working directory is written {self.dialect.name}:///./data/{self.path.name}"
            )
        if self.settings.is_source and not self.path.is_file():
            raise ConfigError(f"There is no database file {self.name}.")
