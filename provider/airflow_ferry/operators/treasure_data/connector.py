"""The operator for TD's Data Connector, by which TD itself fetches data."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data import catalog, submissions
from airflow_ferry.hooks.connections import mask_secrets
from airflow_ferry.operators.treasure_data.base import scheduled_epoch
from airflow_ferry.operators.treasure_data.job import TreasureDataJobTask

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.jobs import Job
    from airflow_ferry.core.treasure_data.run import Run


class TreasureDataConnectorOperator(TreasureDataJobTask):
    """Runs a Data Connector load: `config` into `destination_table`, or a saved one by `name`.

    :param config: A dict, YAML text or the path of a YAML file, with at least `in`. Write a secret
        as `{{ conn.my_connection.password }}`, which Airflow masks in the rendered field.
    :param destination_table: `table` or `database.table`. It is made if it is missing.
    :param scheduled_time: For a saved load. By default the run's logical time.
    """

    template_fields: Sequence[str] = (
        "td_conn_id",
        "config",
        "database",
        "destination_table",
        "name",
        "scheduled_time",
    )
    template_ext: Sequence[str] = (".yml", ".yaml")

    def __init__(
        self,
        *,
        config: Mapping[str, Any] | str | None = None,
        database: str | None = None,
        destination_table: str | None = None,
        name: str | None = None,
        scheduled_time: datetime | int | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if (config is None) == (name is None) or (config is None) != (destination_table is None):
            raise ConfigError("Pass config with destination_table, or a saved load's name alone.")
        self.config = config
        self.database = database
        self.destination_table = destination_table
        self.name = name
        self.scheduled_time = scheduled_time

    def job(self, run: Run, context: Context) -> Job:
        if self.config is None:
            when = scheduled_epoch(self.scheduled_time, context)
            return self.submit(run, submissions.saved_connector_load(str(self.name), when))
        table = self.parse_table(str(self.destination_table))
        call = submissions.connector_load(table, _read_config(self.config))
        mask_secrets(call.secrets)
        catalog.create_table(run.client, table)
        return self.submit(run, call)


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
        raise ConfigError(f"config is not valid YAML{where}.") from None
    if not isinstance(parsed, Mapping) or "in" not in parsed:
        raise ConfigError("config needs an `in` section that says where the data comes from.")
    return parsed


def _as_typed(text: str) -> Any:
    """Return the boolean or number that JSON writes in just this way, or else the text."""
    if re.fullmatch(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?", spelling := text.lower()):
        value = json.loads(spelling)
        if json.dumps(value) == spelling:
            return value
    return text
