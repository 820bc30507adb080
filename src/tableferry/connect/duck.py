"""What every use of DuckDB needs: opening a file, and moving Arrow batches in and out in bounded memory."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa

from tableferry.errors import Quote, TableferryError, coded
from tableferry.rows.batches import BATCH_BYTES, evened
from tableferry.support import container

# DuckDB would otherwise take 80% of the machine's memory before it spills to disk.
_MEGABYTES = 184
_MEGABYTES_A_THREAD = 48
_FEWEST_BYTES = 160_000_000
# Each thread holds a few blocks of every column, and cannot spill them.
_BYTES_A_COLUMN = 750_000
# DuckDB scans this many rows at once, whatever their size.
VECTOR_ROWS = 2048
ROW_GROUP_ROWS = 60 * VECTOR_ROWS
SCAN_BYTES = 32 << 20
_MOST_STRETCHES = 3840  # in a row group, as each is a query
_STRING_BYTES = "SELECT coalesce(sum(CAST(stats.total_string_length AS BIGINT)), 0) FROM pragma_storage_info('{}')"
_ROW_GROUPS = """
SELECT coalesce(min(rows) FILTER (is_first_null_mask), 0), sum(total), sum(longest) FROM (
    SELECT row_group_id, sum(count) AS rows, coalesce(sum(CAST(stats.total_string_length AS BIGINT)), 0) AS total,
           coalesce(max(CAST(stats.max_string_length AS BIGINT)), 0) AS longest,
           column_path = '[0, 0]' AS is_first_null_mask
    FROM pragma_storage_info('{}') GROUP BY row_group_id, column_path)
GROUP BY row_group_id ORDER BY row_group_id"""
_KIND_OF_ERROR = re.compile(r"([A-Za-z ]+) Error(?=:)")
_NAMES_NO_VALUE = {"Binder", "Catalog", "Connection", "INTERRUPT", "IO", "Out of Memory", "Parser", "Permission"}
_NO_MEMORY = re.compile(r"Out of Memory|failed to pin block|(could not|failed to) allocate")
# DuckDB calls it a lack of memory when its spill folder is full.
_NO_ROOM = re.compile(r"No space left|File too large|quota exceeded|failed to offload")


class LongGroup(NamedTuple):
    """A row group with so many long values that a plain scan would hold too much of it."""

    rowids: range
    longest_row: int
    vector_bytes: int

    @property
    def stretch_rows(self) -> int:
        return max(BATCH_BYTES // self.longest_row, math.ceil(len(self.rowids) / _MOST_STRETCHES), 1)

    @property
    def stretch_bytes(self) -> int:
        return min(self.stretch_rows * self.longest_row, self.vector_bytes)


@cache
def memory_bytes(threads: int) -> int:
    usual = (_MEGABYTES + _MEGABYTES_A_THREAD * threads) * 1_000_000
    # The rest of a small container is for the libraries, the batches in flight and the comparing of rows.
    return min(usual, max(container.usable_memory() // 3, _FEWEST_BYTES))


def width_bytes(columns: int, threads: int) -> int:
    """The least limit for a table of this many columns."""
    return columns * threads * _BYTES_A_COLUMN


def sets_limit(parameters: Collection[str]) -> bool:
    return not {"memory_limit", "max_memory"}.isdisjoint(parameters)


def raise_limit(connection: duckdb.DuckDBPyConnection, wanted: int) -> None:
    """But not past what DuckDB would allow itself on this machine."""
    with duckdb.connect() as unlimited, connection.cursor() as cursor:
        cursor.execute(f"SET memory_limit = '{max(_limit_of(cursor), min(wanted, _limit_of(unlimited)))}B'")


def fit_columns(connection: duckdb.DuckDBPyConnection, columns: int, threads: int, usual_limit: int) -> None:
    """For a database that works on one table at a time."""
    if (needed := width_bytes(columns, threads)) > usual_limit:
        raise_limit(connection, needed)


def _limit_of(connection: duckdb.DuckDBPyConnection) -> int:
    return int(connection.sql("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()[0][0])


def settings(threads: int) -> dict[str, str]:
    return {
        "threads": str(threads),
        "memory_limit": f"{memory_bytes(threads)}B",
        "autoinstall_known_extensions": "false",
        # A row group is written as it fills, while it is still in the processor's cache.
        "write_buffer_row_group_count": "1",
        # Packing long values takes most of a load, on one core, and to read one of them DuckDB unpacks 2,048.
        "zstd_min_string_length": str(2**31 - 1),
        # A commit that is followed by a checkpoint need not go to the log first.
        "auto_checkpoint_skip_wal_threshold": "0",
    }


def database_name(path: Path) -> str:
    """What DuckDB calls the database in this file."""
    stem = next((part for part in path.name.split(".") if part), path.name)
    return stem + "_db" if stem in ("main", "temp", "system") else stem


def open_file(path: Path, parameters: Mapping[str, str], read_only: bool, threads: int) -> duckdb.DuckDBPyConnection:
    try:
        return duckdb.connect(os.fspath(path), read_only, {**settings(threads), **parameters})
    except duckdb.ConnectionException:
        # This process has the file open with other settings, which are its owner's choice.
        return duckdb.connect(os.fspath(path))


def long_groups(connection: duckdb.DuckDBPyConnection, relation: str) -> list[LongGroup]:
    """Of a quoted table, by DuckDB's statistics."""
    escaped = relation.replace("'", "''")
    # Most tables are settled by this, which takes half as long to plan.
    if connection.execute(_STRING_BYTES.format(escaped)).fetchall()[0][0] <= SCAN_BYTES:
        return []
    groups = connection.execute(_ROW_GROUPS.format(escaped)).fetchall()
    found: list[LongGroup] = []
    if all(min(total, longest * VECTOR_ROWS) <= SCAN_BYTES for _, total, longest in groups):
        return found
    start = 0
    for rows, total, longest in groups:
        # Groups that were deleted whole leave gaps in the ids.
        for (first,) in connection.execute(f"SELECT rowid FROM {relation} WHERE rowid >= {start} LIMIT 1").fetchall():
            start = first
        if (held := min(total, longest * VECTOR_ROWS)) > SCAN_BYTES:
            found.append(LongGroup(range(start, start + rows), longest, held))
        start += rows
    return found


