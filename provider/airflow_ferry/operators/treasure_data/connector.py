"""The operator for TD's Data Connector, by which TD itself fetches data."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.options import option, same_as
from airflow_ferry.core.treasure_data import catalog, submissions
from airflow_ferry.core.treasure_data.catalog import check_table
from airflow_ferry.core.treasure_data.times import Time
from airflow_ferry.core.treasure_data.waits import LONGEST_PAUSE
from airflow_ferry.hooks.connections import mask_secrets
from airflow_ferry.hooks.treasure_data_connection import DEFAULT_CONN_ID
from airflow_ferry.operators.base import Declared, arguments
from airflow_ferry.operators.task_arguments import TaskArguments
from airflow_ferry.operators.treasure_data.base import DatabaseOptions, ScheduleOptions
from airflow_ferry.operators.treasure_data.job import JobOptions, TreasureDataJobTask

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.jobs import JobInfo
    from airflow_ferry.core.treasure_data.run import Run


def _read_config(config: Mapping[str, Any] | str) -> Mapping[str, Any]:
    import yaml

    class Loader(yaml.SafeLoader):
        """Keeps as text what YAML would change: `0123`, `+10:00`, `NO`, `1.10` or a date."""

    for kind in ("bool", "int", "float", "timestamp"):
        Loader.add_constructor(f"tag:yaml.org,2002:{kind}", lambda _, node: _as_typed(node.value))
    try:
        parsed = yaml.load(config, Loader) if isinstance(config, str) else config
    except yaml.YAMLError as error:
        # Not the parser's message, which quotes the line and so perhaps a secret.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ConfigError(Option("config"), f" is not valid YAML{where}.") from None
    if not isinstance(parsed, Mapping) or "in" not in parsed:
        raise ConfigError(
            Option("config"), " needs an `in` section that says where the data comes from."
        )
    return parsed


def _as_typed(text: str) -> Any:
    """Return the boolean or number that JSON writes in just this way, or else the text."""
    if re.fullmatch(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?", spelling := text.lower()):
        value = json.loads(spelling)
        if json.dumps(value) == spelling:
            return value
    return text


class ConnectorOptions(JobOptions, DatabaseOptions, ScheduleOptions):
    config: Mapping[str, Any] | str | None = option(
        "A dict, YAML text or the path of a YAML file, with at least `in`. Write a secret as"
        " `{{ conn.my_connection.password }}`, which Airflow masks in the rendered field.",
        default=None,
        templated=True,
        check=_read_config,
    )
    destination_table: str | None = option(
        "`table` or `database.table`. It is made if it is missing.",
        default=None,
        templated=True,
        check=check_table,
    )
    name: str | None = option("The name of a saved load.", default=None, templated=True)
    scheduled_time: Time | None = same_as(
        ScheduleOptions,
        "scheduled_time",
        default=None,
        description="For a saved load. By default the run's logical time.",
    )

    def check_config_or_name(self) -> None:
        given = self.given("config", "destination_table", "name")
        if given not in (["config", "destination_table"], ["name"]):
            raise ConfigError(
                ("Pass ", Option("config"), " with ", Option("destination_table")),
                (", or a saved load's ", Option("name"), " alone."),
            )


class TreasureDataConnectorOperator(TreasureDataJobTask):
    """Runs a Data Connector load: `config` into `destination_table`, or a saved one by `name`."""

    options = Declared(ConnectorOptions)
    template_ext: Sequence[str] = (".yml", ".yaml")

    def __init__(
        self,
        *,
        config: Mapping[str, Any] | str | None = None,
        destination_table: str | None = None,
        name: str | None = None,
        scheduled_time: Time | None = None,
        wait_for_completion: bool = True,
        callback: Callable[..., Any] | str | None = None,
        results: bool = False,
        return_rows: bool = False,
        max_rows: int = 1000,
        store_last_results: bool = False,
        preview: bool = False,
        database: str | None = None,
        td_conn_id: str = DEFAULT_CONN_ID,
        reschedule_time: float | timedelta = LONGEST_PAUSE,
        deferrable: bool = True,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def job(self, run: Run, context: Context) -> JobInfo:
        options = self.options
        if options.config is None:
            when = options.scheduled_epoch(context)
            return self.submit(run, submissions.saved_connector_load(str(options.name), when))
        table = self.parse_table(str(options.destination_table))
        call = submissions.connector_load(table, _read_config(options.config))
        mask_secrets(call.secrets)
        catalog.create_table(run.client, table)
        return self.submit(run, call)
