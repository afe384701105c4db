"""Compares one source with its copy."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from airflow_ferry.core.diff.layout import Layout, matched
from airflow_ferry.core.diff.options import DiffOptions
from airflow_ferry.core.diff.pairs import Pair
from airflow_ferry.core.diff.result import TableDiff
from airflow_ferry.core.diff.rows import RowComparison
from airflow_ferry.core.diff.side import Side
from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.mover import Source, StopSignal
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.options import LoadOptions, as_list
from airflow_ferry.core.tables.schema import Schema
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.types import is_moment, is_number, type_name

log = logging.getLogger(__name__)


def compare(
    source: TableSource | Source,
    copy: TableSource,
    options: DiffOptions,
    stop: StopSignal,
    on_progress: Callable[[TableDiff], None],
) -> TableDiff:
    if copy.identity and copy.identity == getattr(source, "identity", None):
        raise ConfigError(
            f"Both ends are {copy.name!r} in one place, which proves nothing. Name another",
            (" destination, or give ", Option("destination_table"), "."),
        )
    with closing(Pipeline(source, _source_options(source, copy, options), stop)) as ours:
        schema, found = ours.schema, copy.describe()
        if found.is_partial and not options.include_columns:
            raise ConfigError(
                f"The destination's table {copy.name!r} has columns that this user may not read."
                " Grant SELECT on them, or pass ",
                (Option("include_columns"), "."),
            )
        left_out = {*ours.left_out, *as_list(options.exclude_columns)}
        ignored = [*map(ours.renamed, left_out), *as_list(options.loaded_at_column)]
        layout = Layout.of(schema, found, ignored, is_key_asked=bool(options.primary_key))
        with closing(Pipeline(copy, _copy_options(ours, found, layout), stop)) as theirs:
            return _compare_rows(ours, theirs, layout, options.sample_keys, on_progress)


def _source_options(source: object, copy: TableSource, options: DiffOptions) -> LoadOptions:
    """An exclusion may also name a column that only the destination has."""
    excluded = as_list(options.exclude_columns)
    if excluded and isinstance(source, TableSource):
        only_there = set(copy.describe().names) - set(source.describe().names)
        excluded = [name for name in excluded if name not in only_there]
    return options.to(LoadOptions, exclude_columns=excluded or None, loaded_at_column=None)


def _copy_options(source: Pipeline, copy: Schema, layout: Layout) -> LoadOptions:
    """The destination is read as it is, but for the same interval."""
    given = source.options
    # Only so can a column of both text and bytes be read.
    types = {
        name: "binary"
        for own, name in layout.names.items()
        if copy.column(name).loose and pa.types.is_binary(source.schema.column(own).type)
        if source.schema.column(own).asked
    }
    options = LoadOptions(
        include_columns=[*layout.names.values(), *layout.flags] or None,
        column_types=types,
        source_parallelism=given.source_parallelism,
    )
    if not (given.interval and copy.columns):
        return options
    own = source.renamed(str(given.incremental_key))
    if (name := layout.names.get(own) or matched([own], copy.names).get(own)) is None:
        raise ConfigError(
            Option("incremental_key"), f" names the column {own!r}, which the destination lacks."
        )
    key = copy.column(name)
    if own in layout.names and not (is_moment(key.type) or is_number(key.type) or key.unbounded):
        wanted = source.schema.column(own)
        types[name] = "decimal(76,38)" if wanted.unbounded else _key_type(wanted.type)
    return replace(
        options,
        incremental_key=name,
        interval_start=given.interval_start,
        interval_end=given.interval_end,
    )


def _key_type(type_: pa.DataType) -> str:
    return "decimal(20,0)" if pa.types.is_integer(type_) else type_name(type_)


def _compare_rows(
    ours: Pipeline,
    theirs: Pipeline,
    layout: Layout,
    samples: int,
    on_progress: Callable[[TableDiff], None],
) -> TableDiff:
    ends = [end for end in (ours.source, theirs.source) if isinstance(end, TableSource)]
    keeps_zones = all(end.keeps_zones for end in ends)
    pairs = [
        Pair(ours.schema.column(own), theirs.schema.column(name), keeps_zones)
        for own, name in layout.names.items()
    ]
    source = Side(ours, pairs, {}, is_copy=False)
    copy = Side(theirs, pairs, layout.flags, is_copy=True)
    source.as_text.update(layout.missing)
    while True:
        found = TableDiff(
            table=getattr(ours.source, "name", "(rows)"),
            destination_table=ends[-1].name,
            key=layout.key,
            missing_columns=layout.missing,
            extra_columns=layout.extra,
            ignored_columns=layout.ignored,
        )
        try:
            RowComparison(source, copy, pairs, found, samples, on_progress).run()
        except Misfit as misfit:
            # Such as infinity or a date of zeros, which Arrow has no type for.
            names = {misfit.column, ours.renamed(misfit.column or "")}
            odd = [
                pair
                for pair in pairs
                if names & {pair.source.name, pair.name}
                and not (pair.source.name in source.as_text and pair.name in copy.as_text)
            ]
            if not odd:
                raise
            log.info("A value of %r fits no type; starting over to read it as text.", odd[0].name)
            source.as_text.update(pair.source.name for pair in odd)
            copy.as_text.update(pair.name for pair in odd)
            for end in ends:
                end.release()
        else:
            return found
