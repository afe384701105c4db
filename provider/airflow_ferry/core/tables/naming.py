"""Says which of many tables an error is about."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.values.misfit import Misfit


@contextmanager
def about_table(table: TableName) -> Iterator[None]:
    try:
        yield
    except Misfit as misfit:
        misfit.table = misfit.table or str(table)
        raise
    except FerryError as error:
        name = re.escape(table.name)
        if not re.search(rf"(table '|['.]){name}\b", str(error)):
            error.args = (f"In table {str(table)!r}: ", *error.args)
        raise
