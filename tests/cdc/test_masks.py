"""Masks, column names, dry runs and resets in a capture."""

import hashlib
import json

import pytest

from airflow_ferry.core.errors import ConfigError
from tests.cdc.test_operator import ferry_cdc
from tests.tables.test_looking import ferry_state


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_masks_hold_in_the_snapshot_and_in_the_log(typed_pipe):
    pipe, large = typed_pipe, "x" * 5000
    pipe.source.run('CREATE TABLE t ("UserID" int PRIMARY KEY, v text, n int)')
    pipe.source.run("ALTER TABLE t ALTER v SET STORAGE EXTERNAL")
    pipe.source.run(f"INSERT INTO t VALUES (1, 'a', 0), (2, 'b', 0), (3, '{large}', 0)")
    options = {"masks": {"UserID": "sha256", "v": "sha256"}, "column_names": "snake_case"}
    pipe.run(**options)
    pipe.source.run("""
        DELETE FROM t WHERE v = 'a'; UPDATE t SET v = 'c' WHERE v = 'b';
        UPDATE t SET "UserID" = 4, n = 1 WHERE "UserID" = 3; INSERT INTO t VALUES (5, NULL, 2)""")
    assert pipe.run(**options).snapshots == []
    assert pipe.rows("n, user_id, v") == [
        (0, sha("2"), sha("c")),
        (1, sha("4"), sha(large)),
        (2, sha("5"), None),
    ]


@pytest.mark.parametrize("soft_delete", [False, True])
def test_a_later_mask_leaves_no_clear_value(typed_pipe, t, soft_delete):
    pipe = typed_pipe
    pipe.run(soft_delete=soft_delete)
    pipe.source.run("DELETE FROM t WHERE id = 1")
    pipe.run(soft_delete=soft_delete)
    pipe.run(soft_delete=soft_delete, masks={"v": "sha256"})
    assert pipe.rows("id, v") == [(1, sha("a"))] * soft_delete + [(2, sha("b"))]

    other = {"soft_delete": soft_delete, "masks": {"v": "redact"}}
    if soft_delete:
        for dry_run in (True, False):
            with pytest.raises(ConfigError, match="masked with sha256"):
                pipe.run(dry_run=dry_run, **other)
    pipe.run(full_refresh=soft_delete, **other)
    assert pipe.rows("id, v")[-1] == (2, "REDACTED")


def test_a_later_mask_reaches_a_column_that_is_renamed_with_it(pipe, t):
    pipe.run(soft_delete=True)
    pipe.source.run("DELETE FROM t WHERE id = 1")
    pipe.run(soft_delete=True)
    pipe.run(soft_delete=True, masks={"v": "sha256"}, rename_columns={"v": "w"})
    assert pipe.rows("id, v, w") == [(1, sha("a"), None), (2, None, sha("b"))]


def test_a_dry_run_makes_no_slot_and_applies_nothing(pipe, t):
    first = " ".join(pipe.run(dry_run=True).planned)
    assert "Would copy all rows of public.t" in first
    assert "Would create public.t" in first
    assert (pipe.slots(), pipe.publications()) == ([], [])
    assert pipe.copy.run("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == [(0,)]

    position = pipe.run().position
    pipe.source.run("DELETE FROM t WHERE id = 1")
    assert f"changes of public.t since {position}" in pipe.run(dry_run=True).planned[0]
    pipe.run(dry_run=True, full_refresh=True)
    assert len(pipe.rows()) == 2
    assert pipe.run().deletes == 1


def test_a_reset_copies_one_table_anew(pipe, t):
    pipe.source.run("CREATE TABLE u (id int PRIMARY KEY)")
    position = pipe.run(["t", "u"]).position
    listed = json.loads(ferry_state(pipe.copy, "--json").stdout)
    assert [(load["table"], load["position"]) for load in listed] == [
        ("public.t", position),
        ("public.u", position),
    ]
    pipe.copy.run("UPDATE t SET v = 'edited'")
    assert ferry_state(pipe.copy, "--table", "t", "--reset").exit_code == 0
    assert pipe.run(["t", "u"]).snapshots == ["public.t"]
    pipe.check()


def test_the_command_masks(pipe, t):
    ferry_cdc(pipe, "--table", "t", "--mask", "t.v=fixed:x")
    assert pipe.rows("v") == [("x",), ("x",)]
