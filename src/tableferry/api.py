"""The Python door. The engine, and Arrow with it, is imported by the first call."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from tableferry.errors import UsageError, unchained
from tableferry.job.durations import parse_duration
from tableferry.job.options import Job, Options, make_job, split_names
from tableferry.progress import Cancel, Progress
from tableferry.results import Piece, Plan, Release, Report, Verification

if TYPE_CHECKING:
    from tableferry.model.checks import CheckReport, CheckResult
    from tableferry.model.status import Status


@unchained()
def copy(
    source: object,
    target: object,
    *,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
    rerun: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Copy tables from `source` to `target`: each a URL, a path, an open connection, or a function that opens one.

    Each table is checked and then published in one step. If any fails, the others still finish, and then a
    `TableferryError` is raised whose `report` says what became of each.

    A table that this `run_id` has published is skipped. With `rerun` that holds only for an append.
    """
    job = make_job(options, rerun=rerun)
    from tableferry.engine.copy import run

    return run(source, target, job, progress or Progress(), cancel or Cancel())


@unchained()
def follow(
    source: object,
    target: object,
    *,
    interval: str | timedelta | None = None,
    on_cycle: Callable[[Report], object] | None = None,
    cancel: Cancel | None = None,
    **options: Unpack[Options],
) -> None:
    """`copy` with `log=True`, again at every `interval`. It returns when `cancel` is called.

    It raises only what keeps it from starting. After that it outlasts any failure, and logs it. `on_cycle` is given the
    report of each cycle that commits.
    """
    job = make_job(options)
    _require_followable(job, options)
    pause = None if interval is None else parse_duration(interval, "--interval")
    from tableferry.engine.follow import follower

    follower.follow(source, target, job, pause, on_cycle, cancel or Cancel())


def _require_followable(job: Job, options: Options) -> None:
    rules = [
        (not job.log, "--follow needs --log, with --mode mirror or --mode history."),
        (options.get("run_id"), "With --follow, each cycle has a run id of its own. Leave out --run-id."),
        (job.verify, "With --follow, --verify would scan every table in each cycle. Run `tableferry verify` apart."),
        (job.only or job.only_where, "--follow runs all of a job. Leave out --table and --where."),
        (
            any(request.full_refresh for request in job.requests),
            "With --follow, --full-refresh would load everything in each cycle. Run once with it, and then follow.",
        ),
    ]
    for broken, message in rules:
        if broken:
            raise UsageError(message)


@unchained()
def release(source: object, target: object, *, reader: str | None = None, **options: Unpack[Options]) -> Release:
    """Drop what the source keeps for its change log's readers in this target, and their checkpoints. No table changes.

    Given a job, as in `release(**read_job_file("ferry.yaml"))`, or the name of a `reader`, it drops only that one.
    """
    job = make_job(options)
    is_about_job = any(options.get(name) for name in ("tables", "query", "exclude", "log"))
    from tableferry.engine.capture import release

    return release.release(source, target, job, is_about_job, reader)


@unchained()
def plan(source: object, target: object, **options: Unpack[Options]) -> Plan:
    """What `copy` would do with the same arguments. Writes nothing."""
    job = make_job(options)
    from tableferry.engine.plan import preview

    return preview(source, target, job)


@unchained()
def check(
    source: object,
    target: object,
    *,
    on_result: Callable[[CheckResult], object] | None = None,
    cancel: Cancel | None = None,
    **options: Unpack[Options],
) -> CheckReport:
    """Try all that `copy` would need with the same arguments, on a few rows. What fails raises nothing.

    It writes nothing to the source, and in the target only a scratch table, which it drops. `on_result` is given each
    result as it comes.
    """
    job = make_job(options)
    from tableferry.engine.check import run

    return run.check(source, target, job, cancel or Cancel(), on_result)


