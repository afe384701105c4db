"""The log of an SQL_ASCII database, whose text is bytes in the encoding that the client names."""

from __future__ import annotations

import psycopg

from airflow_ferry.core.cdc.changes import Changes
from airflow_ferry.core.cdc.server import Server
from airflow_ferry.core.connectors.postgres.encoding import Encoding

_CONVERT = "SELECT raw, convert(raw, %s, 'UTF8') FROM unnest(%b::bytea[]) raw"


def recode(server: Server, changes: Changes) -> bool:
    """Have the server turn it into UTF-8, as for a snapshot. Returns whether all was valid."""
    rows = [row for o in changes.outcomes.values() for row in (o.values, o.origin) if row]
    odd = {v for row in rows for v in row if isinstance(v, bytes) and not v.isascii()}
    if not odd:
        return True
    given = server.session.info.get_parameters().get("client_encoding")
    encoding = given if Encoding(server).is_recoded else "UTF8"
    with server.reporting("read the log"):
        try:
            in_utf8 = dict(server.session.execute(_CONVERT, [encoding, list(odd)]))
        except psycopg.DataError:
            return False
    # A row can be another's origin, or its own, and must be converted only once.
    for row in {id(row): row for row in rows}.values():
        row[:] = [in_utf8.get(value, value) for value in row]
    return True
