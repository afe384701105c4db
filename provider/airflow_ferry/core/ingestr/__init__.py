"""Runs the user's own `ingestr` program. Ferry neither ships it nor imports it."""

from airflow_ferry.core.ingestr.program import Program
from airflow_ferry.core.ingestr.request import Request
from airflow_ferry.core.ingestr.run import IngestrFailed, Run

__all__ = ["IngestrFailed", "Program", "Request", "Run"]