@unchained()
def verify(source: object, target: object, *, cancel: Cancel | None = None, **options: Unpack[Options]) -> Verification:
    """Compare the target with the source, cell by cell. Pass the options of the copy. Differences raise nothing."""
    job = make_job(options, only_compares=True)
    from tableferry.engine.verify import verify_job

    return verify_job(source, target, job, cancel or Cancel())


@unchained()
def status(
    target: object,
    *,
    max_age: str | timedelta | None = None,
    forget: str | Sequence[str] | None = None,
    source: object = None,
    **options: Unpack[Options],
) -> Status:
    """Each table's last success, change and error, as the target has recorded them. Failing tables raise nothing.

    It covers every schema, or the one named `schema`. Given a job, as in `status(**read_job_file("ferry.yaml"))`, it
    covers that job's tables. The `source` is opened only for a job with `log`, to ask how far behind that is, and not
    if it is empty. A table whose last success is older than `max_age` is stale. The tables named in `forget` are left
    out from now on, until they are run again.
    """
    job = make_job(options)
    is_about_job = source is not None or any(options.get(name) for name in ("tables", "query", "exclude"))
    longest = None if max_age is None else parse_duration(max_age, "--max-age")
    forgotten = split_names(forget) if isinstance(forget, str) else list(forget or ())
    from tableferry.engine.status.reader import Question, read_status

    return read_status(target, Question(job, is_about_job, longest, forgotten, source if job.log else None))


@unchained()
def read_job_file(path: str | os.PathLike[str], /, **overrides: Any) -> dict[str, Any]:
    """A job file as keyword arguments: `copy(**read_job_file("ferry.yaml"))`.

    Each of `overrides` takes the place of the file's key, whose variables then need not be set. None leaves it out.
    """
    from tableferry.job import yaml_file

    return yaml_file.read(path, overrides)


@unchained()
def list_tables(source: object, **options: Unpack[Options]) -> list[dict[str, Any]]:
    """One entry for each table or query that the options choose, with its own options: `copy(tables=[entry])`."""
    job = make_job(options)
    if job.log:
        raise UsageError(
            "A job with --log cannot be taken apart: each table would need a slot, and read the whole log. "
            "Copy all its tables in one task, or leave out --log."
        )
    from tableferry.engine.list_tables import list_entries

    return list_entries(source, job)


@unchained()
def split(
    source: object,
    target: object,
    count: int,
    *,
    cancel: Cancel | None = None,
    rerun: bool = False,
    **options: Unpack[Options],
) -> list[Piece]:
    """Cut one large table into up to `count` pieces, for `stage_piece` in any processes and then `publish_pieces`.

    Pass all three the same options, with a `run_id`. There are no pieces if the table is too small to cut, or if only
    its changes need copying; `publish_pieces` then does the whole copy.
    """
    job = _split_job(options, rerun)
    from tableferry.engine import split

    return split.split(source, target, job, count, cancel or Cancel())


@unchained()
def stage_piece(
    source: object,
    target: object,
    piece: Piece,
    *,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
    **options: Unpack[Options],
) -> int:
    """Load and check one piece, out of sight, and return its rows. Calling it again changes nothing."""
    job = _split_job(options)
    from tableferry.engine import split

    return split.stage_piece(source, target, job, piece, progress or Progress(), cancel or Cancel())


@unchained()
def publish_pieces(
    source: object,
    target: object,
    pieces: Sequence[Piece],
    *,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
    rerun: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Publish the pieces as one table, in one step. Any that is missing is staged first."""
    job = _split_job(options, rerun)
    from tableferry.engine.copy import run

    return run(source, target, job, progress or Progress(), cancel or Cancel(), pieces[0] if pieces else None)


def _split_job(options: Options, rerun: bool = False) -> Job:
    if not options.get("run_id"):
        raise UsageError("The steps of a split load find one another's pieces by run_id. Give them all the same one.")
    job = make_job(options, rerun=rerun)
    if job.log:
        raise UsageError(
            "A load with --log cannot be split. Copy in one task, with more --workers. Or make the first load "
            "without --log, and then add it: the table is taken over, and not sent again."
        )
    return job
