"""What the tab asks for. A plugin's routes are open by default, so each says who may call it."""

from pathlib import Path
from typing import Annotated, Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.common.db.common import SessionDep
from airflow.api_fastapi.core_api.security import GetUserDep, get_user, requires_access_dag
from airflow.models.dag import DagModel
from fastapi import Depends, FastAPI, HTTPException, Query
from fastapi.responses import FileResponse

from airflow_ferry.ui import queries

_FILES = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
# Airflow asks the same of whoever reads a run and its tasks' state through its own API.
_MAY_READ = [
    Depends(requires_access_dag("GET", entity))
    for entity in (DagAccessEntity.RUN, DagAccessEntity.TASK_INSTANCE)
]

app = FastAPI(openapi_url=None, dependencies=[Depends(get_user)])


@app.get("/static/{name}")
def static_file(name: str) -> FileResponse:
    if not (file := _FILES.get(name)):
        raise HTTPException(404)
    headers = {"Cache-Control": "no-cache"}
    return FileResponse(file, media_type=_MEDIA_TYPES.get(file.suffix), headers=headers)


@app.get("/dags/{dag_id}/run", dependencies=_MAY_READ)
def run(dag_id: str, run_id: str, user: GetUserDep, session: SessionDep) -> dict[str, Any]:
    # An error's message is a part of the log.
    may_read_logs = get_auth_manager().is_authorized_dag(
        method="GET",
        access_entity=DagAccessEntity.TASK_LOGS,
        details=DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id, session=session)),
        user=user,
    )
    if not (found := queries.run(session, dag_id, run_id, with_errors=may_read_logs)):
        raise HTTPException(404, "There is no such run.")
    return found


@app.get("/dags/{dag_id}/history", dependencies=_MAY_READ)
def history(
    dag_id: str, session: SessionDep, runs: Annotated[int, Query(ge=1, le=100)] = 30
) -> dict[str, Any]:
    return queries.history(session, dag_id, runs)
