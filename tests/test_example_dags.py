"""dags/ as Airflow's DAG processor takes it. The tests that run it are beside their features'."""

import json
import os
import subprocess
import sys

from tests.support.programs import ROOT

PARSE = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
from airflow.sdk import DAG
from airflow.serialization.serialized_objects import DagSerialization
sys.path.append(sys.argv[1])
bag = DagBag(sys.argv[1])
with DAG("not_ferrys") as foreign:  # Airflow refuses it if any plugin has a listener.
    DateTimeSensorAsync(task_id="wait", target_time="2030-01-01", end_from_trigger=True)
DagBag(collect_dags=False).bag_dag(foreign)
for dag in bag.dags.values():
    DagSerialization.to_dict(dag)
print(json.dumps([bag.import_errors, [[dag.fileloc, list(dag.tags)] for dag in bag.dags.values()]]))
"""


def test_every_example_gives_sound_dags_without_any_connection_and_no_other_dag_is_harmed():
    env = {**os.environ, "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}  # Airflow's have a listener.
    command = [sys.executable, "-c", PARSE, ROOT / "dags"]
    output = subprocess.check_output(command, env=env, text=True)
    errors, dags = json.loads(output.splitlines()[-1])
    assert errors == {}
    assert {file for file, _ in dags} == set(map(str, (ROOT / "dags").glob("*.py")))
    assert [file for file, tags in dags if "broken-spec" in tags] == []
