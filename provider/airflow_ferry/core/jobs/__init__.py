"""Users' own job types, and the request specs that compose them."""

from airflow_ferry.core.jobs.factory import JobFactory, JobRegistry, UnknownJobType
from airflow_ferry.core.jobs.job import Job, JobId

__all__ = ["Job", "JobFactory", "JobId", "JobRegistry", "UnknownJobType"]
