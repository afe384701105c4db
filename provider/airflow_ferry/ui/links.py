"""Links each try of a Treasure Data task to its own job. XCom has only the latest try's."""

from __future__ import annotations

import json
from functools import cached_property
from importlib import import_module
from typing import Any

# Imported only by a process that shows links. Airflow matches each operator by its exact class.
_MODULES = ("airflow_ferry.operators.treasure_data", "airflow_ferry.sensors.treasure_data")


class JobLinkByTry:
    """Takes the place of the operators' own link of this name."""

    name = "Treasure Data job"
    xcom_key = "job_url"

    @cached_property
    def operators(self) -> list[type]:
        found = (each for name in _MODULES for each in vars(import_module(name)).values())
        return [
            each
            for each in found
            if isinstance(each, type)
            and any(link.name == self.name for link in getattr(each, "operator_extra_links", ()))
        ]

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        from airflow.models.task_state_store import TaskStateStoreModel as Stored
        from airflow.serialization.definitions.operatorlink import XComOperatorLink
        from airflow.utils.session import create_session
        from sqlalchemy import select

        from airflow_ferry.reporting.report import REPORT_KEY, Report

        task = {
            name: getattr(ti_key, name) for name in ("dag_id", "run_id", "task_id", "map_index")
        }
        with create_session(scoped=False) as session:
            value = session.scalar(select(Stored.value).filter_by(**task, key=REPORT_KEY))
        report = Report.from_json(json.loads(value or "null"))
        if report and ti_key.try_number < report.try_number:
            return (report.job_urls or {}).get(str(ti_key.try_number), "")
        return XComOperatorLink(self.name, self.xcom_key).get_link(operator, ti_key=ti_key)
