"""Which of a table's columns a strategy goes by."""

from __future__ import annotations

from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.intake import Intake
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.sql.plan import Plan
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.types import TEXT


def matching_key(plan: Plan, intake: Intake) -> list[Column]:
    """The columns that the strategy matches rows by, if it does."""
    options = intake.options
    strategy, names = options.strategy, plan.schema.primary_key
    if strategy != "merge" and not options.incremental_key:
        return []
    by_name = {column.name: column for column in plan.columns}
    own = plan.existing.primary_key if plan.existing else ()
    if own and not options.primary_key:
        # By a key that is not the table's own, one row could overwrite several others.
        if set(own) <= set(by_name):
            names = own
        elif set(names) < set(own):
            raise ConfigError(
                f"The key of {plan.table} is {', '.join(own)}, but the rows lack part of it."
                " Add those columns with sql or a transform, or pass primary_key."
            )
    if names and set(names) <= set(by_name):
        return [by_name[name] for name in names]
    if strategy in ("delete+insert", None) or not intake.schema.columns:
        return []
    what = "merge" if strategy == "merge" else "An append with incremental_key"
    raise ConfigError(
        f"{what} needs a primary key to match rows by, and neither end has one."
        " Pass primary_key, or use delete+insert."
    )


def incremental_key(plan: Plan, intake: Intake) -> Column | None:
    """The column that says which of two rows is newer, if there is one."""
    options = intake.options
    if not options.incremental_key:
        return None
    name = intake.renamed(options.incremental_key)
    given = plan.incoming.column(name, "incremental_key")
    if is_.is_null(given.type):
        return None
    Window(given)  # Refuses a type that has no order.
    column = plan.column(name)
    if column.type == TEXT and not column.unbounded:
        raise ConfigError(
            f"The incremental key {name!r} is {column.native} in {plan.table}, which Ferry"
            " cannot put in order. Make it a number, date or timestamp there."
        )
    return column
