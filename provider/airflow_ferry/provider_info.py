"""What Airflow's provider discovery reads. It runs at every start, so it imports nothing."""

from __future__ import annotations

from typing import Any

_TREASURE_DATA_CONNECTION = {
    "connection-type": "treasure_data",
    "hook-class-name": "airflow_ferry.hooks.treasure_data.TreasureDataHook",
    "hook-name": "Treasure Data",
    "ui-field-behaviour": {
        "hidden-fields": ["login", "port"],
        "relabeling": {
            "host": "Region or endpoint URL",
            "password": "API key",
            "schema": "Default database",
        },
        "placeholders": {
            "host": "us01, ap01, eu01, ap02, ap03 or https://...",
            "password": "1234/0123456789abcdef...",
        },
    },
    # No field has a default, which the form would save, and keep when the type is changed.
    "conn-fields": {
        "engine": {
            "label": "Default engine",
            "description": "If left empty, trino.",
            "schema": {
                "type": ["string", "null"],
                "enum": ["trino", "presto", "hive"],
            },
        },
        "requests_per_second": {
            "label": "Polls a second",
            "description": (
                "Shared by all that waits on this account in one triggerer. If left empty, 10."
            ),
            "schema": {"type": ["number", "null"], "minimum": 0.1},
        },
        "retry_seconds": {
            "label": "Seconds to wait out a fault",
            "description": (
                "How long a worker keeps trying after a 429, a 5xx or a network fault. If left"
                " empty, 600."
            ),
            "schema": {"type": ["number", "null"], "minimum": 1},
        },
    },
}
_INGESTR_CONNECTION = {
    "connection-type": "ingestr",
    "hook-class-name": "airflow_ferry.hooks.ingestr.IngestrHook",
    "hook-name": "ingestr URI",
    "ui-field-behaviour": {
        "hidden-fields": ["host", "schema", "login", "port"],
        "relabeling": {"password": "URI"},
        "placeholders": {
            "password": "stripe://?api_key=...",
            "extra": '{"secrets": {"api_key": "hidden, and added to the URI"}}',
        },
    },
}
_SETTINGS = {
    "description": "Ferry's settings.",
    "options": {
        "ingestr_path": {
            "description": (
                "The ingestr program. By default it is looked for on PATH, then beside Python."
            ),
            "version_added": "0.1.0",
            "type": "string",
            "example": "/opt/ingestr/bin/ingestr",
            "default": None,
        },
    },
}


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-ferry",
        "name": "Ferry",
        "description": "Fast, exact table copies, change data capture and Treasure Data.",
        "connection-types": [_TREASURE_DATA_CONNECTION, _INGESTR_CONNECTION],
        "config": {"ferry": _SETTINGS},
        "extra-links": ["airflow_ferry.operators.treasure_data.TreasureDataJobLink"],
    }
