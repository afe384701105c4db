"""Factories make jobs by type name. A team's jobs package exports one, called `Factory`."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable
from importlib import import_module
from inspect import isabstract, isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any, Protocol, TypeVar, cast

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.jobs.job import Job, JobId

DEFAULT_PACKAGE = "jobs"
NOOP = "noop"

_LIFE_CYCLE = ("create", "serialize", "deserialize", "run", "stop", "status")

JobClass = TypeVar("JobClass", bound=type[Job])


class UnknownJobType(ConfigError):
    """What a factory raises for a type that it does not make."""

    def __init__(self, job_type: str, known: Iterable[str] = ()) -> None:
        self.job_type = job_type
        self.known = tuple(known)
        super().__init__(job_type, self.known)

    def __str__(self) -> str:
        remedy = suggest(self.job_type, self.known) or " Add it to the jobs package's Factory."
        return f"There is no job type {self.job_type!r}.{remedy}"


class JobFactory(Protocol):
    def make(self, job_id: JobId, /) -> Job:
        """Return a blank job of `job_id.type` without doing any work, or raise UnknownJobType."""


class JobRegistry:
    """A ready factory: `@Factory.register("mysql/start")` above a `Job` class adds a type."""

    def __init__(self) -> None:
        self._classes: dict[str, type[Job]] = {}

    def register(self, job_type: str) -> Callable[[JobClass], JobClass]:
        if not isinstance(job_type, str):
            raise ConfigError('register takes the type\'s name: @Factory.register("mysql/start").')

        def add(job_class: JobClass) -> JobClass:
            if not (isinstance(job_class, type) and issubclass(job_class, Job)):
                raise ConfigError(f"The job type {job_type!r} must be a subclass of Job.")
            if isabstract(job_class):
                raise ConfigError(f"The job type {job_type!r} must have a method run(self, data).")
            if taken := self._classes.get(job_type):
                raise ConfigError(
                    f"The job type {job_type!r} is already {taken.__module__}.{taken.__name__}. "
                    f"Give {job_class.__name__} another type name."
                )
            self._classes[job_type] = job_class
            return job_class

        return add

    def make(self, job_id: JobId) -> Job:
        if job_id.type not in self._classes:
            raise UnknownJobType(job_id.type, self._classes)
        return self._classes[job_id.type](job_id)


class _Noop(Job):
    def run(self, data: dict[str, Any]) -> None:
        pass


def load_factory(package: str) -> JobFactory:
    """Import a jobs package and return its `Factory`."""
    if "/" in package or "\\" in package or package.startswith(".") or package.endswith(".py"):
        raise ConfigError(
            f"The jobs package must be named as in an import, such as jobs or team.jobs, and "
            f"{package!r} is a path."
        )
    try:
        module = import_module(package)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{package}.".startswith(f"{error.name}."):
            raise ConfigError(
                f"The jobs package {package!r} was not found. It must be importable: put it in "
                "the DAGs folder, or install it."
            ) from None
        raise ConfigError(
            f"The jobs package {package!r} must import without an error, but it raised "
            f"{type(error).__name__}: {error}{_origin(error)}"
        ) from error
    if not hasattr(module, "Factory"):
        raise ConfigError(
            f"The jobs package must have a variable named Factory, and {module!r} has none. "
            "Add `Factory = JobRegistry()` to its __init__.py."
        )
    if isinstance(module.Factory, type) or not callable(getattr(module.Factory, "make", None)):
        raise ConfigError(
            f"{package}.Factory must be an object with a method make(job_id), such as "
            f"JobRegistry(), but it is {module.Factory!r}."
        )
    return cast(JobFactory, module.Factory)


def _origin(error: Exception) -> str:
    """Return the line that was being imported when `error` was raised."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    return f" (importing {frames[-1].filename}:{frames[-1].lineno})" if frames else ""


def make_job(factory: JobFactory, job_id: JobId) -> Job:
    """Return a blank job, holding the factory to its side of the bargain."""
    try:
        job: object = factory.make(job_id)
    except UnknownJobType:
        if job_id.type == NOOP:
            return _Noop(job_id)
        raise
    if not isinstance(job, Job):
        raise ConfigError(
            "Factory.make must return an instance of Job or raise UnknownJobType, but for "
            f"{job_id.type!r} it returned {job!r}."
        )
    if getattr(job, "id", None) != job_id:
        raise ConfigError(
            f"A job must keep the id that it is made with, and {job_id.type!r} does not. Make a "
            "new job for each call, and pass that id on to Job.__init__."
        )
    for name in _LIFE_CYCLE:
        method = getattr(job, name)
        if iscoroutinefunction(method) or isgeneratorfunction(method) or isasyncgenfunction(method):
            raise ConfigError(
                f"{name} must be a plain method, and that of {job_id.type!r} is not. Remove "
                "`async` or `yield`; it may call asyncio.run."
            )
    return job


def create_job(factory: JobFactory, job_id: JobId, args: dict[str, Any]) -> bytes:
    """Take a job through the first half of its life. It may add to `args`."""
    job = make_job(factory, job_id)
    job.args = args  # also for a `create` that does not call its base
    before = dict(vars(job))
    job.create(args)
    for name in ("id", "stopped", *_LIFE_CYCLE):
        # Such a value would not reach `run`, or would hide a method there.
        if vars(job).get(name) is not before.get(name):
            raise ConfigError(
                f"A job must keep the `{name}` that it has from Job, and create of "
                f"{job_id.type!r} replaces it. Give your own attribute another name."
            )
    state: object = job.serialize()
    if not isinstance(state, bytes):
        raise ConfigError(
            f"serialize must return bytes, but that of {job_id.type!r} returned "
            f"{type(state).__name__}."
        )
    return state
