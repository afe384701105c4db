"""Which of Delta's table features Ferry can read and write."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from deltalake.table import ProtocolVersions

from airflow_ferry.core.connectors.lake.delta.schema import Field

_NO_ZONE = "timestampNtz"
_IMPLIED = {
    2: ("appendOnly", "invariants"),
    3: ("checkConstraints",),
    4: ("changeDataFeed", "generatedColumns"),
    5: ("columnMapping",),
    6: ("identityColumns",),
}
"""What each writer version from before there were features stands for."""
_HARMLESS = {_NO_ZONE, "deletionVectors", "vacuumProtocolCheck"}
READABLE = {*_HARMLESS, "columnMapping", "v2Checkpoint", "typeWidening", "variantType"}
_WRITABLE = {*_HARMLESS, *(name for names in _IMPLIED.values() for name in names)}
"""Most only as long as the table makes no use of them."""
_IN_COLUMNS = {
    "delta.invariants": "invariants",
    "delta.generationExpression": "generated columns",
    "delta.identity.start": "identity columns",
}


def in_the_way(
    protocol: ProtocolVersions,
    properties: Mapping[str, str],
    schema: Sequence[Field],
    *,
    removes: bool,
) -> Iterator[str]:
    """What a table has that a commit of Ferry's would break."""
    for name in sorted(set(protocol.writer_features or ()) - _WRITABLE):
        yield f"the feature {name}"
    text = json.dumps(schema)
    yield from (words for key, words in _IN_COLUMNS.items() if f'"{key}":' in text)
    if any(name.startswith("delta.constraints.") for name in properties):
        yield "CHECK constraints"
    if properties.get("delta.columnMapping.mode", "none") != "none":
        yield "column mapping"
    # Ferry's state would go with it.
    if (name := "delta.setTransactionRetentionDuration") in properties:
        yield f"the property {name}"
    for name in ("delta.appendOnly", "delta.enableChangeDataFeed") if removes else ():
        if properties.get(name, "").lower() == "true":
            yield f"the property {name}, which allows Ferry only to append"


def needed(old: ProtocolVersions | None, schema: Sequence[Field]) -> dict[str, Any] | None:
    """The protocol that a table with these columns must get, if it lacks that."""
    reader, writer, writes, reads = old or ProtocolVersions(1, 1, None, None)
    if '": "timestamp_ntz"' not in json.dumps(schema) or _NO_ZONE in (writes or ()):
        return None if old else {"minReaderVersion": 1, "minWriterVersion": 2}
    if writes is None:
        writes = [
            name for version, names in _IMPLIED.items() if version <= writer for name in names
        ]
    return {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": [*(reads or ["columnMapping"] * (reader == 2)), _NO_ZONE],
        "writerFeatures": [*writes, _NO_ZONE],
    }