def cuts(groups: Iterable[LongGroup]) -> list[int]:
    """Row ids between which a scan stays small."""
    found: set[int] = set()
    for group in groups:
        found.update(group.rowids[:: group.stretch_rows], [group.rowids.stop])
    return sorted(found)


@contextmanager
def errors(
    ours: type[TableferryError],
    for_memory: str = "Give DuckDB more, as in duckdb:///FILE?memory_limit=2GB.",
    for_room: str = "Make room on that disk, and run again.",
    allow_more: Callable[[], bool] | None = None,
) -> Iterator[None]:
    """`allow_more` is called if memory runs out, and says whether another try will have more."""
    try:
        yield
    except duckdb.Error as error:
        text, passing = str(error).partition("\n")[0], isinstance(error, duckdb.TransactionException)
        if locked := re.search(r'Could not set lock on file "(.*?)".*?(\(PID \d+\))?(?: by user.*|\. See.*)?$', text):
            text = (
                f"{locked[1]} is locked by another program {locked[2] or ''}".rstrip()
                + ". Close it there, and run again."
            )
        elif _NO_ROOM.search(text):
            text, passing = f"{text.rstrip('.')}. {for_room}", False
        elif _NO_MEMORY.search(text):
            if allow_more and allow_more():
                summary = coded(type(error).__name__)
                raise ours("DuckDB needs more memory. Run again.", transient=True, summary=summary) from None
            text, passing = f"{text.rstrip('.')}. {for_memory}", False
        kind = _KIND_OF_ERROR.match(text)
        is_harmless = locked or (kind and kind[1] in _NAMES_NO_VALUE)
        quote = None if is_harmless else Quote(text, kind[0] if kind else type(error).__name__)
        message = text if locked else f"DuckDB: {text}"
        raise ours(message, transient=passing, quote=quote, summary=coded(type(error).__name__)) from None


class _Stream:
    """Offers only the C stream interface. DuckDB scans a pyarrow reader through a dataset, which reads far ahead."""

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        self._schema = schema
        self._batches = batches
        self.failure: BaseException | None = None

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._watched()).__arrow_c_stream__()

    def _watched(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._batches
        except Exception as error:
            self.failure = error
            raise


@contextmanager
def reading(
    connection: duckdb.DuckDBPyConnection, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[None]:
    """Let one statement select the batches from `name`. An error among them is raised as itself."""
    stream = _Stream(schema, batches)
    connection.register(name, stream)
    try:
        yield
    except duckdb.Error:
        if stream.failure is not None:
            raise stream.failure from None
        raise
    finally:
        with suppress(duckdb.Error):  # an aborted transaction takes the view with it
            connection.unregister(name)


def batches(
    connection: duckdb.DuckDBPyConnection, statement: str, schema: pa.Schema
) -> Generator[pa.RecordBatch, None, None]:
    """A result, whose columns are those of `schema` but for their names and Arrow's several forms of a type."""
    try:
        for batch in evened(connection.sql(statement).to_arrow_reader(VECTOR_ROWS)):
            yield batch.rename_columns(schema.names).cast(schema)
    except OSError as error:  # how Arrow passes on DuckDB's errors
        raise duckdb.Error(str(error)) from None
