"""The tables that a job has loaded, and that its source has since dropped or replaced by views."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from tableferry.engine.discovery.choose_columns import Trouble
from tableferry.engine.discovery.choose_tables import match_tables
from tableferry.engine.discovery.earlier_tables import glob_of, is_excluded, label_fits, means
from tableferry.errors import TargetError
from tableferry.job.options import Job, TableRequest, is_glob
from tableferry.model.modes import mode_named
from tableferry.model.runs import TableRun, by_table, newest
from tableferry.results import TableReport
from tableferry.sources.base import Source
from tableferry.targets.run_log import RunLog

_NOTE = (
    "The source no longer has it, and the target keeps it as it was. If that is as it should be, drop it there, or "
    "exclude it from the job."
)


def report_gone(source: Source, job: Job, run_log: RunLog | None, in_this_run: Collection[str]) -> list[TableReport]:
    """The tables that a glob of this mirror or history would take, had the source not dropped them."""
    requests = [request for request in job.requests if _follows_a_glob(request)]
    if not requests or job.only or job.only_where or run_log is None:
        return []
    candidates = []
    for schema, last in _last_runs(source, run_log):
        name = run_log.names.join(schema, last.table_name or "")
        if name in in_this_run or last.status == "forgotten" or last.source_table is None or is_excluded(job, last):
            continue
        # A label with a dot is of another schema, which a glob with none does not reach.
        reaching = [each for each in requests if "." not in last.source_table or "." in (each.table or "")]
        if request := next((each for each in reaching if means(each, schema, last)), None):
            candidates.append(TableReport(last.source_table, name, "gone", request.mode, notes=[_NOTE]))
    if not candidates:
        return []
    # A view, say, is in the source although no glob takes it.
    by_name = tuple(TableRequest(table=each.source, name=each.target) for each in candidates)
    absent = {each.label for each in match_tables(source, replace(job, requests=by_name, exclude=())).missing}
    kept = run_log.existing([each.target for each in candidates if each.source in absent])
    return [each for each in candidates if each.target in kept]


def taken_before(source: Source, job: Job, run_log: RunLog | None) -> set[str]:
    """The labels of the tables that one of this job's globs took in their last run."""
    if run_log is None:
        return set()
    return {
        last.source_table
        for schema, last in _last_runs(source, run_log)
        if last.source_table
        and last.source_glob
        and last.source_glob == glob_of(job, last.source_table)
        and last.status != "forgotten"
        and any(means(request, schema, last) for request in job.requests)
    }


def without_emptied_globs(troubles: list[Trouble], source: Source, run_log: RunLog | None) -> list[Trouble]:
    """A glob that matches nothing is taken for a typo, unless it has matched tables before."""
    idle = [each for each in troubles if each.may_be_typo and is_glob(each.label) and _follows_a_glob(each.request)]
    if not idle or run_log is None:
        return troubles
    labels = [last.source_table for _, last in _last_runs(source, run_log) if last.source_table]
    emptied = [each for each in idle if any(label_fits(label, each.label) for label in labels)]
    return [each for each in troubles if each not in emptied]


def _follows_a_glob(request: TableRequest) -> bool:
    return mode_named(request.mode).follows_source and not request.query and is_glob(request.table or "*")


def _last_runs(source: Source, run_log: RunLog) -> Iterator[tuple[str, TableRun]]:
    """Of each table that was last run from this source, with its schema."""
    try:
        recorded = run_log.latest_runs()
    except TargetError as error:
        if error.transient:
            raise
        return  # a role that may not read them can still copy
    ours = {source.identity, source.given_name} - {None}
    for schema, runs in recorded.items():
        for of_table in by_table(runs).values():
            if (last := newest(of_table)) and last.source_name in ours:
                yield schema, last
