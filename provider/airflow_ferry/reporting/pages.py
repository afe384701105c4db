"""A report's parts are stored in pages, so that no value grows with the number of tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from airflow_ferry.reporting.report import FORMAT_VERSION, REPORT_KEY, Report

_PAGE_SIZE = 50


def stored_values(report: Report, parts: Sequence[Report]) -> dict[str, dict[str, Any]]:
    """By key, in the order to write them: the report counts its parts, so it comes last."""
    values = {
        _key(start): {
            "version": FORMAT_VERSION,
            "try_number": report.try_number,
            "parts": [part.to_json() for part in parts[start : start + _PAGE_SIZE]],
        }
        for start in range(0, len(parts), _PAGE_SIZE)
    }
    return {**values, REPORT_KEY: report.to_json()}


def stored_parts(report: Report, get: Callable[[str], Any]) -> list[Report]:
    """:param get: returns what is stored under a key, or None."""
    pages = [get(_key(start)) or {} for start in range(0, report.part_count, _PAGE_SIZE)]
    current = [page for page in pages if page.get("try_number") == report.try_number]
    return [part for page in current for each in page["parts"] if (part := Report.from_json(each))]


def _key(first_part: int) -> str:
    return f"{REPORT_KEY}_{first_part // _PAGE_SIZE}"
