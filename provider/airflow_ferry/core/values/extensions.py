"""Arrow's extension types, whose stored values may mean something else: 648 is January 2024."""

from __future__ import annotations

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.values.misfit import Misfit, exclude_option

_UNDERSTOOD = ("arrow.json", "arrow.uuid", "arrow.bool8", "geoarrow.wkb", "geoarrow.wkt")
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())


def foreign_extension(field: pa.Field) -> str:
    """The name of an extension type, at any depth, whose values Ferry cannot tell."""
    # A type that no imported package has registered is left in the metadata.
    type_, name = field.type, (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    if isinstance(type_, pa.BaseExtensionType):
        type_, name = type_.storage_type, type_.extension_name
    is_text = name == "arrow.opaque" and type_ in _TEXTS  # Such as a driver's text for a number.
    if name and name not in _UNDERSTOOD and not is_text:
        return str(name)
    if is_.is_dictionary(type_):
        return foreign_extension(pa.field("", type_.value_type))
    inner = (foreign_extension(type_.field(number)) for number in range(type_.num_fields))
    return next(filter(None, inner), "")


def refuse_extension(field: pa.Field) -> None:
    if extension := foreign_extension(field):
        raise Misfit(
            f"its values are of the Arrow extension type {extension}, which stores them in a form"
            " of its own",
            column=field.name,
            remedy=(
                "Convert the column where it is made, as pandas does with astype(str), or pass ",
                (exclude_option(field.name), "."),
            ),
        )
