"""Titles, units, quotes and delimiters at the end: a file loads as its table or is refused."""

import csv
import io
import logging
import random
import re
from decimal import Decimal

import pytest

from airflow_ferry.core.errors import ConfigError, FerryError

NAMES = ["id", "name", "#rank", "# of items", "#", "unit price", "a,b", "x;y", "p|q", 'in "", é']
WORDS = [
    *("Ann", "Oslo", "#1", "# note", "Doe, J", "a;b", "p|q", "a\tb", '"Q8" Nord', '5" pipe', ""),
    *("two\nlines", "a,b\nc,d", "it's", "C:\\dir\\", "Total", "$", "n/a", "-", " x "),
]
NUMBERS = ["1", "42", "1.50", "2,5", "-7", "2024", "2024-01-02", "true", ""]
TITLES = ["Statement", "Sales 2024", "# made by hand", "Sales, March", "Prices; net", '"Best" buys']


def random_file(chance):
    """The text, the table, and how many lines are above it."""
    width, delimiter = chance.randint(1, 4), chance.choice(",;\t|")
    kinds = [chance.choice([WORDS, NUMBERS, WORDS + NUMBERS]) for _ in range(width)]
    rows = [list(map(chance.choice, kinds)) for _ in range(chance.randint(1, 6))]
    table = [chance.sample(NAMES, width), *(row for row in rows if any(row))]
    titles = [[title] for title in chance.sample(TITLES, chance.choice([0, 0, 1, 1, 3]))]
    if titles and chance.random() < 0.3:
        titles = [title + [""] * (width - 1) for title in titles]
    titles += [[]] * bool(titles and chance.random() < 0.4)
    out = io.StringIO(newline="")
    quoting = chance.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
    newline = chance.choice(["\n", "\r\n"])
    csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator=newline).writerows(
        titles + table
    )
    return out.getvalue(), table, len(titles)


def plain_tables(text):
    """The tables that the whole text is, with no title. Nothing tells them from the one meant."""
    for delimiter in ",;\t|":
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True))
        except csv.Error:
            continue
        if len({len(row) for row in rows if row}) == 1:
            yield [row for row in rows if row]


def stripped(table):
    return [[cell.strip() for cell in row] for row in table if any(row)]


@pytest.mark.parametrize("seed", range(4))
def test_any_table_loads_as_itself_or_is_refused(folder, caplog, seed):
    caplog.set_level(logging.INFO)
    chance, loaded = random.Random(seed), 0
    for _ in range(250):
        text, table, above = random_file(chance)
        folder.put("a.csv", text)
        caplog.clear()
        try:
            rows = folder.rows("a.csv?types=text")
        except FerryError:
            continue
        if not rows and len(table) == 1:
            continue
        found = [list(rows[0]), *([value or "" for value in row.values()] for row in rows)]
        if found == table:
            loaded += 1
            logged = re.findall(r"Passed over line (\d+)", caplog.text)
            assert list(map(int, logged)) == list(range(1, above + 1)), text
        else:
            assert above or len(table[0]) == 1, text
            twins = [t for t in plain_tables(text) if len(t[0]) > 1 or len(table[0]) == 1]
            assert stripped(found) in map(stripped, twins), text
    assert loaded > 125


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "#rank,name,city\n#1,Ann,Oslo\n#2,Bob,Rome\nunranked,Cy,Bern\n4,Di,Lyon\n5,Ed,Graz",
            {"#rank": ["#1", "#2", "unranked", "4", "5"]},
        ),
        ("Ranks\n\n#rank,name\n#1,Ann\nlast,Cy\n4,Di\n", {"#rank": ["#1", "last", "4"]}),
        (
            "Statement\nday;amount\n2024-01-02;1.50;\n2024-01-03;2.50;",
            {"amount": [Decimal("1.5"), Decimal("2.5")]},
        ),
        ("Bank\nStatement\nMarch\nid;name\n1;a\n", {"id": [1], "name": ["a"]}),
        ("id,name\n1,a,", {"id": [1], "name": ["a"]}),
        ("id|name\r\n1|a||\r\n\r\n2|||\r\n", {"id": [1, 2], "name": ["a", None]}),
        ("name,score\nann,-\nbob,1\n", {"score": ["-", "1"]}),
        ("k,v\n1,'tis\n2,'quoted'\n", {"v": ["'tis", "'quoted'"]}),
        ('k\tv\n1\t{"a":"x\\"y"}\n', {"v": ['{"a":"x\\"y"}']}),
        ('k,v\n1,"C:\\dir\\"\n', {"v": ["C:\\dir\\"]}),
    ],
)
def test_every_row_arrives_in_its_columns(folder, text, expected):
    folder.put("a.csv", text)
    assert folder.table("a.csv").select(list(expected)).to_pydict() == expected


