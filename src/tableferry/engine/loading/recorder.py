"""Writing a run's outcome to its target. Nothing that goes wrong here fails the run."""

import logging
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import structs

from tableferry.connect.endpoint import Endpoint
from tableferry.engine.discovery.earlier_tables import glob_of
from tableferry.errors import Cancelled, TableferryError, UsageError
from tableferry.job.options import Job
from tableferry.model.records import digest
from tableferry.model.runs import TableRun
from tableferry.progress import Cancel
from tableferry.results import TableReport
from tableferry.targets.base import Target
from tableferry.targets.run_log import RunLog

log = logging.getLogger(__name__)

# A target that has failed the run may never answer, and a user who has pressed Ctrl-C is waiting.
_SECONDS_TO_WAIT = 60
_SECONDS_TO_WAIT_WHEN_STOPPED = 5
_LONGEST_TEXT = 2000


class Outcome(NamedTuple):
    report: TableReport
    error: TableferryError | None = None


class Recorder:
    def __init__(self, job: Job, source_at: Endpoint | None, cancel: Cancel) -> None:
        """There is no `source_at` if the caller's function has failed to open the source."""
        self._job = job
        self._cancel = cancel
        self._source_address = str(source_at or "the caller's connection")
        has_url = source_at is not None and source_at.borrowed is None and source_at.opener is None
        address = (source_at.name or str(source_at)) if source_at and has_url else None
        # Without filters or queries, which a scheduler may change for every run.
        self._job_id = digest(ascii([address, *((each.table, each.name, each.schema) for each in job.requests)]))

    def record_tables(self, target: Target, source: str, outcomes: Sequence[Outcome]) -> None:
        has_failed = any(each.error for each in outcomes)
        self._write(target, lambda run_log: self._append_tables(run_log, source, outcomes), has_failed)

    def record_early_failure(self, target: Target, error: BaseException) -> None:
        """As one row with no table. `status` counts it against the tables that the job has loaded before."""
        self._write(target, lambda run_log: self._append_early_failure(run_log, as_ours(error)), has_failed=True)

    def _write(self, target: Target, append: Callable[[RunLog], None], has_failed: bool) -> None:
        def write() -> None:
            try:
                if (run_log := target.run_log) is not None:
                    append(run_log)
            except Exception as failure:
                # Beside a run's own error, this would most often only repeat it.
                level = logging.DEBUG if has_failed else logging.WARNING
                log.log(level, "This run is not in _tableferry_runs, so `tableferry status` will miss it. %s", failure)
            finally:
                ended.set()

        ended = threading.Event()
        try:
            threading.Thread(target=write, daemon=True).start()
            ended.wait(_SECONDS_TO_WAIT_WHEN_STOPPED if self._cancel.requested else _SECONDS_TO_WAIT)
        except KeyboardInterrupt:
            ended.wait(_SECONDS_TO_WAIT_WHEN_STOPPED)  # or else the target is closed under a half-written record
            raise
        finally:
            if not ended.is_set():
                log.warning("The target is slow to answer, so this run may not be in _tableferry_runs.")
                threading.Thread(target=target.cancel, daemon=True).start()

    def _append_tables(self, run_log: RunLog, source: str, outcomes: Sequence[Outcome]) -> None:
        shared = self._new_row(source)
        queries = {request.name for request in self._job.requests if request.query}
        runs = defaultdict(list)
        for report, error in outcomes:
            schema, table = run_log.names.split(report.target)
            glob = glob_of(self._job, report.source)
            run = structs.replace(
                _with_error(shared, error),
                row_id=uuid.uuid4().hex,
                table_name=_storable(table),
                status=report.status,
                load_mode=report.mode,
                source_table=None if report.source in queries else _storable(report.source),
                source_glob=glob and _storable(glob),
                row_count=report.rows,
                inserted_count=report.inserted,
                updated_count=report.updated,
                deleted_count=report.deleted,
            )
            runs[schema].append(run)
        is_wrong_usage = all(isinstance(error, UsageError) for _, error in outcomes)
        run_log.append(runs, may_start=not is_wrong_usage)

    def _append_early_failure(self, run_log: RunLog, error: TableferryError) -> None:
        is_wrong_usage = isinstance(error, UsageError)
        run = _with_error(self._new_row(self._source_address), error)
        if self._job.only or self._job.only_where:
            if is_wrong_usage:  # a slip at the keyboard says nothing about the job
                return
            run = structs.replace(run, job_id=None)
        schemas = []
        if run_log.names.spans_schemas:  # only the source could say which they are now
            earlier = run_log.latest_runs()
            schemas = [schema for schema, runs in earlier.items() if any(each.job_id == self._job_id for each in runs)]
        runs = {schema: [run] for schema in schemas or [run_log.names.default_schema]}
        run_log.append(runs, may_start=not is_wrong_usage)

    def _new_row(self, source: str) -> TableRun:
        return TableRun(
            row_id=uuid.uuid4().hex,
            table_name=None,
            status="failed",
            run_id=self._job.run_id,
            job_id=self._job_id,
            is_backfill=self._job.only_where is not None,
            source_name=_storable(source),
            started_at_utc=self._job.started_at,
            finished_at_utc=datetime.now(UTC),
        )


def as_ours(error: BaseException) -> TableferryError:
    """Of any other exception, only the class is known to hold no value."""
    if isinstance(error, TableferryError):
        return error
    if not isinstance(error, Exception):  # Ctrl-C, or a scheduler's timeout
        return Cancelled(Cancelled.default_summary)
    summary = f"The run ended with an unexpected {type(error).__name__}."
    return TableferryError(summary, summary=summary)


def _with_error(run: TableRun, error: TableferryError | None) -> TableRun:
    if error is None:
        return run
    return structs.replace(run, error_kind=type(error).__name__, error=_storable(error.summary))


def _storable(text: str) -> str:
    """A name may be why its table failed: too long, or with a NUL or half a character in it."""
    return text[:_LONGEST_TEXT].encode(errors="backslashreplace").decode().replace("\0", "\\x00")
