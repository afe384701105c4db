"""Which URI each type of Airflow connection stands for."""

from __future__ import annotations

from pathlib import Path

from airflow_ferry.core.uri import local_uri
from airflow_ferry.hooks.connection_errors import EmptyUri
from airflow_ferry.hooks.connection_form import Draft, Form, as_object, refuse


def _postgres(draft: Draft) -> None:
    for name, value in as_object("sqlalchemy_query", draft.take("sqlalchemy_query")).items():
        if name.startswith(("ssl", "gss", "channel_binding")):
            draft.extra.setdefault(name, value)
    if draft.host.startswith("/") or "," in draft.host:  # a socket's folder, or several servers
        draft.extra.setdefault("host", draft.host)
        draft.host = ""
    if not draft.host:
        draft.params["port"] = draft.port or ""
    elif "service" not in draft.extra:
        draft.port = draft.port or 5432
    if not (draft.host or draft.path or draft.login or draft.extra):
        raise EmptyUri("it has no host.")


def _mysql(draft: Draft) -> None:
    modes = {"DISABLED": "false", "PREFERRED": "preferred", "REQUIRED": "skip-verify"}
    if mode := str(draft.take("ssl_mode")).upper():
        draft.params["tls"] = modes.get(mode, "true")


def _file(draft: Draft) -> None:
    schema = draft.take_schema()
    name = draft.host or (schema and "/" + schema.lstrip("/"))
    if not name:
        raise EmptyUri("put the file's path in its host field.")
    if name == ":memory:" or name.startswith("file:"):
        refuse(["host"], "Put a file's plain path there.")
    draft.base = local_uri(draft.scheme, Path(name).expanduser())


def _duckdb(draft: Draft) -> None:
    draft.host = draft.take("database") or draft.host
    _file(draft)


FORMS: dict[str, Form] = {
    "postgres": Form(
        "postgresql",
        adjust=_postgres,
        switches=["iam"],
        ignored=[
            *("cursor", "sqlalchemy_scheme", "redshift", "redshift-serverless"),
            *("cluster-identifier", "workgroup-name", "aws_conn_id", "azure_conn_id"),
        ],
        passes_rest=True,
        needs_host=False,
    ),
    "mysql": Form(
        "mysql", 3306, _mysql, {"charset": "charset"}, ["client", "cursor"], switches=["iam"]
    ),
    "sqlite": Form("sqlite", adjust=_file, needs_host=False),
    "duckdb": Form("duckdb", adjust=_duckdb, needs_host=False),
    **{
        scheme: Form(scheme, adjust=_file, passes_rest=True, needs_host=False)
        for scheme in ("csv", "jsonl", "ndjson", "parquet")
    },
}
