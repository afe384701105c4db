"""ingestr writes NULL for PostgreSQL's arrays."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.ingestr.preflight.scan import Scan, any_of

# ingestr's own cast garbles or nulls the elements of other arrays, such as uuid[] and numeric[].
_CASTABLE = {"smallint[]", "integer[]", "bigint[]", "boolean[]", "text[]", "character varying[]"}
_CASTS = {"json", "text", "string"}


def check_arrays(scan: Scan, types: Mapping[str, str]) -> None:
    """:param types: those of the array columns, by name."""
    request = scan.request
    lost = {name: type_ for name, type_ in types.items() if not _is_cast(scan, name, type_)}
    if not lost:
        return
    remedies: list[Message] = [f"Use {scan.other_operator}, which keeps arrays"]
    if scan.is_one_of_many:
        lost = {f"{scan.source.name}.{name}": type_ for name, type_ in lost.items()}
        publication = Option("cdc_options"), '={"publication": ...}'
        remedies.append(("name a publication without this table in ", publication))
    else:
        remedies.append(("pass ", request.excluding(*lost)))
        if not request.cdc:
            quoted = scan.db.dialect.quote(next(iter(lost)))
            remedies.append((f"select to_jsonb({quoted}) AS {quoted} in ", Option("sql")))
        if not request.sql and all(
            t in _CASTABLE and not request.type_of(n) for n, t in lost.items()
        ):
            remedies.append(("pass ", Option("column_types", dict.fromkeys(lost, "json"))))
    raise ConfigError(
        "ingestr would write NULL or other values for the array columns "
        f"{', '.join(f'{name} ({type_})' for name, type_ in lost.items())}, and report success. ",
        (any_of(remedies), "."),
    )


def _is_cast(scan: Scan, name: str, type_: str) -> bool:
    if scan.request.sql or scan.request.type_of(name) not in _CASTS or type_ not in _CASTABLE:
        return False
    # The cast would turn {{1,2},{3,4}} into [1,2,3,4].
    return scan.first([f"array_ndims({scan.db.dialect.quote(name)}) > 1"]) is None
