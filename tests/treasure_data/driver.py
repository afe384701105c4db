"""Takes a task through its deferrals as Airflow does: a new operator for each leg."""

import asyncio
import json
from pkgutil import resolve_name

import pytest

from tests.support.context import task_context


class Killed(BaseException):
    """Stands for the death of a worker: nothing catches it."""


def revive(trigger):
    classpath, arguments = trigger.serialize()
    return resolve_name(classpath)(**json.loads(json.dumps(arguments)))


async def first_event(trigger):
    (event,) = [event async for event in revive(trigger).run()]
    return event.payload


def fire(trigger):
    return asyncio.run(first_event(trigger))


class Task:
    def __init__(self, operator_class, **arguments):
        self.operator_class = operator_class
        self.arguments = arguments
        self.context = task_context()
        self.xcom = self.context["ti"].xcom
        self.triggers = []

    def operator(self):
        return self.operator_class(task_id="task", **self.arguments)

    def defer(self, event=None):
        """Run one leg, which must end in a deferral, and return its trigger."""
        from airflow.sdk.exceptions import TaskDeferred

        with pytest.raises(TaskDeferred) as deferred:
            self.leg(event)
        return deferred.value.trigger

    def defer_past_job(self):
        """Return the trigger that follows the first job, which may end too soon to be awaited."""
        trigger = self.defer()
        return self.defer(fire(trigger)) if trigger.wait.kind == "job" else trigger

    def leg(self, event=None):
        if event is None:
            return self.operator().execute(self.context)
        return self.operator().resume_execution("execute_complete", {"event": event}, self.context)

    def run(self, event=None):
        from airflow.sdk.exceptions import TaskDeferred

        while True:
            try:
                return self.leg(event)
            except TaskDeferred as deferred:
                self.triggers.append(deferred.trigger)
                event = fire(deferred.trigger)

    def retry(self):
        self.context["ti"].try_number += 1
        self.xcom.clear()
        return self

    def clear(self, **changed_arguments):
        self.context["ti"].max_tries += 1
        self.arguments |= changed_arguments
        return self.retry()


def die_after(monkeypatch, path):
    """Kill the worker once, when TD has carried out the next call to this path."""
    from airflow_ferry.core.treasure_data.client import Client

    real = Client.call

    def call(self, request):
        reply = real(self, request)
        if path in request.path:
            monkeypatch.setattr(Client, "call", real)
            raise Killed
        return reply

    monkeypatch.setattr(Client, "call", call)
