"""The suite that every connector passes. ClickHouse must find the same rows as Ferry does."""

import re

import pytest

from airflow_ferry.testing.conformance import ConnectorSuite, source_of
from tests.support.programs import ROOT
from tests.tables.type_cases import SCRIPTS, TABLES, is_same, spelt_rows


class LakeSuite(ConnectorSuite):
    @pytest.fixture
    def make_source(self, tmp_path):
        return source_of("sqlite", tmp_path)

    def end(self, uri):
        return uri.end()

    def read(self, uri, **options):
        rows = super().read(uri, **options)
        if not options and rows:
            assert uri.rows(self.table) == rows
        return rows


class TestOnDisk(LakeSuite):
    @pytest.fixture
    def uri(self, lake):
        return lake


class TestOnS3(LakeSuite):
    @pytest.fixture
    def uri(self, s3_lake):
        return s3_lake


def test_the_awkward_cases_on_s3(s3_lake, postgres):
    """Side by side in one table. Those that are refused on the local disk go as text."""
    postgres.run(SCRIPTS["postgres"])
    cases = [table for table in TABLES["postgres"] if not table.endswith(("names", "empty"))]
    joins = " ".join(f"FULL JOIN {table} USING (id)" for table in cases[1:])
    values = ", ".join(f"{table}.v AS {table}" for table in cases)
    postgres.run(f"CREATE TABLE t AS SELECT id, {values} FROM {cases[0]} {joins}")
    refused = re.findall(r"^\| (\w+) .*refused\*\* \|$", (ROOT / "docs/types.md").read_text(), re.M)
    texts = {table: "text" for table in cases if table[2:] in refused}
    s3_lake.load(postgres.uri, table="t", column_types=texts)
    columns, rows = spelt_rows("postgres", postgres, "t")
    for row, stored in zip(rows, s3_lake.stored("t")[1], strict=True):
        for (name, type_), spelt, value in zip(columns, row, stored, strict=True):
            assert is_same(spelt, type_, value, s3_lake.format), name
