"""The strategies on Arrow tables. Each takes the old rows and the new, and gives the result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.interval import Bound, Interval
from airflow_ferry.core.tables import refusals
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.strategies import (
    Append,
    ApplyChanges,
    DeleteInsert,
    MarkDeleted,
    Merge,
    Mirror,
    Operation,
    Replace,
    Strategy,
)
from airflow_ferry.core.tables.window import Window, as_bound
from airflow_ferry.core.values.text import to_text


def apply(strategy: Strategy, table: TableName, old: pa.Table, new: pa.Table | None) -> pa.Table:
    if isinstance(strategy, MarkDeleted):
        places = [None if is_marked else 0 for is_marked in old[strategy.flag].to_pylist()]
        return _updated(old, pa.Table.from_pylist([dict(strategy.values)]), places)
    if new is None:
        return old[:0]
    staged, key = new, strategy.key
    new = with_nulls(new if strategy.is_unique else _newest(new, strategy), strategy.nulled, old)
    match strategy:
        case Replace():
            return _added(old[:0], new)
        case Append():
            return _added(old, _lacking(new, old, key) if key else new)
        case Merge():
            return _merged(old, new, strategy, strategy.unsettled)
        case Mirror():
            return _merged(old.filter(_is_among(old, new, key)), new, strategy)
        case DeleteInsert():
            keys = old[str(strategy.incremental_key)].combine_chunks()
            stays = pc.invert(replaced(strategy, keys, staged))
            if not key:
                return _added(old.filter(stays), new)
            old = old.filter(pc.or_(stays, _is_among(old, new, key)))
            return _merged(old, new, strategy, strategy.unsettled)
        case ApplyChanges():
            return _with_changes(old, _completed(new, old, strategy, table), strategy)
    raise NotImplementedError(strategy)


def replaced(strategy: DeleteInsert, keys: pa.Array, new: pa.Table) -> pa.Array:
    """Which of these incremental keys are in the range that the new rows replace."""
    name, interval = str(strategy.incremental_key), strategy.interval or Interval(None, None)
    given = new[name].combine_chunks()
    window = Window(Column(name, keys.type), interval.start, interval.end)
    if not strategy.key and window.holds(given).false_count:
        raise refusals.outside_the_interval(name)
    inside = pc.and_(window.holds(keys), keys.is_valid())
    if interval.start is None:
        inside = pc.and_(inside, pc.greater_equal(keys, pc.min(given)).fill_null(False))
    if interval.end is None:
        inside = pc.and_(inside, pc.less_equal(keys, pc.max(given)).fill_null(False))
    return pc.or_(inside, keys.is_null()) if given.null_count else inside


def between(keys: pa.Array, low: Any, high: Any, nulls: bool) -> pa.Array:
    bounds = _bounds(keys)
    found = [nulls if key is None else low is not None and low <= key <= high for key in bounds]
    return pa.array(found, pa.bool_())


def counted(values: pa.Array | pa.ChunkedArray) -> Counter[object]:
    return Counter(values.to_pylist())


def with_column(rows: pa.Table, field: pa.Field, values: pa.Array) -> pa.Table:
    if field.name not in rows.column_names:
        return rows.append_column(field, values)
    return rows.set_column(rows.column_names.index(field.name), field, values)


def with_nulls(rows: pa.Table, names: Sequence[str], like: pa.Table) -> pa.Table:
    for field in map(like.field, names):
        rows = with_column(rows, field, pa.nulls(len(rows), field.type))
    return rows


def _keys(rows: pa.Table, names: Sequence[str]) -> list[tuple[str | None, ...]]:
    return list(zip(*(to_text(rows[n].combine_chunks()).to_pylist() for n in names), strict=True))


def _bounds(values: pa.Array | pa.ChunkedArray) -> list[Bound | None]:
    return [None if value is None else as_bound(value) for value in values.to_pylist()]


def _places(rows: pa.Table, others: pa.Table, key: Sequence[str]) -> list[int | None]:
    """Where each row's key is among the others."""
    known = {found: place for place, found in enumerate(_keys(others, key))}
    return [known.get(found) for found in _keys(rows, key)]


