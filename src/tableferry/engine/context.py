"""Opening both ends of a job, and finding what it asks for in them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from tableferry.connect.endpoint import Endpoint, resolve
from tableferry.connect.sites import Site
from tableferry.engine.discovery import verbatim
from tableferry.engine.discovery.choose_columns import Trouble, choose
from tableferry.engine.discovery.gone_tables import taken_before, without_emptied_globs
from tableferry.engine.discovery.mirrored_tables import for_mirror, require_mirroring
from tableferry.engine.discovery.partial_run import require_safe_backfill
from tableferry.engine.discovery.redacted_source import discreet
from tableferry.engine.discovery.target_tables import locate
from tableferry.engine.planning.chosen_table import ChosenTable
from tableferry.errors import Refused, TableferryError, UsageError, before_any_row
from tableferry.job.options import TEXT_OPTIONS, Job, flag
from tableferry.model.modes import mode_named
from tableferry.progress import Cancel, Progress
from tableferry.rows.masks import mask_key
from tableferry.sources import connected_source
from tableferry.sources.base import Source, SourceOptions
from tableferry.support.memory import fit_allocator
from tableferry.support.work_folders import clear_temporary_folders
from tableferry.targets import connected_target
from tableferry.targets.base import Target, TargetOptions, TargetTable

T = TypeVar("T")


@dataclass(frozen=True)
class Ends:
    source: Source
    target: Target
    tables: list[tuple[ChosenTable, TargetTable]]
    troubles: list[Trouble]  # the job's other tables
    moment: datetime  # the one time that the run writes into rows
    notes: Sequence[str] = ()  # on the job as a whole

    def for_each_table(self, work: Callable[[ChosenTable, TargetTable], T]) -> tuple[list[T], list[Trouble]]:
        """The results, and every table that has none. A job of one table fails with it."""
        results, troubles = [], list(self.troubles)
        for chosen, stored in self.tables:
            try:
                results.append(work(chosen, stored))
            except TableferryError as error:
                if error.transient or len(self.tables) + len(self.troubles) == 1:
                    raise
                troubles.append(Trouble(chosen.label, stored.name, chosen.request, error))
        return results, troubles


@dataclass(frozen=True)
class Lessons:
    """What a run's earlier attempts have found out about tables, by their names in the target."""

    out_of_step: set[str] = field(default_factory=set)  # their hashes proved wrong
    faulted: set[str] = field(default_factory=set)  # they met a passing fault


@dataclass(frozen=True)
class Context:
    job: Job
    ends: Ends
    progress: Progress
    cancel: Cancel
    lessons: Lessons = field(default_factory=Lessons)
    # Around the reading of each chunk, where tables share the source's connections.
    turn_to_read: Callable[[], AbstractContextManager[None]] = nullcontext


def endpoints(source: object, target: object) -> tuple[Endpoint, Endpoint]:
    ours, theirs = resolve(source, "source"), resolve(target, "target")
    if ours.borrowed is not None and ours.borrowed is theirs.borrowed:
        raise UsageError("The source and the target need a connection each. Pass two, or functions that open them.")
    if ours.path and theirs.path and ours.path.exists() and theirs.path.exists() and ours.path.samefile(theirs.path):
        raise UsageError(f"{str(ours.path)!r} is both the source and the target. Copy to another file or folder.")
    return ours, theirs


@contextmanager
def open_ends(
    source_at: Endpoint,
    target_at: Endpoint,
    job: Job,
    cancel: Cancel,
    *,
    read_only: bool = False,
    snapshot: str | None = None,
) -> Iterator[Ends]:
    # The target comes first, so that the snapshot is not held while we wait to sign in.
    with (
        open_target(target_at, job, cancel, read_only=read_only) as target,
        with_source(target, source_at, job, cancel, snapshot) as ends,
    ):
        yield ends


@contextmanager
def open_target(target_at: Endpoint, job: Job, cancel: Cancel, *, read_only: bool = False) -> Iterator[Target]:
    fit_allocator()
    clear_temporary_folders()
    keeps_hashes = any(mode_named(request.mode).follows_source for request in job.requests)
    options = TargetOptions(job.run_id, job.schema, job.format, job.workers, read_only, job.spans_schemas, keeps_hashes)
    with connected_target(target_at, options, cancel) as target, cancel.interrupting(target.cancel):
        yield target


