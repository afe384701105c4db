"""Treasure Data as a store of tables, whose commits take long enough to wait for elsewhere."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.schema import Schema
from airflow_ferry.core.tables.store import Capabilities, Change, Conflict, StoredTable, TableStore
from airflow_ferry.core.tables.strategies import Append, DeleteInsert, Replace
from airflow_ferry.core.treasure_data import catalog
from airflow_ferry.core.treasure_data.bulk_import import session_name
from airflow_ferry.core.treasure_data.catalog import Table
from airflow_ferry.core.treasure_data.client import Client
from airflow_ferry.core.treasure_data.columns import Field
from airflow_ferry.core.treasure_data.commit import PendingCommit, Progress
from airflow_ferry.core.treasure_data.delete_insert import PendingDeleteInsert
from airflow_ferry.core.treasure_data.errors import TreasureDataError
from airflow_ferry.core.treasure_data.intervals import count_keys
from airflow_ferry.core.treasure_data.run import Run
from airflow_ferry.core.treasure_data.source import column_of
from airflow_ferry.core.treasure_data.submissions import QueryOptions
from airflow_ferry.core.treasure_data.timing import Timing
from airflow_ferry.core.treasure_data.upload import Upload

log = logging.getLogger(__name__)


@dataclass
class TreasureDataTable(StoredTable):
    client: Client
    name: TableName

    def describe(self) -> Schema | None:
        fields = catalog.columns_of(self.client, Table.parse(str(self.name)))
        if fields is None:
            return None
        return Schema(
            tuple(column_of(f.sql_name, f.type) for f in [Field("time", "long"), *fields])
        )


@dataclass(kw_only=True, eq=False)
class TreasureDataStore(TableStore[None]):
    """Takes the one load of a run, whose ledger does the work of a receipt.

    A table is named as `database.table`.
    """

    name = "Treasure Data"
    capabilities = Capabilities(
        strategies=frozenset({Append, Replace, DeleteInsert}),
        keeps_receipts=False,
        keeps_state=False,
        defers_commits=True,
    )
    types = None

    run: Run
    timing: Timing
    query_options: QueryOptions = field(default_factory=QueryOptions)
    """For the jobs that count and delete a table's rows."""
    perform_params: dict[str, Any] = field(default_factory=dict)
    """For the job that checks and converts the rows."""
    _upload: Upload | None = field(default=None, init=False)

    def load_once(self, options: LoadOptions, load: Callable[[], object]) -> dict[str, Any]:
        """Return the move's stats once the rows are in the table. Raises `MustWait` until then.

        :param load: copies the source into this store, with these options. It is called only if
            the ledger has no upload that can still be committed.
        """
        name = self.name_for(options.destination_table, None)
        pending = self._saved(options)
        if not (pending and pending.adopt()):
            pending = self._load(name, options, load)
        while True:
            try:
                stats = pending.resume()
                if not pending.progress.is_outdated:
                    return stats
                had_rows = False
            except Conflict as conflict:
                log.info("%s The rows are sent again.", conflict)
                had_rows = bool(pending.progress.rows)
            pending = self._load(name, options, load)
            if had_rows and not pending.progress.rows:  # A generator, say, can be read only once.
                pending.discard()
                raise TreasureDataError(
                    f"{name} changed during the load, and the source gave no rows when it was read"
                    " again. Nothing was committed. Try again."
                )

    def table(self, name: TableName) -> TreasureDataTable:
        return TreasureDataTable(self.run.client, name)

    def publish(self, changes: Sequence[Change[None]]) -> PendingCommit:
        """Upload the rows. No lock can be had, so it is the commit that checks the columns.

        This saves the ledger on the load's thread, which Airflow's task state store allows.
        """
        (change,) = changes
        (step,) = change.steps
        rows, run = step.rows, self.run
        assert rows is not None
        period = self.timing.period
        assert isinstance(step.strategy, DeleteInsert) == bool(period)
        upload = self._upload = self._upload or self._plan_upload(change.table, rows.options)
        target, existing = upload.target, upload.existing
        earlier = self._saved(rows.options)
        n = earlier.progress.n + 1 if earlier else 0
        is_staged = isinstance(step.strategy, Replace) or existing is None
        stage = catalog.stage_for(run, target, f"stage {n}") if is_staged else None
        session = session_name(run.attempt.key("import", n))
        progress = Progress(
            n, session, str(target), stage and str(stage), run.try_number, run.max_tries
        )
        progress.period = list(period) if period else None
        pending = self._pending(progress, rows.options)
        pending.save()
        try:
            if stage:
                catalog.create_table(run.client, stage)
                catalog.copy_retention(run.client, target, stage)
            pending.session.create(stage or target)
            sent, count = upload.send(rows, session)
            for guard in change.guards:
                guard()
        except Exception:
            pending.discard()
            raise
        fields = [*(existing or []), *sent] if stage else sent
        pending.save(
            phase="uploaded",
            rows=count,
            new_columns={each.name: each.type for each in fields},
            details={each.name: list(each.details) for each in fields if each.details},
            stats=rows.stats.to_json(),
        )
        return pending

    def interrupt(self) -> None:
        if self._upload:
            self._upload.interrupt()

    def _saved(self, options: LoadOptions) -> PendingCommit | None:
        stored = self.run.recall("load")
        return self._pending(Progress(**stored), options) if stored else None

    def _pending(self, progress: Progress, options: LoadOptions) -> PendingCommit:
        run, params = self.run, self.perform_params
        if progress.period:
            return PendingDeleteInsert(run, progress, False, params, self.query_options)
        return PendingCommit(run, progress, options.replaces, params)

    def _load(
        self, name: TableName, options: LoadOptions, load: Callable[[], object]
    ) -> PendingCommit:
        # This may wait for a job, so it comes before the source is opened.
        self._upload = self._plan_upload(name, options)
        load()
        pending = self._saved(options)
        assert pending
        return pending

    def _plan_upload(self, name: TableName, options: LoadOptions) -> Upload:
        """Drop an earlier upload, and find out what the next one must fit."""
        if earlier := self._saved(options):
            earlier.discard()
        run, target, key = self.run, Table.parse(str(name)), options.incremental_key
        existing, counts = catalog.columns_of(run.client, target), None
        if key and existing is not None and not options.immutable_key:
            key = options.renamed(key)
            counts = count_keys(run, target, existing, key, self.query_options, self.timing.period)
        return Upload(run.client, target, existing, self.timing, counts)
