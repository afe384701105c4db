"""Handing a job's rows to a callback, or to XCom."""

from __future__ import annotations

import asyncio
import inspect
import json
from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data.jobs import Job

_MOST_XCOM_BYTES = 1_000_000
_USE_A_MOVER = "read the result with DataMoverOperator(job_id=...) or a callback"


def resolve_callback(callback: Callable[..., Any] | str, with_rows: bool) -> Callable[..., None]:
    """Return what to call, having checked that it can be. A path is imported, never evaluated."""
    function = _import(callback) if isinstance(callback, str) else callback
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if not callable(function) or yields:
        raise ConfigError(
            f"callback is {function!r}. Give a function that does not yield, or its import path."
        )
    try:
        inspect.signature(function).bind(*([()] if with_rows else []))
    except ValueError:
        pass  # Some built-ins have no signature.
    except TypeError:
        expected = "the rows as its one argument" if with_rows else "no argument"
        raise ConfigError(f"With results={with_rows}, the callback must take {expected}.") from None

    def call(*arguments: Any) -> None:
        if inspect.iscoroutine(outcome := function(*arguments)):
            asyncio.run(outcome)

    return call


def _import(path: str) -> Any:
    try:
        found = resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"callback {path!r} cannot be imported ({error}). Give a path such as"
            " pkg.module.function or pkg.MyClass.my_method."
        ) from None
    if inspect.isfunction(found) and found.__code__.co_varnames[:1] == ("self",):
        owner, _, method = path.rpartition(".")
        return getattr(resolve_name(owner)(), method)
    return found


def rows_for_xcom(names: list[str], rows: Iterable[list[Any]], max_rows: int) -> list[list[Any]]:
    """Return all the rows, or refuse them. XCom holds JSON, and is no place for a large result."""
    kept: list[list[Any]] = []
    size = 0
    for row in rows:
        if len(kept) == max_rows:
            raise ConfigError(
                f"The result has more than max_rows={max_rows:,} rows. Raise max_rows, or"
                f" {_USE_A_MOVER}."
            )
        size += sum(_json_size(names, index, value) for index, value in enumerate(row))
        if size > _MOST_XCOM_BYTES:
            raise ConfigError(
                f"The result is over the {_MOST_XCOM_BYTES:,} bytes that go to XCom. Select less,"
                f" or {_USE_A_MOVER}."
            )
        kept.append(row)
    return kept


def first_row_for_xcom(job: Job, rows: list[list[Any]]) -> dict[str, Any]:
    """Return the first row by column name, or nothing if there are no rows."""
    if not rows:
        return {}
    job.refuse_repeated_names()
    (row,) = rows_for_xcom(job.names, rows[:1], max_rows=1)
    return dict(zip(job.names, row, strict=True))


def _json_size(names: list[str], index: int, value: Any) -> int:
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        if json.loads(text) == value:
            return len(text) + 1
    except (TypeError, ValueError):
        pass
    raise ConfigError(
        f"Column {names[index] if names else index + 1!r} has a value that XCom's JSON would change"
        " (NaN, infinity, bytes, or a map whose keys are not text). Cast it to varchar."
    )
