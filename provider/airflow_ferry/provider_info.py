"""What Airflow's provider discovery reads. It runs at every start, so it imports nothing."""

from __future__ import annotations

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-ferry",
        "name": "Ferry",
        "description": "Fast, exact table copies, change data capture and Treasure Data.",
    }
