"""The options in a file's query string."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from airflow_ferry.core.connectors.files.location import FORMATS, Location
from airflow_ferry.core.errors import ConfigError, suggest

MAX_COLUMNS = 4096
MAX_ROW_BYTES = 64 << 20
_CODECS = ("snappy", "zstd", "gzip", "brotli", "lz4", "none")


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """None leaves a choice to what the file itself shows."""

    format: str
    encoding: str = "utf-8"
    delimiter: str | None = None
    quote: str | None = None
    escape: str | None = None
    trailing_delimiters: bool = False
    decimal: str | None = None
    date_format: str | None = None
    null: str = ""
    skip: int | None = None
    units: int | None = None
    footer: int | None = None
    header: bool | None = None
    columns: tuple[str, ...] = ()
    empty_rows: str | None = None
    types: str = "guess"
    compression: str = "snappy"
    file_mb: int = 128
    partitions: bool = True
    sheet: str | None = None
    settle: float = 5.0
    duplicates: str | None = None
    existing_files: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, str], location: Location) -> FileOptions:
        texts = {name: str(value) for name, value in given.items()}
        format_ = FORMATS.get(texts.pop("format", location.suffix).lower())
        # Many programs give plain text the suffix .xls.
        if location.suffix in ("xlsx", "xlsm", "ods") and format_ != "xlsx":
            raise ConfigError(f"{location} is a workbook. Read it with the scheme xlsx://.")
        if format_ is None:
            raise ConfigError(
                f"The format of {location} is not known. Set format to csv, json, jsonl, parquet"
                " or xlsx."
            )
        if format_ == "parquet" and location.packing:
            raise ConfigError(
                f"{location} ends in .{location.packing}, but Parquet compresses inside the file."
                " Use a plain .parquet file; the option compression chooses the codec."
            )
        known, values = _OPTIONS[format_] | _OF_DROP_FOLDERS, {}
        for name, text in texts.items():
            if name not in known:
                kind = "A workbook" if format_ == "xlsx" else f"A {format_} file"
                hint = suggest(name, known) or f" It has {', '.join(known)}."
                raise ConfigError(f"{kind} has no option {name!r}.{hint}")
            read, expected = known[name]
            try:
                values[name] = read(text)
            except (ValueError, LookupError, re.error):
                raise ConfigError(f"The option {name} is {text!r}. Use {expected}.") from None
        if values.get("types") == "text" and values.keys() & {"decimal", "date_format"}:
            raise ConfigError("With types=text, decimal and date_format have no effect.")
        if values.get("escape") == values.get("quote", '"'):
            values["escape"] = ""  # That is a doubled quote, which is always understood.
        if values.get("delimiter", ",") in (values.get("quote"), values.get("escape")):
            raise ConfigError("The options quote and escape must differ from the delimiter.")
        return cls(format=format_, **values)


def _matching(pattern: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(text)
        return text

    return read


def _one_of(*choices: str) -> tuple[Callable[[str], str], str]:
    return _matching("|".join(map(re.escape, choices))), " or ".join(map(repr, choices))


def _count(text: str) -> int:
    return int(_matching(r"\d+")(text))


def _encoding(name: str) -> str:
    "".encode(name)
    return name


def _delimiter(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else _matching(r'(?!["\r\n0-9A-Za-z])[\x01-\x7f]')(text)


def _mark(text: str) -> str:
    return "" if text == "none" else _matching(r"(?![0-9A-Za-z,;|])[!-~]")(text)


def _date_format(text: str) -> str:
    """Refuse a format that leaves a part of the date to a default."""
    day = datetime(2001, 11, 23, tzinfo=UTC)
    if datetime.strptime(day.strftime(text), text).date() != day.date() or "%Z" in text:
        raise ValueError(text)
    return text


_ENCODING = (_encoding, "the name of an encoding, such as cp1252 or utf-16")
_FILE_MB = (lambda text: int(_matching(r"[1-9]\d*")(text)), "a number of megabytes, such as 128")
_FLAG = (lambda text: {"true": True, "false": False}[text.lower()], "true or false")
_OPTIONS: dict[str, dict[str, tuple[Callable[[str], Any], str]]] = {
    "csv": {
        "file_mb": _FILE_MB,
        "delimiter": (_delimiter, "one punctuation character, or tab"),
        "quote": (_mark, "one punctuation character, such as ', or none"),
        "escape": (_mark, "one punctuation character, such as \\, or none"),
        "trailing_delimiters": _FLAG,
        "decimal": _one_of(".", ","),
        "date_format": (_date_format, "strptime codes for a whole date, such as %d/%m/%Y"),
        "null": (_matching(r'[^"\r\n,;\t|]*'), "a word with no quote or delimiter, such as NA"),
        "encoding": _ENCODING,
        "skip": (_count, "the number of lines above the header"),
        "units": (_count, "the number of lines between the header and the rows"),
        "footer": (_count, "the number of lines below the rows"),
        "header": _FLAG,
        "columns": (
            lambda text: tuple(_matching("[^,]+(,[^,]+)*")(text).split(",")),
            "names with commas between them",
        ),
        "empty_rows": _one_of("skip", "keep"),
        "types": _one_of("guess", "text"),
        "partitions": _FLAG,
    },
    "jsonl": {"file_mb": _FILE_MB, "encoding": _ENCODING, "partitions": _FLAG},
    "parquet": {"file_mb": _FILE_MB, "compression": _one_of(*_CODECS), "partitions": _FLAG},
}
_OPTIONS["json"] = {"encoding": _ENCODING, "partitions": _FLAG}
_OF_SHEETS = (
    *("decimal", "date_format", "null", "skip", "units", "footer", "header", "columns"),
    *("empty_rows", "types", "partitions"),
)
_OPTIONS["xlsx"] = {
    "sheet": (_matching(".+"), "the name of a sheet, or its number from 1"),
    **{name: _OPTIONS["csv"][name] for name in _OF_SHEETS},
}
_OF_DROP_FOLDERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "settle": (lambda text: float(_matching(r"\d+(\.\d+)?")(text)), "a number of seconds"),
    "duplicates": _one_of("load", "skip"),
    "existing_files": _one_of("load", "skip"),
}
