"""`max_deleted` as users write it. Operators import this, so it stays light."""

from __future__ import annotations

import re
from fractions import Fraction

from airflow_ferry.core.errors import ConfigError, Option


def parse_limit(given: object) -> int | Fraction:
    """A count of rows, or a share of them."""
    text = str(given).strip()
    if re.fullmatch(r"[0-9]+", text):
        return int(text)
    if (share := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?%", text)) and Fraction(share[1]) <= 100:
        return Fraction(share[1]) / 100
    raise ConfigError(
        Option("max_deleted"), f" is {given!r}. Give a count such as 100, or a share such as 10%."
    )