def _is_among(rows: pa.Table, others: pa.Table, key: Sequence[str]) -> pa.Array:
    return pa.array(_places(rows, others, key), pa.int64()).is_valid()


def _lacking(rows: pa.Table, others: pa.Table, key: Sequence[str]) -> pa.Table:
    return rows.filter(pc.invert(_is_among(rows, others, key)))


def _added(old: pa.Table, new: pa.Table) -> pa.Table:
    new = with_nulls(new, [name for name in old.column_names if name not in new.column_names], old)
    return pa.concat_tables([old, new.select(old.column_names).cast(old.schema)])


def _updated(old: pa.Table, new: pa.Table, places: Sequence[int | None]) -> pa.Table:
    """Give each old row that has a place the values of the new row there."""
    picks = pa.array([n if p is None else len(old) + p for n, p in enumerate(places)], pa.int64())
    for field in (field for field in old.schema if field.name in new.column_names):
        both = [*old[field.name].chunks, *new[field.name].cast(field.type).chunks]
        old = with_column(old, field, pa.chunked_array(both, field.type).take(picks))
    return old


def _newest(rows: pa.Table, strategy: Strategy) -> pa.Table:
    key, newness = strategy.key, strategy.incremental_key
    if not key:
        return rows
    if name := next((name for name in key if rows[name].null_count), None):
        raise refusals.null_key(name)
    if newness:
        rows = rows.sort_by([(newness, "descending")])
    firsts: dict[object, int] = {}
    for place, found in enumerate(_keys(rows, key)):
        if (first := firsts.setdefault(found, place)) != place:
            pair = rows.take([first, place])
            is_tied = not newness or len(set(_keys(pair, [newness]))) == 1
            if is_tied and (not newness or len(set(_keys(pair, pair.column_names))) > 1):
                raise refusals.repeated_key(dict(zip(key, found, strict=True)), newness)
    return rows.take(pa.array(firsts.values(), pa.int64()))


def _merged(
    old: pa.Table, new: pa.Table, strategy: Strategy, unsettled: Interval | None = None
) -> pa.Table:
    places = _places(old, new, strategy.key)
    if name := strategy.incremental_key:
        staged = _bounds(new[name])
        places = [
            None if place is None or _is_newer(stored, staged[place], unsettled) else place
            for place, stored in zip(places, _bounds(old[name]), strict=True)
        ]
    return _added(_updated(old, new, places), _lacking(new, old, strategy.key))


def _is_newer(stored: Any, staged: Any, unsettled: Interval | None) -> bool:
    if stored is None or staged is None or stored <= staged:
        return False
    if unsettled is None:
        return True
    return bool(stored > unsettled.end or (unsettled.start and staged < unsettled.start))


def _completed(new: pa.Table, old: pa.Table, strategy: ApplyChanges, table: TableName) -> pa.Table:
    """The changes with the values that their log left out."""
    if not strategy.unchanged:
        return new
    origins = new.select([strategy.origin(number) for number in range(len(strategy.key))])
    places = _places(origins.rename_columns(list(strategy.key)), old, strategy.key)
    wanted = list(zip(new[strategy.UNCHANGED].to_pylist(), places, strict=True))
    if any(lacks and place is None for lacks, place in wanted):
        raise refusals.MissingRow(table)
    for number in strategy.unchanged:
        some = [place if f",{number}," in (lacks or "") else None for lacks, place in wanted]
        new = _updated(new, old.select([new.column_names[number]]), some)
    return new


def _with_changes(old: pa.Table, new: pa.Table, strategy: ApplyChanges) -> pa.Table:
    is_deleted = pc.equal(new[strategy.OPERATION], int(Operation.DELETED))
    deleted = new.filter(is_deleted)
    if strategy.marks:
        marks = deleted.select(list(strategy.marks))
        old = _updated(old, marks, _places(old, deleted, strategy.key))
    else:
        old = _lacking(old, deleted, strategy.key)
    return _merged(old, new.filter(pc.invert(is_deleted)), strategy)
