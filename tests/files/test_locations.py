import gzip
import zipfile

import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from tests.files.support import FORMATS, table_of

ROWS = [{"id": 1, "v": "a"}]


@pytest.mark.parametrize("format_", FORMATS)
def test_a_glob_reads_its_files_in_order_and_by_name(folder, format_):
    folder.load([{"v": "b", "id": 2, "new": True}], f"in/2.{format_}")
    folder.load(ROWS, f"in/1.{format_}")
    folder.put(f"in/.hidden.{format_}", "rubbish")
    expected = [{"id": 1, "v": "a", "new": None}, {"id": 2, "v": "b", "new": True}]
    assert folder.rows(f"in/*.{format_}") == folder.rows(f"**/?.{format_}") == expected


def test_every_file_has_a_say_in_a_type(folder):
    folder.put("1.csv", "k,zip\nx,12345\n")
    folder.put("2.csv", "k,zip\nx,01234\n")
    assert folder.table("*.csv")["zip"].to_pylist() == ["12345", "01234"]


@pytest.mark.parametrize(
    ("second", "message"),
    [("k,w\nx,1\n", r"2\.csv has the column 'w' and .*1\.csv has 'v'"), ("k;v\nx;1\n", "';'")],
)
def test_files_that_do_not_belong_together_are_refused(folder, second, message):
    folder.put("1.csv", "k,v\nx,1\n")
    folder.put("2.csv", second)
    with pytest.raises(FerryError, match=message):
        folder.rows("*.csv")


def test_a_name_with_glob_characters_is_first_a_name(folder):
    folder.load(ROWS, "a [1] 100%.csv")
    assert folder.rows("a [1] 100%.csv") == ROWS


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize(("stem", "message"), [("a", "There is no file"), ("*", "No file matches")])
def test_a_missing_source_is_named_and_nothing_is_written(folder, format_, stem, message):
    with pytest.raises(FerryError, match=f"{message} {folder.path}"):
        folder.load(f"in/{stem}.{format_}", "out.csv")
    assert folder.names() == []


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz"])
def test_gzip_in_and_out(folder, name):
    folder.load(ROWS, name)
    folder.load(ROWS, name, "append")
    packed = (folder / name).read_bytes()
    assert b'"id"' in gzip.decompress(packed)
    assert folder.rows(name) == ROWS * 2

    folder.put(name, packed[:-4])
    with pytest.raises(FerryError, match=f"Cannot read .*{name}"):
        folder.rows(name)


def test_a_zip_of_one_file(folder):
    with zipfile.ZipFile(folder / "a.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", "id,v\n1,a\n")
        archive.writestr("__MACOSX/._a.csv", "\0")
    assert folder.rows("a.csv.zip") == ROWS

    with zipfile.ZipFile(folder / "a.csv.zip", "a") as archive:
        archive.writestr("b.csv", "id,v\n2,b\n")
    with pytest.raises(FerryError, match="holds 2 files"):
        folder.rows("a.csv.zip")


@pytest.mark.parametrize(
    ("source", "destination"),
    [("a.csv", "a.csv"), ("a.csv", "link.csv"), ("link.csv", "a.csv"), ("*.csv", "new.csv")],
)
def test_the_source_is_never_the_destination(folder, source, destination):
    folder.put("a.csv", "id\n1\n")
    (folder / "link.csv").symlink_to("a.csv")
    with pytest.raises(ConfigError, match="is also the source"):
        folder.load(source, destination)


@pytest.mark.parametrize("options", [{"table": "other"}, {"sql": "select 1"}])
def test_a_file_has_no_tables(folder, options):
    with pytest.raises(ConfigError, match="is a file"):
        folder.rows("a.csv", **options)


@pytest.mark.parametrize("scheme", ["csv", "excel"])
def test_a_workbook_under_another_scheme_gets_its_own(folder, scheme):
    folder.put("a.xlsx", b"PK\x03\x04")
    with pytest.raises(ConfigError, match="xlsx://") as raised:
        table_of(f"{scheme}://{folder.path}/a.xlsx")
    assert "ingestr" not in str(raised.value).lower()


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", b"id,v\n1,a\n2,caf\xe9\n"), ("a.jsonl", b'{"id":1}\n\n{"id":2,"v":"caf\xe9"}\n')],
)
def test_invalid_bytes_name_their_line_and_column(folder, name, content):
    folder.put(name, content)
    with pytest.raises(FerryError, match=r"Line 3 .*column 'v'.*encoding=cp1252"):
        folder.rows(name)
    assert folder.rows(f"{name}?encoding=cp1252")[1] == {"id": 2, "v": "café"}
