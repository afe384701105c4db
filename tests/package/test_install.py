"""Ferry as users install it, used outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.support.programs import ROOT, require

pytestmark = pytest.mark.servers

DAG = """
from airflow.sdk import DAG
from airflow_ferry.operators.mover import DataMoverOperator

with DAG("installed"):
    DataMoverOperator(task_id="copy", source_uri="sqlite:///{home}/a.db", table="a",
                      destination_uri="csv://{home}/b.csv", strategy="replace")
"""


def run(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the files that a commit of the working tree would hold."""
    folder, git = tmp_path_factory.mktemp("repository"), require("git")
    for name in run(git, "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    for step in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Test"]):
        run(git, *step, cwd=folder)
    return folder


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_installed_ferry_runs_its_command_and_a_dag(how, repository, tmp_path, make_airflow):
    uv, venv = require("uv"), tmp_path / "venv"
    package = f"git+file://{repository}"
    if how == "wheel":
        run(uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path, repository)
        [package] = tmp_path.glob("*.whl")
    run(uv, "venv", "--quiet", "--python", sys.executable, venv)
    pins = ["--constraint", ROOT / "requirements" / "pins.txt"]
    run(uv, "pip", "install", "--quiet", "--python", venv, *pins, package)

    airflow = make_airflow({"PYTHONDONTWRITEBYTECODE": ""})
    home, outside = airflow.home, {"cwd": airflow.home, "env": airflow.env}
    (home / "a.csv").write_text("id,code\n1,007\n")
    (airflow.dags / "installed.py").write_text(DAG.format(home=home))
    where = run(
        venv / "bin/python", "-c", "import airflow_ferry as f; print(f.__file__)", **outside
    )
    assert where.startswith(str(venv))
    run(venv / "bin/ferry", "copy", "csv://a.csv", "sqlite:///a.db", **outside)
    assert "airflow-provider-ferry" in run(
        venv / "bin/airflow", "providers", "list", "-o", "json", **outside
    )
    # Airflow's default, under which it looks for every provider's example DAGs.
    find_examples = "import airflow.dag_processing.bundles.manager as m; m.DagBundlesManager()"
    default = {"env": {**airflow.env, "AIRFLOW__CORE__LOAD_EXAMPLES": "True"}, "cwd": home}
    logged = run(venv / "bin/python", "-c", find_examples, stderr=subprocess.STDOUT, **default)
    assert "Traceback" not in logged
    run(venv / "bin/airflow", "dags", "test", "installed", **outside)
    assert (home / "b.csv").read_text().replace('"', "").split() == ["id,code", "1,007"]
