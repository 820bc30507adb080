"""A whole job: its tables side by side on one snapshot, and another try after a passing fault."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tableferry.connect.endpoint import Endpoint, resolve
from tableferry.engine.context import Context, Ends, Lessons, endpoints, open_target, with_source
from tableferry.engine.discovery.gone_tables import report_gone
from tableferry.engine.loading.group_load import GroupLoad, naming
from tableferry.engine.loading.groups import Group, find_commits, find_groups
from tableferry.engine.loading.lanes import Lanes
from tableferry.engine.loading.pieces import drop_spent_pieces
from tableferry.engine.loading.recorder import Outcome, Recorder, as_ours
from tableferry.engine.loading.snapshot_users import SnapshotUsers
from tableferry.engine.planning.chosen_table import ChosenTable
from tableferry.engine.reading import is_large
from tableferry.errors import Cancelled, Conflict, SourceError, TableferryError
from tableferry.job.options import Job, TableRequest
from tableferry.model.modes import mode_named
from tableferry.progress import STOPPED, Cancel, Progress
from tableferry.results import Piece, Report, TableReport, with_report
from tableferry.support.retry import Patience, is_transient, retrying
from tableferry.targets.base import Target, TargetTable

if TYPE_CHECKING:
    from tableferry.engine.capture.capture import Capture

# Setting up a change log makes the snapshot too old, once as a rule.
_MOST_SNAPSHOTS = 4


def run(
    source: object, target: object, job: Job, progress: Progress, cancel: Cancel, piece: Piece | None = None
) -> Report:
    """With a `piece`, the job's one table was split, and is published from what other processes have staged."""
    try:
        source_at, target_at = endpoints(source, target)
    except SourceError as error:  # from a function that was to open it
        with suppress(TableferryError), open_target(resolve(target, "target"), job, cancel) as opened:
            Recorder(job, None, cancel).record_early_failure(opened, error)
        raise
    tries = _Tries(source_at, target_at, job, progress, cancel, piece)
    return retrying(tries.attempt, tries.can_try_again, cancel.sleep, tries.patience)


@contextmanager
def open_context(
    target: Target,
    source_at: Endpoint,
    job: Job,
    progress: Progress,
    cancel: Cancel,
    lessons: Lessons,
    *,
    snapshot: str | None = None,
    lock: Callable[[str], None] | None = None,
) -> Iterator[tuple[Context, Capture | None]]:
    """Open the source, and set up its log if the job reads that. `lock` is as in `Capture.set_up`."""
    for _ in range(_MOST_SNAPSHOTS):
        with with_source(target, source_at, job, cancel, snapshot) as ends:
            context = Context(job, ends, progress, cancel, lessons)
            if not job.reads_log:
                yield context, None
                return
            from tableferry.engine.capture.capture import open_capture  # other runs have no need of NumPy

            with open_capture(context) as capture:
                if not cancel.on_interrupt(partial(capture.set_up, lock)):
                    yield context, capture
                    return
    raise SourceError("The source's tables kept changing while its log was set up. Run again.", transient=True)


