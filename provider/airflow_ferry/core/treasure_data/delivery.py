"""Handing a job's rows to a callback, or to XCom."""

from __future__ import annotations

import asyncio
import inspect
import json
from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.treasure_data.jobs import JobInfo

_MOST_XCOM_BYTES = 1_000_000
_CALLBACK = Option("callback")
_USE_A_MOVER = ("read the result with DataMoverOperator(job_id=...) or a ", _CALLBACK, ".")


def resolve_callback(callback: Callable[..., Any] | str, with_rows: bool) -> Callable[..., None]:
    """Return what to call, having checked that it can be. A path is imported, never evaluated."""
    function = _import(callback) if isinstance(callback, str) else callback
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if not callable(function) or yields:
        raise ConfigError(
            _CALLBACK, f" is {function!r}. Give a function that does not yield, or its import path."
        )
    try:
        inspect.signature(function).bind(*([()] if with_rows else []))
    except ValueError:
        pass  # Some built-ins have no signature.
    except TypeError:
        expected = "the rows as its one argument" if with_rows else "no argument"
        raise ConfigError(
            "With ", Option("results", with_rows), f", the callback must take {expected}."
        ) from None

    def call(*arguments: Any) -> None:
        if inspect.iscoroutine(outcome := function(*arguments)):
            asyncio.run(outcome)

    return call


def _import(path: str) -> Any:
    try:
        found = resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            _CALLBACK,
            f" {path!r} cannot be imported ({error}). Give a path such as"
            " pkg.module.function or pkg.MyClass.my_method.",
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
                ("The result has more than ", Option("max_rows"), f"={max_rows:,} rows."),
                (" Raise ", Option("max_rows"), ", or ", _USE_A_MOVER),
            )
        size += sum(_json_size(names, index, value) for index, value in enumerate(row))
        if size > _MOST_XCOM_BYTES:
            raise ConfigError(
                f"The result is over the {_MOST_XCOM_BYTES:,} bytes that go to XCom. Select less,"
                " or ",
                _USE_A_MOVER,
            )
        kept.append(row)
    return kept


def first_row_for_xcom(job: JobInfo, rows: list[list[Any]]) -> dict[str, Any]:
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
