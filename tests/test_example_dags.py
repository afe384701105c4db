"""dags/ as Airflow's DAG processor takes it. The tests that run it are beside their features'."""

import json
import subprocess
import sys

from tests.support.programs import ROOT

PARSE = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization
sys.path.append(sys.argv[1])
bag = DagBag(sys.argv[1])
for dag in bag.dags.values():
    DagSerialization.to_dict(dag)
print(json.dumps([bag.import_errors, [[dag.fileloc, list(dag.tags)] for dag in bag.dags.values()]]))
"""


def test_every_example_gives_sound_dags_without_any_connection():
    output = subprocess.check_output([sys.executable, "-c", PARSE, ROOT / "dags"], text=True)
    errors, dags = json.loads(output.splitlines()[-1])
    assert errors == {}
    assert {file for file, _ in dags} == set(map(str, (ROOT / "dags").glob("*.py")))
    assert [file for file, tags in dags if "broken-spec" in tags] == []
