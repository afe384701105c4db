"""The options of the tasks that can have TD write a result elsewhere."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.options import listed, option
from airflow_ferry.core.treasure_data.submissions import ResultTarget
from airflow_ferry.hooks.connections import mask_secrets
from airflow_ferry.hooks.treasure_data_connection import result_url_of
from airflow_ferry.operators.treasure_data.job import JobOptions

if TYPE_CHECKING:
    from airflow_ferry.core.treasure_data.run import Run


TARGETS = ("result_url", "result_conn_id", "result_connection")
ONE_OF_TARGETS = ("one of ", listed(list(TARGETS[:-1]), ", "), " and ", Option(TARGETS[-1]), ".")


def _check_url(url: object) -> None:
    if not isinstance(url, str) or "{{" in url:
        raise ConfigError(
            (Option("result_url"), " is not templated, because it holds a password. Use "),
            (Option("result_conn_id"), " with ", Option("result_table"), ", which is."),
        )


def _check_settings(settings: object) -> None:
    if not isinstance(settings, Mapping):
        raise ConfigError(
            Option("result_settings"), f" is a {type(settings).__name__}. Give a dict."
        )


class ResultTargetOptions(JobOptions):
    """Three ways to say where TD is to write a result."""

    result_url: str | None = option(
        "Such as `mysql://user:password@host/db/table`. It is not templated, since Airflow stores"
        " and shows rendered fields.",
        default=None,
        check=_check_url,
    )
    result_conn_id: str | None = option(
        "A MySQL or PostgreSQL connection of Airflow's to write the result to.",
        default=None,
        templated=True,
    )
    result_table: str | None = option(
        "The table to write in `result_conn_id`.", default=None, templated=True
    )
    result_connection: str | None = option(
        "The name of a connection that is kept in TD, to write the result to.",
        default=None,
        templated=True,
    )
    result_settings: Mapping[str, Any] | None = option(
        'Settings for either kind of connection, such as `{"mode": "replace"}`.',
        default=None,
        templated=True,
        check=_check_settings,
    )

    def check_one_target(self) -> None:
        if len(self.given(*TARGETS)) > 1:
            raise ConfigError("Pass only ", ONE_OF_TARGETS)

    def check_result_table(self) -> None:
        if len(self.given(*(pair := ["result_conn_id", "result_table"]))) == 1:
            raise ConfigError(listed(pair, " and "), " go together. Pass both.")

    def check_settings_have_connection(self) -> None:
        connections = ["result_conn_id", "result_connection"]
        if self.given("result_settings") and not self.given(*connections):
            raise ConfigError(
                Option("result_settings"), " needs ", listed(connections, " or "), "."
            )

    def result_target(self, run: Run) -> ResultTarget | None:
        settings = self.result_settings or {}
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
