"""`_tableferry_runs`: what became of each table in each run. Users query it, so it has a version."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from tableferry.errors import TargetError
from tableferry.model.schema import OWN_PREFIX

FORMAT_VERSION = 1
RUNS_TABLE = OWN_PREFIX + "runs"
RUNS_FILE = RUNS_TABLE + ".jsonl"
# How many of each table's newest rows are kept. A file is rewritten whole by every run, so it keeps fewer.
KEPT_IN_A_TABLE = 100
KEPT_IN_A_FILE = 10

# As in a report, and `forgotten`: a user has taken the table out of `status`.
RunStatus = Literal["copied", "unchanged", "skipped", "failed", "gone", "forgotten"]


class TableRun(msgspec.Struct, frozen=True, kw_only=True):
    """One row, whose columns have these names. It holds no value of any table, and no filter."""

    format_version: int = FORMAT_VERSION
    row_id: str
    table_name: str | None  # without its schema. None: the run failed before it reached any table
    status: RunStatus
    run_id: str
    job_id: str | None = None  # the same in every run of these tables from this address
    is_backfill: bool = False
    load_mode: str | None = None
    source_name: str | None = None
    source_table: str | None = None  # None for a query
    source_glob: str | None = None  # by which the job took it, unless it named it
    started_at_utc: datetime  # this and the next are the whole run's
    finished_at_utc: datetime
    row_count: int = 0
    inserted_count: int = 0
    updated_count: int = 0
    deleted_count: int = 0
    error_kind: str | None = None
    error: str | None = None  # an error's `summary`, never its message


def by_table(runs: Iterable[TableRun]) -> dict[str, list[TableRun]]:
    tables = defaultdict(list)
    for run in runs:
        if run.table_name is not None:
            tables[run.table_name].append(run)
    return dict(tables)


def newest(runs: Iterable[TableRun]) -> TableRun | None:
    """If two tables of one run had the same name, the one that failed."""
    return max(runs, key=lambda run: (run.finished_at_utc, run.status == "failed"), default=None)


def pruned(runs: Iterable[TableRun], kept: int) -> list[TableRun]:
    """Oldest first: each table's newest rows, and however old it is, its last of each status."""
    of_table, of_kind = Counter[object](), Counter[object]()
    remaining = []
    for run in sorted(runs, key=lambda run: run.finished_at_utc, reverse=True):
        kind = (run.table_name, run.status, run.is_backfill)
        if of_table[run.table_name] < kept or not of_kind[kind]:
            remaining.append(run)
        of_table[run.table_name] += 1
        of_kind[kind] += 1
    return remaining[::-1]


def encode_lines(runs: Iterable[TableRun]) -> bytes:
    return msgspec.json.Encoder().encode_lines(list(runs))


def decode_lines(data: bytes, where: str) -> list[TableRun]:
    try:
        rows = msgspec.json.Decoder(dict[str, object]).decode_lines(data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _damaged(where, error) from None
    return [from_columns(row, where) for row in rows]


def from_columns(row: dict[str, object], where: str) -> TableRun:
    version = row.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise TargetError(f"{where} was written by a newer tableferry (format {version}). Upgrade tableferry.")
    try:
        run = msgspec.convert(row, TableRun)
    except msgspec.ValidationError as error:
        raise _damaged(where, error) from None
    if run.finished_at_utc.tzinfo is None:
        raise _damaged(where, "a time has no zone")
    return run


def _damaged(where: str, problem: object) -> TargetError:
    return TargetError(f"{where} is not as tableferry wrote it ({problem}). Delete it; the next run starts a new one.")
