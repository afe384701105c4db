"""A value is the same whether it came by snapshot or by log."""

import json
import re

import pytest

from airflow_ferry.core.values.misfit import Misfit
from tests.tables.type_cases import SCRIPTS, TABLES, is_same, spelt_rows, stored_rows

CASES = TABLES["postgres"]
ODD_SETTINGS = {
    "intervalstyle": "iso_8601",
    "bytea_output": "escape",
    "extra_float_digits": "-5",
    "client_encoding": "LATIN1",
}


def remedy(refusal):
    return json.loads(re.search(r"column_types=(\{.*?\}\})", str(refusal))[1])


def test_every_case(typed_pipe):
    pipe, source = typed_pipe, typed_pipe.source
    source.run(SCRIPTS["postgres"])
    source.run("".join(f"ALTER TABLE {case} ADD PRIMARY KEY (id);" for case in CASES))
    source.run("".join(f"CREATE TABLE {case}_log (LIKE {case} INCLUDING ALL);" for case in CASES))
    expected = {case: spelt_rows("postgres", source, case) for case in CASES}
    for name, value in ODD_SETTINGS.items():
        source.run(f"ALTER DATABASE {source.name} SET {name} = '{value}'")
    if pipe.system == "postgres":
        pipe.copy.run("CREATE TYPE mood AS ENUM ('sad', 'very ok')")

    types = {}
    while True:  # The doubtful cases alone, so that each refusal costs little.
        try:
            pipe.run(
                [c for c in CASES if re.search("nan|inf|special|bc|24", c)], column_types=types
            )
            break
        except Misfit as refusal:
            assert pipe.system != "postgres" and not remedy(refusal).keys() & types
            types |= remedy(refusal)
    # A snapshot gives these text by itself, but an empty table's column starts as a decimal, or as
    # a list of one dimension.
    as_text = {"postgres": [], "duckdb": ["n_num_inf", "n_num_free", "n_arr_2d"]}
    types |= {case: {"v": "text"} for case in as_text.get(pipe.system, ["n_num_inf"])}
    types |= {f"{case}_log": asked for case, asked in types.items()}
    tables = [*CASES, *(f"{case}_log" for case in CASES)]
    pipe.run(tables, column_types=types)
    source.run("".join(f"INSERT INTO {case}_log SELECT * FROM {case};" for case in CASES))
    stats = pipe.run(tables, column_types=types)
    assert (stats.snapshots, stats.inserts) == ([], sum(len(r) for _, r in expected.values()))

    for case, (columns, rows) in expected.items():
        names, by_log = stored_rows(pipe.system, pipe.copy, f"{case}_log")
        assert repr((names, by_log)) == repr(stored_rows(pipe.system, pipe.copy, case)), case
        for row, stored_row in zip(rows, by_log, strict=True):
            for (_, type_), spelt, value in zip(columns, row, stored_row, strict=True):
                assert is_same(spelt, type_, value, pipe.system), (case, spelt, value)
        if pipe.system == "postgres":
            assert spelt_rows("postgres", pipe.copy, f"{case}_log") == (columns, rows)


@pytest.mark.parametrize(
    ("type_", "value"), [("numeric(18,4)", "NaN"), ("timestamptz", "infinity"), ("real", "NaN")]
)
def test_a_logged_value_that_does_not_fit_is_refused_with_a_remedy(make_pipe, type_, value):
    pipe = make_pipe("sqlite")
    pipe.source.run(f"CREATE TABLE t (id int PRIMARY KEY, v {type_})")
    pipe.run()
    pipe.source.run(f"INSERT INTO t VALUES (1, '{value}')")
    with pytest.raises(Misfit, match="table 't', column 'v'") as refused:
        pipe.run()
    assert pipe.rows() == []
    pipe.run(column_types=remedy(refused.value))
    assert pipe.rows() == [(1, value)]
