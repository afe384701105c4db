"""Several tables, or a whole schema, as one task for each table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, TaskGroup

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.jobs.layout import safe_id
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.hooks.connections import RefusesUriSecrets, refuse_password
from airflow_ferry.operators.groups import place_group
from airflow_ferry.operators.mover import DataMoverOperator
from airflow_ferry.operators.source import require_one

if TYPE_CHECKING:
    from airflow.sdk import Context

# The task that lists a schema must reach the source as, where and when the copies do.
_LISTING_ARGUMENTS = {
    *("source_conn_id", "source_uri", "source_hook_params", "dag", "default_args", "params"),
    *("queue", "executor", "executor_config", "pool", "retries", "retry_delay", "run_as_user"),
    # If it fails, no copy runs that could say so.
    *("owner", "on_failure_callback", "email", "email_on_failure", "execution_timeout"),
}


def copy_tables(
    group_id: str,
    *,
    tables: Sequence[str] | None = None,
    schema: str | None = None,
    exclude_tables: Sequence[str] = (),
    destination_schema: str | None = None,
    overrides: Mapping[str, Mapping[str, Any]] | None = None,
    **arguments: Any,
) -> TaskGroup:
    """Make a task group with a `DataMoverOperator` for each table. It opens no database.

    :param tables: the tables to copy, each in a task named after it.
    :param schema: instead, copy all tables of this schema. They are listed when the DAG runs, and
        copied by one mapped task; a table with overrides has a task of its own.
    :param exclude_tables: tables of `schema` to leave out.
    :param destination_schema: the schema to load them into.
    :param overrides: further or other arguments, by table.
    :param arguments: the arguments of every `DataMoverOperator`.
    """
    require_one(tables=tables, schema=schema)
    overrides = overrides or {}
    named = as_list(tables) if schema is None else list(overrides)
    for name in overrides:
        if name not in named:
            raise ConfigError(
                f"overrides names {name!r}, which is not in tables.{suggest(name, named)}"
            )
    if exclude_tables and schema is None:
        raise ConfigError("exclude_tables goes with schema. Take those tables out of tables.")
    target = arguments.get("destination_table")
    if target and destination_schema:
        raise ConfigError("Give destination_table or destination_schema, not both.")
    if schema is not None and target and not _follows_the_table(target):
        raise ConfigError(
            f"All tables of {schema!r} would be loaded into one table, {target!r}."
            " Give destination_schema instead, a destination_table in overrides, or a template"
            " such as '{{ task.table }}_copy'."
        )

    # A table that inherits from another has its own task, or is excluded.
    arguments.setdefault("exclude_children", named if schema is None else "*")
    with place_group(group_id, arguments) as group:
        loaded: dict[str, str] = {}
        for name in named:
            table = TableName.parse(name) if schema is None else TableName(name, schema)
            own = {"task_id": safe_id(name), **arguments}
            own |= {**_names(table, destination_schema), **overrides.get(name, {})}
            into = own.get("destination_table") or str(table)
            if not _follows_the_table(into) and (other := loaded.setdefault(into, name)) != name:
                raise ConfigError(
                    f"{other!r} and {name!r} would be loaded into one table."
                    " Give one a destination_table in overrides."
                )
            DataMoverOperator(**own)
        if schema is not None:
            # The rule is about the tasks before the group, and the copies follow only the listing.
            rule = {name: arguments.pop(name) for name in arguments.keys() & {"trigger_rule"}}
            listing = ListTablesOperator(
                task_id="list_tables",
                schema=schema,
                exclude_tables=[*as_list(exclude_tables), *named],
                destination_schema=destination_schema,
                **rule,
                **{name: arguments[name] for name in arguments.keys() & _LISTING_ARGUMENTS},
            )
            DataMoverOperator.partial(
                task_id="copy", **{"map_index_template": "{{ task.table }}", **arguments}
            ).expand_kwargs(listing.output)
    return group


class ListTablesOperator(RefusesUriSecrets, BaseOperator):
    """Returns the arguments that name each table of a schema, for `expand_kwargs`."""

    template_fields: Sequence[str] = (
        "source_conn_id",
        "source_uri",
        "schema",
        "destination_schema",
    )

    def __init__(
        self,
        *,
        schema: str,
        source_conn_id: str | None = None,
        source_uri: str | None = None,
        source_hook_params: Mapping[str, Any] | None = None,
        exclude_tables: Sequence[str] = (),
        destination_schema: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_one(source_conn_id=source_conn_id, source_uri=source_uri)
        refuse_password("source_uri", source_uri)
        self.schema = schema
        self.source_conn_id = source_conn_id
        self.source_uri = source_uri
        self.source_hook_params = source_hook_params
        self.exclude_tables = exclude_tables
        self.destination_schema = destination_schema

    def execute(self, context: Context) -> list[dict[str, str]]:
        from airflow_ferry.core.tables.listing import list_tables
        from airflow_ferry.hooks.connectors import named_end

        source = named_end("source", self.source_conn_id, self.source_uri, self.source_hook_params)
        names = list_tables(source, self.schema, self.exclude_tables)
        return [_names(TableName(name, self.schema), self.destination_schema) for name in names]


def _follows_the_table(destination_table: object) -> bool:
    """Any other template gives every table the same name."""
    return "task.table" in str(destination_table)


def _names(table: TableName, destination_schema: str | None) -> dict[str, str]:
    names = {"table": str(table)}
    if destination_schema:
        names["destination_table"] = str(TableName(table.name, destination_schema))
    return names
