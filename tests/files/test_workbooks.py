import sys
import zipfile
from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
import xlsxwriter
import xlwt

from airflow_ferry.core.connectors.files import workbook
from airflow_ferry.core.errors import ConfigError, FerryError
from tests.files.drops import Drop, ids
from tests.files.support import table_of
from tests.support.embedded import SqliteFile

HEADER = ["id", "name", "code", "total", "day", "ok"]
ROWS = [
    [1, 'Zoë, "Z"\nB', "120", 1234.5, date(2024, 12, 25), True],
    [2, None, "515", -7.25, date(2024, 1, 2), False],
]
CLEAN = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
CLEAN = [{**row, "total": Decimal(str(row["total"]))} for row in CLEAN]


def write_xlsx(path, sheets, hidden=(), **options):
    with xlsxwriter.Workbook(path, options) as book:
        kinds = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm", time: "hh:mm"}
        formats = {kind: book.add_format({"num_format": text}) for kind, text in kinds.items()}
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            if name in hidden:
                sheet.hide()
            for r, c, cell in _cells(rows):
                if isinstance(cell, tuple):
                    sheet.write_formula(r, c, cell[0], None, cell[1])
                else:
                    sheet.write(r, c, cell, formats.get(type(cell)))


def write_xls(path, sheets, date_1904=False):
    book, style = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd")
    book.dates_1904 = date_1904
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for r, c, cell in _cells(rows):
            if isinstance(cell, tuple):
                sheet.row(r).set_cell_error(c, cell[1])
            else:
                sheet.write(r, c, cell, *[style] * isinstance(cell, date))
    book.save(str(path))


def write_ods(path, sheets, date_1904=False):
    """Its dates are ISO text in either system."""

    def cell(value):
        if value is None:
            return "<table:table-cell/>"
        kind = {bool: "boolean", date: "date", str: "string"}.get(type(value), "float")
        name = "value" if kind == "float" else f"{kind}-value"
        stored = "" if kind == "string" else f'office:{name}="{str(value).lower()}"'
        text = "".join(f"<text:p>{line}</text:p>" for line in str(value).split("\n"))
        return f'<table:table-cell office:value-type="{kind}" {stored}>{text}</table:table-cell>'

    tables = ""
    for name, rows in sheets.items():
        lines = (f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
        tables += f'<table:table table:name="{name}">{"".join(lines)}</table:table>'
    base = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{name}="{base}:{name}:1.0"' for name in ("office", "table", "text"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>{tables}"
            "</office:spreadsheet></office:body></office:document-content>",
        )


def _cells(rows):
    return [(r, c, v) for r, row in enumerate(rows) for c, v in enumerate(row) if v is not None]


@pytest.fixture
def read(tmp_path):
    def read(rows, query="", **options):
        write_xlsx(tmp_path / "a.xlsx", rows if isinstance(rows, dict) else {"Sales": rows})
        return table_of(f"xlsx://{tmp_path}/a.xlsx{query}", **options).to_pylist()

    return read


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize("write", [write_xlsx, write_xls, write_ods])
def test_each_format_and_date_system(tmp_path, write, date_1904):
    suffix = write.__name__.removeprefix("write_")
    write(tmp_path / f"a.{suffix}", {"Sales": [HEADER, *ROWS]}, date_1904=date_1904)
    table = table_of(f"{suffix}://{tmp_path}/a.{suffix}")
    assert table.to_pylist() == CLEAN
    assert table.schema.field("id").type == pa.int64()


def with_column(name, *values):
    place = HEADER.index(name)
    rows = ([*row[:place], v, *row[place + 1 :]] for row, v in zip(ROWS, values, strict=True))
    return [HEADER, *rows]


@pytest.mark.parametrize(
    ("rows", "query"),
    [
        ([["Sales 2024"], [], HEADER, *ROWS], ""),
        ([[], [], *([None, None, *row] for row in (HEADER, *ROWS))], ""),
        ([HEADER, ROWS[0], [], [], ROWS[1], [], [("=A9", " ")]], "?empty_rows=skip"),
        ([[f" {name} " for name in HEADER], *ROWS], ""),
        ([HEADER, *ROWS, ["Total 2", None, None, 1227.25]], "?footer=1"),
        ([HEADER, ["no", None, None, "m2"], *ROWS], "?units=1"),
        (ROWS, f"?header=false&columns={','.join(HEADER)}"),
        (with_column("total", "1,234.50", "(7.25)"), ""),
        (with_column("total", "1.234,50", -7.25), "?decimal=,"),
        (with_column("total", ("=2469/2", 1234.5), -7.25), ""),
        (with_column("day", "25.12.2024", "02.01.2024"), ""),
        (with_column("name", ROWS[0][1], ("=NA()", "#N/A")), "?null=#N/A"),
        ({"Empty": [], "Sales": [HEADER, *ROWS]}, ""),
        ({"Notes": [["hi"]], "Sales": [HEADER, *ROWS]}, "?sheet=Sales"),
        ({"Notes": [["hi"]], "Sales": [HEADER, *ROWS]}, "?sheet=2"),
        ({"Notes": [["hi"]], "1": [HEADER, *ROWS]}, "?sheet=1"),
    ],
)
def test_every_form_loads_like_the_clean_one(read, rows, query):
    assert read(rows, query) == CLEAN