@contextmanager
def with_source(target: Target, source_at: Endpoint, job: Job, cancel: Cancel, snapshot: str | None) -> Iterator[Ends]:
    """Open the source too, and find the job's tables at both ends."""
    with open_job_source(source_at, job, cancel, snapshot, slow_target=target.remote) as opened:
        source = discreet(opened, job)
        snapshot_at = datetime.now(UTC)
        # A database's own errors here may quote a query.
        with before_any_row((UsageError, Refused)):
            require_usable(job, target)
            wanted, troubles, notes = choose(source, job, lambda: taken_before(source, job, target.run_log))
        yield replace(find_in_target(source, target, job, wanted, troubles, snapshot_at), notes=notes)


@contextmanager
def open_job_source(
    source_at: Endpoint, job: Job, cancel: Cancel, snapshot: str | None = None, *, slow_target: bool = False
) -> Iterator[Source]:
    workers = job.workers if source_at.borrowed is None else 1
    tables_only = not (job.only_where or any(request.query or request.where for request in job.requests))
    options = SourceOptions(workers, slow_target, snapshot, job.reads_log, tables_only, text=job.text)
    with ExitStack() as stack:
        with before_any_row():
            source = stack.enter_context(connected_source(source_at, options, cancel))
            for option in TEXT_OPTIONS:
                if getattr(job.text, option) not in (None, ()) and not source.reads_text_files:
                    raise UsageError(f"{flag(option)} is for CSV or JSON Lines as the source. Leave it out.")
        stack.enter_context(cancel.interrupting(source.cancel))
        yield source


def find_in_target(
    source: Source, target: Target, job: Job, wanted: list[ChosenTable], troubles: list[Trouble], snapshot_at: datetime
) -> Ends:
    """Pair the tables that were chosen in the source with what the target has."""
    with before_any_row((UsageError, Refused)):
        if wanted:
            troubles = without_emptied_globs(troubles, source, target.run_log)
        tables, troubles = locate(wanted, troubles, target)
        _require_elsewhere(source, [chosen for chosen, _ in tables], target.site([stored for _, stored in tables]))
    for chosen, _ in tables:
        if chosen.request.backfill:
            require_safe_backfill(chosen, target_changes_rows=target.capabilities.changes_rows)
    tables = [(verbatim.for_stored(source, chosen, stored), stored) for chosen, stored in tables]
    tables = [(for_mirror(chosen, stored, target.capabilities, job.log), stored) for chosen, stored in tables]
    return Ends(source, target, tables, troubles, _moment(snapshot_at, tables))


def _moment(now: datetime, tables: Sequence[tuple[ChosenTable, TargetTable]]) -> datetime:
    """A version must end after it began, even if the last run's clock was ahead of this one's."""
    versioned = [stored.last for chosen, stored in tables if chosen.mode.keeps_versions and stored.last]
    return max([now, *(last.loaded_at + timedelta(microseconds=1) for last in versioned)])


def require_usable(job: Job, target: Target) -> None:
    """Refuse the options that cannot work for any table."""
    for request in job.requests:
        mode = mode_named(request.mode, request.deletes)
        if not target.capabilities.supports(mode):
            option = f"--mode {mode.name}" + (f" with --deletes {request.deletes}" if request.deletes else "")
            raise UsageError(
                f"Rows in files cannot be changed, as {option} needs. Use a plain --mode mirror, which rewrites a "
                "table when it has changed, or --mode append with --cursor."
            )
        if request.partition_by and not target.capabilities.partitions:
            raise UsageError(f"{target.address} cannot take --partition-by. Leave it out.")
        if request.compression and not target.capabilities.compresses:
            raise UsageError(f"{target.address} cannot take --compression. Leave it out.")
        if mode.follows_source:
            require_mirroring(target, mode)
    if any("hash" in request.mask.values() for request in job.requests):
        mask_key()


def _require_elsewhere(source: Source, chosen: list[ChosenTable], site: Site) -> None:
    """A copy would destroy the very rows that it reads, if only those that a filter or a mask leaves out."""
    if not site.tables or (found := source.overlap([each.table for each in chosen], site)) is None:
        return
    table, name = found
    label = next(each.label for each in chosen if each.table is table)
    elsewhere = "another --schema" if site.run else "a folder outside the source"
    raise UsageError(
        f"Table {label!r} would be copied onto itself: it reads from where this run writes {name!r}. "
        f"Use {elsewhere}, or another name, as with -t OLD=NEW."
    )
