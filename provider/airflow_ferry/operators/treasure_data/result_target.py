"""The base of the tasks that can have TD write a result elsewhere."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data.submissions import ResultTarget
from airflow_ferry.hooks.connections import mask_secrets
from airflow_ferry.hooks.treasure_data_connection import result_url_of
from airflow_ferry.operators.treasure_data.job import TreasureDataJobTask

if TYPE_CHECKING:
    from airflow_ferry.core.treasure_data.run import Run


class TreasureDataExportingTask(TreasureDataJobTask):
    """Takes one of three ways to say where a result goes.

    :param result_url: Such as `mysql://user:password@host/db/table`. It is not templated, since
        Airflow stores and shows rendered fields.
    :param result_conn_id: A MySQL or PostgreSQL connection of Airflow's, with `result_table`.
    :param result_connection: The name of a connection that is kept in TD.
    :param result_settings: Settings for either kind of connection, such as `{"mode": "replace"}`.
    """

    template_fields: Sequence[str] = (
        *TreasureDataJobTask.template_fields,
        "result_conn_id",
        "result_table",
        "result_connection",
        "result_settings",
    )

    def __init__(
        self,
        *,
        result_url: str | None = None,
        result_conn_id: str | None = None,
        result_table: str | None = None,
        result_connection: str | None = None,
        result_settings: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        ways = sum(way is not None for way in (result_url, result_conn_id, result_connection))
        if ways > 1:
            raise ConfigError("Pass only one of result_url, result_conn_id and result_connection.")
        if (result_conn_id is None) != (result_table is None):
            raise ConfigError("result_conn_id and result_table go together. Pass both.")
        if result_settings is not None and result_conn_id is None and result_connection is None:
            raise ConfigError("result_settings needs result_conn_id or result_connection.")
        if result_url is not None and (not isinstance(result_url, str) or "{{" in result_url):
            raise ConfigError(
                "result_url is not templated, because it holds a password. Use result_conn_id with"
                " result_table, which is."
            )
        self.result_url = result_url
        self.result_conn_id = result_conn_id
        self.result_table = result_table
        self.result_connection = result_connection
        self.result_settings = result_settings
        self._exports = bool(ways)

    def result_target(self, run: Run) -> ResultTarget | None:
        settings = self.result_settings or {}
        if not isinstance(settings, Mapping):
            raise ConfigError(f"result_settings is a {type(settings).__name__}. Give a dict.")
        if self.result_connection is not None:
            target = ResultTarget.stored(run.client, self.result_connection, settings)
        elif self.result_conn_id is not None:
            url = result_url_of(self.result_conn_id, str(self.result_table), settings)
            target = ResultTarget.at_url(url)
        elif self.result_url is not None:
            target = ResultTarget.at_url(self.result_url)
        else:
            return None
        mask_secrets(target.secrets)
        return target
