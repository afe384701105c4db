"""A load's errors give their remedies as options for one table, and a capture has several."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from airflow_ferry.core.cdc.options import PER_TABLE
from airflow_ferry.core.errors import DOUBLE_QUOTED, QUOTED, ConfigError
from airflow_ferry.core.values.misfit import Misfit

_VALUE = rf"\{{{DOUBLE_QUOTED}: {DOUBLE_QUOTED}\}}|\[{DOUBLE_QUOTED}\]"
_PART = re.compile(rf"{QUOTED}|\b({'|'.join(PER_TABLE)})=({_VALUE})")


@contextmanager
def naming(table: str) -> Iterator[None]:
    """In an error, `exclude_columns=["v"]` becomes `exclude_columns={"table": ["v"]}`."""

    def reworded(error: Exception) -> str:
        name = json.dumps(table, ensure_ascii=False)
        return _PART.sub(lambda m: f"{m[1]}={{{name}: {m[2]}}}" if m[1] else m[0], str(error))

    try:
        yield
    except Misfit as misfit:
        misfit.table = table
        raise Misfit(reworded(misfit)) from None
    except ConfigError as error:
        raise ConfigError(reworded(error)) from None
