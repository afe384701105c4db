"""The manual's way of storing a credential keeps it out of Airflow's form, API and logs."""

import json
import re
from urllib.parse import parse_qsl, quote

import pytest
from airflow.sdk._shared.secrets_masker import redact

from airflow_ferry.hooks.connections import for_connection
from tests.support.programs import ROOT


@pytest.mark.parametrize("name", ["credentials_base64", "key_base64", "account_key", "sas"])
def test_a_credential_of_any_name_is_hidden(name, monkeypatch):
    from airflow.api_fastapi.core_api.datamodels.connections import ConnectionResponse

    # Airflow's masker remembers other tests' secrets, so this one starts with none of them.
    secret = f"{name[::-1]}+/q7Zk=="
    manual = (ROOT / "docs" / "connections.md").read_text()
    [example] = re.findall(r"""'({"conn_type": "ingestr".*)'""", manual)
    example = example.replace("api_key", name).replace("sk_test_123", secret)
    stored = json.loads(example)
    shown = ConnectionResponse.model_validate(
        dict.fromkeys(["description", "host", "login", "schema", "port", "team_name"])
        | stored
        | {"conn_id": "stored", "extra": json.dumps(stored["extra"])}
    )
    assert "q7Zk" not in shown.model_dump_json()

    monkeypatch.setenv("AIRFLOW_CONN_STORED", example)
    assert parse_qsl(for_connection("stored").partition("?")[2]) == [(name, secret)]
    assert redact(f"{secret} {quote(secret, safe='')}") == "*** ***"
