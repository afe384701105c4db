"""No example DAG goes untested. The tests that run them are beside those of their features."""

import ast
import json
import subprocess
import sys

import pytest

from tests.support.programs import ROOT

RUN_BY = {
    "cdc_shop": "cdc/test_operator.py::test_the_example_dag",
    "copy-tables": "jobs/test_examples.py::test_the_example_requests_copy_tables",
    "flights": "ui/test_browser.py::test_the_example_from_its_trigger_to_the_console",
    "ingestr_customers": "ingestr/test_on_airflow.py::test_the_example_dag",
    "large_table": "cluster/test_celery.py::test_a_worker_is_killed_in_the_middle_of_a_copy",
    "nightly-copy": "jobs/test_examples.py::test_the_example_requests_copy_tables",
    "td_daily_report": "treasure_data/test_examples.py::test_the_ported_digdag_workflow",
}
LIST_DAGS = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
sys.path.append(sys.argv[1])
bag = DagBag(sys.argv[1])
print(json.dumps([sorted(bag.dags), bag.import_errors]))
"""


def test_every_example_parses_and_has_a_test():
    output = subprocess.check_output([sys.executable, "-c", LIST_DAGS, ROOT / "dags"], text=True)
    dag_ids, errors = json.loads(output.splitlines()[-1])
    assert errors == {}
    assert dag_ids == sorted(RUN_BY), "Write a test that runs each new DAG, and name it in RUN_BY."


@pytest.mark.parametrize("dag_id", RUN_BY)
def test_the_named_test_exists_and_names_its_dag(dag_id):
    file, name = RUN_BY[dag_id].split("::")
    module = ast.parse((ROOT / "tests" / file).read_text())
    (test,) = [node for node in module.body if getattr(node, "name", None) == name]
    assert repr(dag_id) in ast.unparse(test)
