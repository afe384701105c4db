"""How ingestr logs in to Google Cloud Storage."""

from __future__ import annotations

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.ingestr.systems.base import System
from airflow_ferry.core.uri import parse


class CloudStorage(System):
    def checked(self, uri: str) -> str:
        if "credentials_base64" in parse(uri).params:
            raise ConfigError(
                "ingestr reads Cloud Storage keys only from a file, and would use the worker's own "
                "identity. Set key_path in the connection instead of keyfile_dict."
            )
        return uri
