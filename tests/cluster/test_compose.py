"""What can be checked of docker/ without a Docker engine."""

import json
import re
import subprocess
from importlib.metadata import version

import pytest

from airflow_ferry.hooks.connections import for_connection
from airflow_ferry.hooks.treasure_data import TreasureDataHook
from tests.support.postgres import PostgresDatabase
from tests.support.programs import BIN, ROOT, require

pytestmark = pytest.mark.servers

DOCKER = ROOT / "docker"


def compose_config(env_file):
    command = [require("docker-compose"), "--env-file", env_file, "config", "--format=json"]
    return subprocess.run(command, cwd=DOCKER, env={}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    """The services, with the secrets that the manual's own command writes."""
    folder = tmp_path_factory.mktemp("docker")
    manual = (ROOT / "docs" / "deploying.md").read_text()
    script = re.search(r"python3 - > \.env <<'END'\n(.*?)END", manual, re.DOTALL)[1]
    (folder / ".env").write_bytes(subprocess.check_output([BIN / "python", "-c", script]))
    done = compose_config(folder / ".env")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_only_the_ui_is_published_and_on_loopback(services):
    ports = [(n, p["host_ip"]) for n, service in services.items() for p in service.get("ports", [])]
    assert ports == [("api-server", "127.0.0.1")]


def test_it_does_not_start_without_secrets(tmp_path):
    (tmp_path / ".env").touch()
    assert "write docker/.env" in compose_config(tmp_path / ".env").stderr


def test_the_image_has_the_airflow_that_is_tested():
    tested = version("apache-airflow")
    assert f"ARG AIRFLOW_VERSION={tested}\n" in (DOCKER / "Dockerfile").read_text()


def test_airflow_and_ferry_take_each_command(services):
    from airflow.cli.cli_parser import get_parser

    from airflow_ferry.cli.td_server import command as td_server

    ours = {name: service["command"] for name, service in services.items() if "build" in service}
    assert td_server.make_context("td-server", ours.pop("td")[1:]).params["port"] == 8765
    assert {"scheduler", "triggerer", "dag-processor", "worker-1", "worker-2"} < set(ours)
    for arguments in ours.values():
        assert get_parser().parse_args(arguments).func


def test_every_connection_of_the_examples_is_defined(services, monkeypatch):
    for name, value in services["worker-1"]["environment"].items():
        if name.startswith("AIRFLOW_CONN_"):
            monkeypatch.setenv(name, value)
    examples = "".join(path.read_text() for path in (ROOT / "dags").glob("*.py"))
    used = set(re.findall(r'conn_id="(\w+)"', examples)) - {"treasure_data_default"}
    assert {"shop", "warehouse"} <= used
    for conn_id in used:
        assert for_connection(conn_id)
    assert TreasureDataHook().account.endpoint.startswith("http://td:8765")


def test_the_example_databases_are_made(postgres):
    script = ["--set=ON_ERROR_STOP=1", f"--file={DOCKER / 'examples.sql'}"]
    subprocess.run([require("psql"), "--no-psqlrc", "--quiet", *script, postgres.uri], check=True)
    assert PostgresDatabase(postgres.port, "shop").run("SELECT count(*) FROM orders") == [(200000,)]