class _Tries:
    """A run's attempts, and what each has to know of those before it."""

    def __init__(
        self,
        source_at: Endpoint,
        target_at: Endpoint,
        job: Job,
        progress: Progress,
        cancel: Cancel,
        piece: Piece | None,
    ) -> None:
        self._started = time.monotonic()
        self._source_at = source_at
        self._target_at = target_at
        self._job = job
        self._progress = progress
        self._cancel = cancel
        self._piece = piece
        self._published: dict[str, TableReport] = {}
        self._failed: set[str] = set()  # in the last attempt, though the commit of one may only have lost its reply
        self._recorder = Recorder(job, source_at, cancel)
        self._lessons = Lessons()
        self._has_reached_tables = False
        self.patience = Patience(is_outage=lambda: self._has_reached_tables and self._current is None)
        self._current: Attempt | None = None  # once it has reached its tables

    def attempt(self) -> Report:
        self._current = None
        with open_target(self._target_at, self._job, self._cancel) as target:
            try:
                report = self._copy_into(target)
            except BaseException as error:
                if not (self.can_try_again(error) and self.patience.allows_another(error)):
                    self._record(target, error)
                raise
            self._record(target, None)
        return replace(report, seconds=time.monotonic() - self._started)

    def _copy_into(self, target: Target) -> Report:
        cancel = self._cancel
        snapshot = self._piece["snapshot"] if self._piece else None
        opening = open_context(
            target, self._source_at, self._job, self._progress, cancel, self._lessons, snapshot=snapshot
        )
        with opening as (context, capture):
            ends = context.ends
            again = self._to_copy_again([stored for _, stored in ends.tables])
            attempt = self._current = Attempt(context, again, self._piece, capture)
            self._has_reached_tables = True
            reports = list(map(self._over_all_attempts, cancel.on_interrupt(attempt.run)))
            self._published.update({each.target: each for each in reports if each.status == "copied"})
            self._failed = {each.target for each in reports if each.status == "failed"}
            if attempt.failures:  # while the ends are open, so that a tunnel which has dropped can say so
                raise with_report(attempt.failures, self._report(ends, reports))
        return self._report(ends, reports)

    def _over_all_attempts(self, report: TableReport) -> TableReport:
        did_nothing = report.status in ("skipped", "unchanged")
        return self._published.get(report.target, report) if did_nothing else report

    def _record(self, target: Target, error: BaseException | None) -> None:
        if self._current is not None:
            outcomes = [
                Outcome(self._over_all_attempts(one.report), one.error) for one in self._current.outcomes(error)
            ]
            self._recorder.record_tables(target, self._current.source_name, outcomes)
        elif error is not None:
            self._recorder.record_early_failure(target, error)

    def _report(self, ends: Ends, reports: list[TableReport]) -> Report:
        seconds = time.monotonic() - self._started
        assert self._current is not None
        notes = self._current.notes
        return Report(self._job.run_id, ends.source.identity, ends.target.address, seconds, reports, notes)

    def can_try_again(self, error: BaseException) -> bool:
        is_borrowed = self._source_at.borrowed is not None or self._target_at.borrowed is not None
        # An append cannot be done again at the next attempt's snapshot, as every other published table is.
        has_appended = any(mode_named(each.mode).only_inserts for each in self._published.values())
        return is_transient(error) and not (is_borrowed or has_appended or self._cancel.requested)

    def _to_copy_again(self, tables: Sequence[TargetTable]) -> set[str]:
        """If any table is still to be read, so are those that are published, so that all are of one moment."""
        failed = [stored for stored in tables if stored.name in self._failed]
        if all(stored.has_run for stored in failed):
            return set()
        unconfirmed = {each.name for each in failed if each.last and not mode_named(each.last.mode).only_inserts}
        return self._published.keys() | unconfirmed


