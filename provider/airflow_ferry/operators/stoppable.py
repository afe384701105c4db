"""The base of every operator whose work can be stopped."""

from __future__ import annotations

from functools import cached_property

from airflow.sdk import BaseOperator

from airflow_ferry.core.mover import StopSignal


class StoppableOperator(BaseOperator):
    """An operator whose kill is passed on to the work that it does."""

    # Made on first use, not in `__init__`: `dag.test()` runs each try on a shallow copy of one
    # operator, so a try that timed out would stop all later ones.
    @cached_property
    def stop_signal(self) -> StopSignal:
        return StopSignal()

    def on_kill(self) -> None:
        self.stop_signal.set()
