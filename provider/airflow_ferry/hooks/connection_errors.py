"""The ways in which an Airflow connection can fail to give a URI."""

from __future__ import annotations

from airflow_ferry.core.errors import ConfigError, FerryError


class ConnectionLookupFailed(FerryError):
    """A secrets backend failed, so the connection may well exist."""


class ConnectionNotFound(ConfigError):
    """Every secrets backend answered, and none has the connection."""


class NoUriForm(ConfigError):
    """The connection is sound but no URI can say it. Its own hook may still open it."""


class UnsupportedConnectionType(NoUriForm):
    """No URI stands for this type of connection."""


class UnsupportedSetting(NoUriForm):
    """The URI could not be built without losing a setting, such as an IAM login."""


class EmptyUri(ConfigError):
    """The connection does not say where the data is."""
