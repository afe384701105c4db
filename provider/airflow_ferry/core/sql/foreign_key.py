"""A foreign key of the destination, as far as the order of a commit's changes depends on it."""

from __future__ import annotations

from dataclasses import dataclass, field

from airflow_ferry.core.tables.names import TableName


@dataclass(frozen=True, kw_only=True)
class ForeignKey:
    name: str
    child: TableName
    parent: TableName
    columns: tuple[str, ...] = ()
    """The child's."""
    referred: tuple[str, ...]
    """The parent's."""
    lets_rows_return: bool = False
    """A parent may be deleted and inserted again, if that is done before the key is checked."""
    can_wait: bool = False
    """Its check can be put off until the end, without any change to a table."""
    can_loosen: bool = field(default=True, compare=False)
    """This session can switch it off, and check it afterwards."""
