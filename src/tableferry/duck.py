"""What every use of DuckDB needs: opening a file, and moving Arrow batches in and out in bounded memory."""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from tableferry.errors import TableferryError, TargetError

# DuckDB would otherwise take 80% of the machine's memory before it spills to disk.
_MEGABYTES = 256
_MEGABYTES_A_THREAD = 48
_ROWS_A_BATCH = 65_536


def settings(threads: int) -> dict[str, str]:
    return {
        "threads": str(threads),
        "memory_limit": f"{_MEGABYTES + _MEGABYTES_A_THREAD * threads}MB",
        "autoinstall_known_extensions": "false",
    }


def database_name(path: Path) -> str:
    """What DuckDB calls the database in this file."""
    stem = next((part for part in path.name.split(".") if part), path.name)
    return stem + "_db" if stem in ("main", "temp", "system") else stem


def open_file(path: Path, parameters: Mapping[str, str], read_only: bool, threads: int) -> duckdb.DuckDBPyConnection:
    try:
        if not read_only:
            path.parent.mkdir(parents=True, exist_ok=True)
        return duckdb.connect(os.fspath(path), read_only, {**settings(threads), **parameters})
    except duckdb.ConnectionException:
        # This process has the file open with other settings, which are its owner's choice.
        return duckdb.connect(os.fspath(path))
    except OSError as error:
        raise TargetError(f"Cannot make the folder {str(path.parent)!r}: {error.strerror}.") from None


@contextmanager
def errors(ours: type[TableferryError]) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        text = str(error).partition("\n")[0]
        if locked := re.search(r'Could not set lock on file "(.*?)".*?(\(PID \d+\))?(?: by user.*|\. See.*)?$', text):
            text = (
                f"{locked[1]} is locked by another program {locked[2] or ''}".rstrip()
                + ". Close it there, and run again."
            )
        elif isinstance(error, duckdb.OutOfMemoryException):
            text += " Give DuckDB more, as in duckdb:///FILE?memory_limit=2GB."
        raise ours(
            text if locked else f"DuckDB: {text}", transient=isinstance(error, duckdb.TransactionException)
        ) from None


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
        for batch in connection.sql(statement).to_arrow_reader(_ROWS_A_BATCH):
            yield batch.rename_columns(schema.names).cast(schema)
    except OSError as error:  # how Arrow passes on DuckDB's errors
        raise duckdb.Error(str(error)) from None