class Attempt:
    """All of a job's tables, on one snapshot."""

    def __init__(self, context: Context, again: Collection[str], piece: Piece | None, capture: Capture | None) -> None:
        self._context = context
        self._capture = capture
        self._again = again
        self._piece = piece
        self._snapshot = SnapshotUsers(context.ends.source, (stored.name for _, stored in context.ends.tables))
        self._reports: dict[str, TableReport] = {}
        self._failed: list[Outcome] = []
        self.notes = list(context.ends.notes)
        self.source_name = context.ends.source.given_name or context.ends.source.identity

    @property
    def failures(self) -> list[TableferryError]:
        return [each.error for each in self._failed if each.error]

    def outcomes(self, ending: BaseException | None) -> list[Outcome]:
        """Of every table. `ending` is the error, such as Ctrl-C, of those that the attempt did not finish."""
        ends = self._context.ends
        finished = [Outcome(report) for report in list(self._reports.values()) if report.status != "failed"]
        outcomes = finished + self._failed
        known = {(each.report.source, each.report.target) for each in outcomes}
        tables = [(chosen.label, stored.name, chosen.request) for chosen, stored in ends.tables]
        for label, name, request in tables + [(each.label, each.name, each.request) for each in ends.troubles]:
            if ending is not None and (label, name) not in known:
                outcomes.append(Outcome(TableReport(label, name, "failed", request.mode), as_ours(ending)))
        return outcomes

    def run(self) -> list[TableReport]:
        ends = self._context.ends
        gone = self._gone()
        names = [stored.name for _, stored in ends.tables] + [each.name for each in ends.troubles]
        self._context.progress.queued(names + [report.target for report in gone])
        if self._capture is not None:
            self._capture.read()
            self.notes += self._capture.notes
        to_load = []
        for chosen, stored in ends.tables:
            if self._is_published(chosen, stored):
                self._skip(chosen, stored)
            elif report := self._passed_over(chosen, stored):
                self._snapshot.done_reading(stored.name)
                self._finish(chosen, stored, report)
            else:
                to_load.append((chosen, stored))
        # A large table takes every connection to the source. Small ones mostly wait, so they go side by side.
        small: list[list[Group]] = []
        large: list[list[Group]] = []
        commits = find_commits(find_groups(to_load, ends.troubles))
        # The position in a change log goes with the last commit, which is the one that all the older tables share.
        last = commits.pop() if self._capture is not None and commits else None
        for groups in commits:
            has_large_table = any(is_large(chosen.table) for group in groups for chosen, _ in group.tables)
            (large if has_large_table else small).append(groups)
        with ThreadPoolExecutor(ends.target.concurrency) as threads:
            list(threads.map(self._load, small))
        lanes = Lanes(self._context, large)
        lanes.run(self._load)
        self._load_large(lanes.others)
        if last is not None:
            self._load(last, is_last=True)
        self._advance_past_failures()
        reports = [self._reports[stored.name] for _, stored in ends.tables]
        for each in ends.troubles:
            reports.append(self._fail(each.label, each.name, each.request, naming(each.label, each.error)))
        for report in gone:
            self._reports[report.target] = report
            self._context.progress.finished(report.target, report)
        return reports + gone

    def _gone(self) -> list[TableReport]:
        ends = self._context.ends
        return report_gone(ends.source, self._context.job, ends.target.run_log, self._names())

    def _passed_over(self, chosen: ChosenTable, stored: TargetTable) -> TableReport | None:
        """The report of a table that a subclass does not want loaded. The log has been read by now."""
        return None

    def _names(self) -> set[str]:
        ends = self._context.ends
        return {stored.name for _, stored in ends.tables} | {each.name for each in ends.troubles}

    def _is_published(self, chosen: ChosenTable, stored: TargetTable) -> bool:
        # A position in a change log already makes a second run harmless, and a table left out would lose its place.
        again = stored.name in self._again or self._context.job.repeats(chosen.request) or self._capture is not None
        return stored.has_run and stored.columns is not None and not again

    def _skip(self, chosen: ChosenTable, stored: TargetTable) -> None:
        note = f"Run {self._context.job.run_id!r} has published it already. To load it again, use another run id."
        self._snapshot.done_reading(stored.name)
        try:
            drop_spent_pieces(self._context.ends.target, stored)
        except TableferryError as error:
            self._finish(chosen, stored, naming(chosen.label, error))
        else:
            report = TableReport(chosen.label, stored.name, "skipped", chosen.request.mode, notes=[note])
            self._finish(chosen, stored, report)

    def _advance_past_failures(self) -> None:
        """Or the source would keep its log for as long as a table fails. That table is compared once it is mended."""
        capture = self._capture
        if capture is None or capture.is_committed or self._context.cancel.requested:
            return
        if not any(error.transient or isinstance(error, Conflict) for error in self.failures):
            with self._context.ends.target.transaction([]) as transaction:
                transaction.advance(capture.checkpoint({}))
                transaction.commit()
            capture.confirm()

    def _load_large(self, commits: Sequence[Sequence[Group]]) -> None:
        """A source that is held to one connection goes on to the next while the last is checked and published."""
        ends = self._context.ends
        if ends.source.why_one_connection() is None or ends.target.concurrency == 1:
            for groups in commits:
                self._load(groups)
            return
        loads: list[Future[None]] = []
        with ThreadPoolExecutor(2) as threads:
            for groups in commits:
                if any(load.done() and load.exception() for load in loads):
                    break
                loads.append(threads.submit(self._load, groups))
                self._snapshot.wait_until_read([name for group in groups for name in group.names])
        for load in loads:
            load.result()

    def _load(self, groups: Sequence[Group], context: Context | None = None, is_last: bool = False) -> None:
        done_reading = self._snapshot.done_reading
        results = GroupLoad(groups, context or self._context, self._piece, done_reading, self._capture, is_last).run()
        for group in groups:
            for chosen, stored in group.tables:
                self._finish(chosen, stored, results[stored.name])

    def _finish(self, chosen: ChosenTable, stored: TargetTable, result: TableReport | TableferryError) -> None:
        if isinstance(result, TableReport):
            self._reports[stored.name] = result
            self._context.progress.finished(stored.name, result)
            return
        # Once a run is stopped, whatever else goes wrong comes of that.
        error = Cancelled(STOPPED) if self._context.cancel.requested else result
        self._reports[stored.name] = self._fail(chosen.label, stored.name, chosen.request, error)

    def _fail(self, label: str, name: str, request: TableRequest, error: TableferryError) -> TableReport:
        report = TableReport(label, name, "failed", request.mode, error=str(error))
        self._failed.append(Outcome(report, error))
        self._context.progress.finished(name, report)
        return report