@pytest.mark.parametrize(
    ("text", "line", "option", "expected"),
    [
        ('Stations\nid;v\n1;"Q8" Nord\n2;Esso', 3, "quote=none", ['"Q8" Nord', "Esso"]),
        ("id,a,b,v,c,d\n,,,$,,\n1,a,b,5,c,d\n2,a,b,6,c,d\n", 2, "units=1", [5, 6]),
        ("id,v\n,$\n1,5\n2,6\n", 2, "units=0", ["$", "5", "6"]),
        ("Trial\n\nt;v\n[s];m/s2\n1;5\n2;\n", 4, "units=1", [5, None]),
        ("k,v\nWho,Weight\n,kg\nann,5\nbob,6\n", 2, "units=2", [5, 6]),
        ("k,v\n,-\nann,5\n", 2, "units=1", [5]),
        ("k,v\n,in 1000 USD\nann,5\n", 2, "units=1", [5]),
        ("k,v\nname,g/100km\nann,5\n", 2, "units=1", [5]),
        ("k|v\n---|---\nann|5\n", 2, "units=1", [5]),
        ("Sales,March\nk,v\nx,1\n", 2, "skip=1", [1]),
        ('id,v\n1,"say \\"hi\\""\n2,"a\\\\b\\n"\n', 2, "escape=\\", ['say "hi"', "a\\b\\n"]),
        ('id,v\n1,say \\"hi\\"\n', 2, "escape=\\", ['say "hi"']),
        ('id,v\n1,say \\"hi\\"\n', 2, "escape=none", ['say \\"hi\\"']),
        ("id,v\n1,a\\,b\n2,c\\\nd\n", 2, "escape=\\", ["a,b", "c\nd"]),
        ("id|v\n1|'p|q'\n2|\"r\n", 2, "quote='", ["p|q", '"r']),
        ("id,v\n1,'a'\n2,''\n3,\n", 2, "quote='", ["a", "", None]),
        ("id,v\n1,'a'\n", 2, 'quote="', ["'a'"]),
        ("'id','v'\n1,2\n", 1, "quote='", [2]),
        ("id,v\n1,a\n2,'it''s'\n", 3, "quote='", ["a", "it's"]),
        ("id,v\n1,a\n2,b,\n3,c\n", 3, "trailing_delimiters=true", ["a", "b", "c"]),
        ("id,v\n1,a\n , \n", 3, "empty_rows=skip", ["a"]),
    ],
)
def test_a_message_names_the_line_and_an_option_that_works(folder, text, line, option, expected):
    folder.put("a.csv", text)
    with pytest.raises(FerryError, match=rf"[Ll]ine {line}\b.*{re.escape(option)}"):
        folder.rows("a.csv")
    assert folder.table(f"a.csv?{option}")["v"].to_pylist() == expected


@pytest.mark.parametrize("text", ["Statement\nday;amount\n", "Sales\nname,2023,2024\nann,1,2\n"])
def test_a_title_does_not_become_the_only_column(folder, text):
    folder.put("a.csv", text)
    with pytest.raises(FerryError, match=r"line 2\. Set the option skip"):
        folder.rows("a.csv")


def test_a_late_row_may_not_differ_in_its_last_delimiter(folder):
    folder.put("a.csv", "id,name,note\n" + "1,Ann,\n" * 300 + "2,Doe, John,\n")
    with pytest.raises(FerryError, match=r"Line 302 .* 4 fields"):
        folder.rows("a.csv")


@pytest.mark.parametrize(
    ("dialect", "options"),
    [
        ({"quotechar": "'"}, "quote='"),
        ({"escapechar": "\\", "doublequote": False}, "escape=%5C"),
        ({"escapechar": "^", "quotechar": "'", "quoting": csv.QUOTE_ALL}, "quote='&escape=^"),
        ({"escapechar": "\\", "quoting": csv.QUOTE_NONE}, "quote=none&escape=\\"),
    ],
)
def test_any_text_is_read_with_its_quote_and_escape(folder, dialect, options):
    chance = random.Random(0)
    values = ["".join(chance.choices("a,'\"\\^\r\n é", k=chance.randint(1, 6))) for _ in range(500)]
    csv.writer(out := io.StringIO(newline=""), **dialect).writerows(
        [("k", "v"), *enumerate(values)]
    )
    folder.put("a.csv", out.getvalue())
    assert folder.table(f"a.csv?{options}")["v"].to_pylist() == values


def test_the_log_names_each_line_that_is_passed_over(folder, caplog):
    caplog.set_level(logging.INFO)
    folder.put("a.csv", "Trial\n\nk,v\n,kg\n1,5\n\n2,6\n,\n\n3,7\n")
    assert len(folder.rows("a.csv?units=1")) == 3
    assert re.findall(r"line (\d[\d, to]*)[ ;]", caplog.text.replace(" of", ";")) == [
        *("1", "2", "4"),
        "6, 8 to 9",
    ]


def test_an_append_goes_on_below_units_and_ends_its_rows_alike(folder):
    folder.put("a.csv", "k;v\n;kg;\n1;5;\n")
    folder.load([{"k": 2, "v": 6, "new": "x"}], "a.csv?units=1", "append")
    assert (folder / "a.csv").read_text() == "k;v;new\n;kg;;\n1;5;;\n2;6;x;\n"


def test_another_quote_is_not_written(folder):
    with pytest.raises(ConfigError, match="quote and escape are for reading"):
        folder.load([{"v": "a"}], "a.csv?quote='")
