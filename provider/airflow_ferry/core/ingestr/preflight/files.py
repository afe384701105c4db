"""Reads a file as ingestr will. The mover's readers tidy a file, and so would see another one."""

from __future__ import annotations

import codecs
import csv
import json
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.ingestr.preflight.casts import LARGEST_EXACT_DOUBLE, Cast, survives_as_float
from airflow_ferry.core.ingestr.preflight.cells import Cells, Inexact
from airflow_ferry.core.ingestr.request import Request
from airflow_ferry.core.uri import local_path, parse
from airflow_ferry.core.values.text import to_text


def check_file(uri: str, request: Request) -> None:
    path = local_path(uri)
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. ingestr reads one file, and no pattern.")
    try:
        names = _READERS.get(parse(uri).scheme, _json_lines)(uri, request)
    except ConfigError:
        raise
    except UnicodeError:
        raise ConfigError(
            f"ingestr would garble {path}, which is not in the expected encoding. Save it as "
            "UTF-8, or give a CSV file's encoding, as in ?encoding=windows-1252."
        ) from None
    except Inexact as error:
        raise ConfigError(f"ingestr cannot load {path} exactly: ", error.message) from None
    except (ValueError, LookupError, csv.Error) as error:
        raise ConfigError(f"ingestr cannot load {path} exactly: {error}") from None
    request.refuse_unknown_columns(names)


def _csv(uri: str, request: Request) -> list[str]:
    path, encoding = local_path(uri), parse(uri).params.get("encoding")
    cells, has_rows = Cells(request), False
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding=encoding or ("utf-16" if is_utf16 else "utf-8"), newline="") as file:
        if file.read(1) != "\ufeff":
            file.seek(0)
        rows = csv.reader(file, strict=True)
        names = next(filter(None, rows), [])
        if len(names) == 1 and set(names[0]) & set(";\t|"):
            raise Inexact("it splits only at commas. Use DataMoverOperator.")
        for name, count in Counter(names).items():
            if count > 1:
                raise Inexact(f"{count} columns are named {name!r}. Give each its own name.")
        for name in names:
            if request.type_of(name) in ("json", "jsonb"):
                raise Inexact(f"it would make a JSON string of {name!r}. Use DataMoverOperator.")
        for row in rows:
            if any(row[len(names) :]):
                raise Inexact(
                    f"line {rows.line_num} has {len(row)} fields, but the header has {len(names)}."
                    " Mend the file, or use DataMoverOperator."
                )
            if not "".join(row).strip():
                continue
            has_rows = True
            for name, text in zip(names, row, strict=False):
                if text.isspace() and request.copies(name):
                    raise Inexact(
                        f"it would write NULL for the spaces in {name!r} on line {rows.line_num}. "
                        "Delete them, or use DataMoverOperator."
                    )
                if text:
                    cells.see(name, text)
    cells.check_guesses()
    if not has_rows:
        _check_empty(names, request)
    return names


def _check_empty(names: list[str], request: Request) -> None:
    """With no row to guess the columns from, ingestr does nothing."""
    if request.replaces and not (request.column_types and all(map(request.type_of, names))):
        raise Inexact(
            "it has no rows, and the destination would keep its old ones. Use DataMoverOperator, ",
            ("or give every column a type in ", Option("column_types"), "."),
        )


def _json_lines(uri: str, request: Request) -> list[str]:
    cells, kinds = Cells(request), defaultdict[str, set[type]](set)
    with local_path(uri).open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            try:
                row = dict(json.loads(line, parse_float=Decimal)) if line.strip() else {}
            except (ValueError, TypeError):
                raise Inexact(f"line {number} is not a JSON object.") from None
            for name, value in row.items():
                seen = kinds[name]
                if value is None or not request.copies(name):
                    continue
                if _outgrows_a_double(value):
                    raise Inexact(
                        f"it would round the number in {name!r} on line {number}. "
                        "Use DataMoverOperator."
                    )
                seen.add(type(value))
                if bool in seen and len(seen) > 1 and not request.type_of(name):
                    raise Inexact(
                        f"it would respell true and false, which {name!r} mixes with other values "
                        f"on line {number}. Use DataMoverOperator."
                    )
                cells.see(name, str(value), isinstance(value, str))
    cells.check_guesses()
    if not any(kinds.values()):
        _check_empty(list(kinds), request)
    return list(kinds)


def _outgrows_a_double(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_outgrows_a_double, value.values() if isinstance(value, dict) else value))
    if isinstance(value, Decimal):
        return not survives_as_float(value)
    return isinstance(value, int) and abs(value) > LARGEST_EXACT_DOUBLE


def _parquet(uri: str, request: Request) -> list[str]:
    path = local_path(uri)
    schema = pq.read_schema(path)
    lists = [
        field.name
        for field in schema
        if isinstance(field.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        and not isinstance(field.type, pa.MapType)
        and request.copies(field.name)
        and request.type_of(field.name) != "json"
    ]
    if lists:
        raise Inexact(
            "it would write NULL for lists. Use DataMoverOperator, or pass ",
            (Option("exclude_columns", lists), " or "),
            (Option("column_types", dict.fromkeys(lists, "json")), "."),
        )
    for field in schema:
        if request.copies(field.name):
            _check_parquet_column(path, field, request)
    return list(schema.names)


def _check_parquet_column(path: Path, field: pa.Field, request: Request) -> None:
    # Arrow leaves the name in the metadata unless the type's own library has been imported.
    unknown = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    if getattr(field.type, "extension_name", unknown) == "pandas.period":
        raise Inexact(
            f"it would write the periods in {field.name!r} as numbers. Use DataMoverOperator, or ",
            ("pass ", request.excluding(field.name), "."),
        )
    cast = Cast.of(request.type_of(field.name))
    if cast and not cast.holds_all(field.type):
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(columns=[field.name]):
                cast.check(field.name, to_text(batch.column(0)).unique().drop_null().to_pylist())


_READERS = {"csv": _csv, "parquet": _parquet}
