"""Opens one sheet of a workbook, once it is certain that memory can hold it."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from airflow_ferry.core.connectors.files.location import Location, cause
from airflow_ferry.core.errors import ConfigError, FerryError

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

MAX_BYTES = 256 << 20
MAX_CELLS = 20_000_000
_AS_CSV = "Save the sheet as CSV, which has no such limit."
_CELL = rb'<(?:\w+:)?c (?:[^>]*? )?r="([A-Z]+)(\d+)"[^>]*+'
_FILLED = re.compile(_CELL + rb"(?<!/)>(?!</)")
_UNCALCULATED = re.compile(
    rb'<(?:\w+:)?c (?![^>]*t="(?:str|inlineStr)")(?:[^>]*? )?r="(\w+)"[^>]*+>'
    rb"<(?:\w+:)?f\b[^>]*+(?:(?<=/)>|>[^<]*+</[\w:]+>)(?:<[\w:]*v ?/>|<[\w:]*v></[\w:]+>)?</"
)


def open_sheet(file: Location, wanted: str | None) -> CalamineSheet:
    """:param wanted: its name, or else its number. Without it, the only one that shows anything."""
    with _opened(file) as (book, archive):

        def load(name: str) -> CalamineSheet:
            if archive and "xl/workbook.xml" in archive.namelist():
                _check_cells(archive, name, file)
            return book.get_sheet_by_name(name, load_merged_cells=False)

        return load(_chosen(book, archive, file, wanted))


def sheet_name(file: Location, wanted: str | None) -> str:
    with _opened(file) as (book, archive):
        return _chosen(book, archive, file, wanted)


def cell_name(row: int, column: int) -> str:
    """`A1` for 0 and 0."""
    letters, rest = "", column + 1
    while rest:
        rest, letter = divmod(rest - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{row + 1}"


@contextmanager
def _opened(file: Location) -> Iterator[tuple[CalamineWorkbook, zipfile.ZipFile | None]]:
    try:
        import python_calamine as calamine
    except ModuleNotFoundError:
        raise ConfigError(
            "The reader of workbooks is missing. Run: pip install 'airflow-provider-ferry[excel]'"
        ) from None
    with file.reading():
        _check_size(file, file.filesystem.size(file.path) or 0)
        with file.open() as stream:
            content = stream.read(MAX_BYTES + 1)
        _check_size(file, len(content))
        archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        _check_size(file, sum(member.file_size for member in archive.infolist()) if archive else 0)
        try:
            with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
                yield book, archive
        except (calamine.CalamineError, ElementTree.ParseError) as error:
            raise FerryError(
                f"Cannot read {file} as a workbook: {cause(error)}. If it has a password, save it"
                " without one. If it is text under a workbook's suffix, read it with csv://."
            ) from None


def _check_size(file: Location, size: int) -> None:
    if size > MAX_BYTES:
        raise FerryError(
            f"{file} takes more than {MAX_BYTES >> 20} MB when it is unpacked, the most that Ferry"
            f" reads of a workbook. {_AS_CSV}"
        )


def _chosen(
    book: CalamineWorkbook, archive: zipfile.ZipFile | None, file: Location, wanted: str | None
) -> str:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = book.sheet_names
    if wanted in names:
        return wanted
    if wanted and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    if wanted:
        raise ConfigError(f"{file} has no sheet {wanted!r}. It has {_listed(names)}.")
    shown = [
        sheet.name
        for sheet in book.sheets_metadata
        if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    ]

    def is_filled(name: str) -> bool:
        if archive and "xl/workbook.xml" in archive.namelist():
            return any(re.search(rb"<(\w+:)?(v|is|f)[ >]", xml) for xml in _xml(archive, name))
        return bool(book.get_sheet_by_name(name, load_merged_cells=False).height)

    if len(shown) > 1:
        shown = list(filter(is_filled, shown)) or shown[:1]
    if len(shown) != 1:
        raise ConfigError(
            f"{file} has the sheets {_listed(shown or names)}. Choose one by its name or its"
            f" number, as in ?sheet={(shown or names or ['1'])[0]}."
        )
    return shown[0]


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _check_cells(archive: zipfile.ZipFile, name: str, file: Location) -> None:
    """The reader makes room for all cells up to the last, and calls a bare formula empty."""
    rows = columns = 0
    for xml in _xml(archive, name):
        if re.search(rb"[<:]f[ >]", xml) and (formula := _UNCALCULATED.search(xml)):
            raise FerryError(
                f"The cell {formula[1].decode()} of {file} (sheet {name!r}) has a formula whose"
                " result was never saved. Open the workbook in a spreadsheet, and save it again."
            )
        if cells := _FILLED.findall(xml):
            rows = max(rows, int(cells[-1][1]))
            columns = max(columns, *map(_number, {letters for letters, _ in cells}))
    if rows * columns > MAX_CELLS:
        raise FerryError(
            f"The sheet {name!r} of {file} reaches to {cell_name(rows - 1, columns - 1)}, and Ferry"
            f" reads {MAX_CELLS:,} cells at most, empty ones included. Is there a stray value far"
            f" from the table? If not: {_AS_CSV}"
        )


def _number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _xml(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """The XML of a sheet, in pieces that end with a row."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    ids = [v for s in sheets if s.get("name") == name for k, v in s.items() if k.endswith("}id")]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Target", "") for link in links if link.get("Id") in ids}
    paths = {(path[1:] if path.startswith("/") else f"xl/{path}").lower() for path in targets}
    for member in (member for member in archive.namelist() if member.lower() in paths):
        with archive.open(member) as part:
            rest = b""
            for block in iter(partial(part.read, 1 << 20), b""):
                whole, _, rest = (rest + block).rpartition(b"row>")
                yield whole
            yield rest