@pytest.mark.parametrize(
    ("rows", "query", "message"),
    [
        ({"Notes": [["hi"]], "Sales": [HEADER]}, "", "has the sheets 'Notes', 'Sales'"),
        ([HEADER], "?sheet=sales", "has no sheet 'sales'. It has 'Sales'"),
        (with_column("total", 1, ("=1/0", "#DIV/0!")), "", "the cell D3 has the error #DIV/0!"),
        (with_column("total", 1, ("=1+1", "")), "", "cell D3 of .* result was never saved"),
        ([["id", ("=X", "#REF!")], [1, 2]], "", "header of .* the cell B1 has the error"),
        ([HEADER, *ROWS, ["Total", None, None, 9]], "", "footer=1"),
        ([HEADER, ROWS[0], [*ROWS[1], "stray"]], "", "sheet 'Sales'.* no name, .* on line 3"),
        (with_column("day", "01/02/2024", "03/04/2024"), "", "date_format"),
        ([], "", "is empty"),
        ([HEADER], "?delimiter=;", "A workbook has no option 'delimiter'"),
    ],
)
def test_a_doubtful_sheet_gets_its_cause(read, rows, query, message):
    with pytest.raises(FerryError, match=message):
        read(rows, query)


def test_numbers_keep_their_value_and_codes_their_spelling(read):
    rows = [
        ["big", "small", "sum", "icd", "mixed", "at", "clock"],
        [1.5e15, 0.00001, 0.1 + 0.7, "250.00", 7, datetime(2024, 1, 2), time(10, 30)],
        [-0.0, 2, 1, "250.0", "8", datetime(2024, 1, 2, 3, 4, 5), time(0, 0)],
    ]
    assert [list(row.values()) for row in read(rows)] == [
        [15 * 10**14, Decimal("0.00001"), 0.1 + 0.7, "250.00", "7", *rows[1][5:]],
        [0, 2, 1, "250.0", "8", *rows[2][5:]],
    ]
    assert [row["mixed"] for row in read(rows, column_types={"mixed": "integer"})] == [7, 8]


def test_whole_amounts_in_brackets_are_negative_only_among_fractions(folder):
    folder.put("a.csv", "total,note\n1.50,(1)\n(7),2\n7-,3\n")
    assert folder.table("a.csv").to_pydict() == {"total": [1.5, -7, -7], "note": ["(1)", "2", "3"]}


@pytest.mark.parametrize("write", [write_xlsx, write_xls])
def test_an_error_cell_can_be_left_out_or_set_aside(tmp_path, write):
    drop, db = Drop(tmp_path), SqliteFile(tmp_path / "shop.db")
    name = f"a.{write.__name__.removeprefix('write_')}"
    write(drop.path / name, {"S": [["Sales"], [], *with_column("total", 1, ("=1/0", "#DIV/0!"))]})
    assert len(table_of(drop.uri(name), exclude_columns="total")) == 2
    drop.load(db, name, max_bad_rows=1)
    assert db.run("SELECT id, total FROM t") == [(1, 1)]
    assert db.run("SELECT line, column_name FROM t_rejects") == [(5, "total")]


def test_each_sheet_of_a_drop_folder_is_loaded_once(tmp_path):
    drop, db = Drop(tmp_path), SqliteFile(tmp_path / "shop.db")
    sheets = {"North": [HEADER, ROWS[0]], "South": [HEADER, ROWS[1]]}
    write_xlsx(drop.path / "a.xlsx", sheets, hidden=["South"])
    drop.put("~$a.xlsx", "Excel's lock")
    queries = ("", "&sheet=North", "&sheet=1", "&sheet=South", "&sheet=South")
    assert [drop.load_new(db, f"*.xlsx?settle=0{query}") for query in queries] == [1, 0, 0, 1, 0]
    assert ids(db) == [1, 2]


def test_too_large_a_workbook_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "id")
        sheet.write("Z1048576", "stray")
    with pytest.raises(FerryError, match="reaches to Z1048576"):
        table_of(f"xlsx://{tmp_path}/far.xlsx")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * (2 << 20))
    monkeypatch.setattr(workbook, "MAX_BYTES", 1 << 20)
    with pytest.raises(FerryError, match="more than 1 MB when it is unpacked"):
        table_of(f"xlsx://{tmp_path}/a.xlsx")


def test_what_is_no_workbook_and_a_missing_extra(tmp_path, monkeypatch):
    (tmp_path / "a.xls").write_text("id\tv\n1\ta\n")
    with pytest.raises(FerryError, match="read it with csv://"):
        table_of(f"xls://{tmp_path}/a.xls")
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ConfigError, match=r"airflow-provider-ferry\[excel\]"):
        table_of(f"xls://{tmp_path}/a.xls")
