"""PostgreSQL, through psycopg 3. The generic connector shares the modules that need no driver."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_ferry.core.connectors.postgres.database import Postgres

__all__ = ["Postgres"]


def __getattr__(name: str) -> Any:
    if name != "Postgres":
        raise AttributeError(name)
    from airflow_ferry.core.connectors.postgres.database import Postgres

    return Postgres
