"""Reads a file as ingestr will. The mover's readers tidy a file, and so would see another one."""

from __future__ import annotations

import codecs
import csv
import json
from collections import Counter
from pathlib import Path

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.ingestr.load import Load
from airflow_ferry.core.uri import local_path, parse

_LARGEST_EXACT_DOUBLE = 2**53


def check_file(uri: str, load: Load) -> None:
    parts, path = parse(uri), local_path(uri)
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. ingestr reads one file, and no pattern.")
    try:
        if parts.scheme == "csv":
            names = _csv(path, parts.params.get("encoding"))
        elif parts.scheme == "parquet":
            names = _parquet(path, load)
        else:
            names = _json_lines(path, load)
    except UnicodeError:
        raise ConfigError(
            f"ingestr would garble {path}, which is not in the expected encoding. Save it as "
            "UTF-8, or give a CSV file's encoding, as in ?encoding=windows-1252."
        ) from None
    except (ValueError, LookupError, csv.Error) as error:
        raise ConfigError(f"ingestr cannot load {path} exactly: {error}") from None
    load.check_columns(names)


def _csv(path: Path, encoding: str | None) -> list[str]:
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding=encoding or ("utf-16" if is_utf16 else "utf-8"), newline="") as file:
        if file.read(1) != "\ufeff":
            file.seek(0)
        rows = csv.reader(file, strict=True)
        names = next(filter(None, rows), [])
        if len(names) == 1 and set(names[0]) & set(";\t|"):
            raise ValueError("it splits only at commas. Use DataMoverOperator.")
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(f"{count} columns are named {name!r}. Give each its own name.")
        for row in rows:
            if any(row[len(names) :]):
                raise ValueError(
                    f"line {rows.line_num} has {len(row)} fields, but the header has {len(names)}."
                    " Mend the file, or use DataMoverOperator."
                )
    return names


def _json_lines(path: Path, load: Load) -> list[str]:
    names: set[str] = set()
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            try:
                row = dict(json.loads(line)) if line.strip() else {}
            except (ValueError, TypeError):
                raise ValueError(f"line {number} is not a JSON object.") from None
            names.update(row)
            for name, value in row.items():
                if _outgrows_a_double(value) and load.copies(name):
                    raise ValueError(
                        f"it would round the integer in {name!r} on line {number}. "
                        "Use DataMoverOperator."
                    )
    return list(names)


def _outgrows_a_double(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_outgrows_a_double, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > _LARGEST_EXACT_DOUBLE


def _parquet(path: Path, load: Load) -> list[str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pq.read_schema(path)
    lists = [
        field.name
        for field in schema
        if isinstance(field.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        and not isinstance(field.type, pa.MapType)
        and load.copies(field.name)
        and load.type_of(field.name) != "json"
    ]
    if lists:
        raise ValueError(
            f"it would write NULL for lists. Use DataMoverOperator, or pass exclude_columns={lists}"
            f" or column_types={dict.fromkeys(lists, 'json')}."
        )
    return list(schema.names)
