"""The Python door. The engine, and Arrow with it, is imported by the first call."""

import os
from typing import Any, Unpack

from tableferry.job import Options, make_job
from tableferry.progress import Cancel, Progress
from tableferry.results import Plan, Report, Verification


def copy(
    source: object,
    target: object,
    *,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
    **options: Unpack[Options],
) -> Report:
    """Copy tables from `source` to `target`: each a URL, a path, an open connection, or a function that opens one.

    Each table is checked and then published in one step. If any fails, the others still finish, and then a
    `TableferryError` is raised whose `report` says what became of each.
    """
    job = make_job(options)
    from tableferry.engine.run import run

    return run(source, target, job, progress or Progress(), cancel or Cancel())


def plan(source: object, target: object, **options: Unpack[Options]) -> Plan:
    """What `copy` would do with the same arguments. Writes nothing."""
    job = make_job(options)
    from tableferry.engine.preview import preview

    return preview(source, target, job)


def verify(source: object, target: object, *, cancel: Cancel | None = None, **options: Unpack[Options]) -> Verification:
    """Compare the target with the source, cell by cell. Pass the options of the copy. Differences raise nothing."""
    job = make_job(options, only_compares=True)
    from tableferry.engine.verify import verify_job

    return verify_job(source, target, job, cancel or Cancel())


def read_job_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A job file as keyword arguments: `copy(**read_job_file("ferry.yaml"))`."""
    from tableferry import jobfile

    return jobfile.read(path)
