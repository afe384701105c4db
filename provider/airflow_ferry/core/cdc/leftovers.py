"""The columns of a copy that the capture does not fill, and what becomes of their values."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from airflow_ferry.core.cdc.bookmark import Bookmark
from airflow_ferry.core.cdc.options import CdcOptions
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.load.columns import Plan
from airflow_ferry.core.tables.schema import Column


@dataclass
class Leftovers:
    gone: list[Column] = field(default_factory=list)
    """The source no longer has them, so they are null in each row that is written."""
    cleared: list[Column] = field(default_factory=list)
    """Newly excluded, and to be null in every row."""
    kept: list[Column] = field(default_factory=list)
    """Someone else's, or excluded with their values kept."""

    @classmethod
    def of(
        cls, plan: Plan, mark: Bookmark | None, left_out: Collection[str], options: CdcOptions
    ) -> Leftovers:
        """:param left_out: the source's columns that are not captured."""
        found, fold, choice = cls(), plan.db.fold, options.excluded_values
        if options.full_refresh and not options.soft_delete:
            choice = choice or "clear"
        filled = {fold(name) for name in plan.incoming.names}
        # A table that is taken over may have been given any of the source's columns.
        before = mark.origins if mark else {name: name for name in left_out if options.full_refresh}
        origins = {fold(name): origin for name, origin in before.items()}
        for column in plan.existing.columns if plan.existing else ():
            name = fold(column.name)
            if name in filled or column.generated:
                continue
            if name not in origins:
                found.kept.append(column)
            elif origins[name] not in left_out:
                found.gone.append(column)
            elif choice:
                (found.cleared if choice == "clear" else found.kept).append(column)
            else:
                raise ConfigError(
                    f"Earlier runs filled {column.name!r} in {plan.table}, which this run leaves"
                    ' out. Pass excluded_values="clear" to set the old values to null, or'
                    ' excluded_values="keep" to leave them as they are.'
                )
        return found
