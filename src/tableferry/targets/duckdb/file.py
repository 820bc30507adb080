"""Looking after a DuckDB file that we open ourselves: making it, clearing up beside it, and its settings."""

from __future__ import annotations

import logging
import os
import shutil
import threading
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from heapq import nlargest
from pathlib import Path

import duckdb
import pyarrow as pa

from tableferry.connect import duck
from tableferry.errors import TargetError
from tableferry.model.runs import RUNS_TABLE
from tableferry.model.schema import OWN_PREFIX
from tableferry.support import container, work_folders

_DRAFT = ".tableferry-"
_HEADROOM = 1.25  # for blocks that the values do not fill
_STEP_BYTES = 128 << 20
_LONG_TEXT_BYTES = 4096
_LONGEST_ROW_IN_RANGES = 1 << 20
_MOST_LOGGED_BYTES = 16 << 20  # DuckDB's own threshold for a checkpoint
_SIGNS_OF_USE = """
SELECT 1 FROM duckdb_tables() WHERE table_name NOT IN (?, ?)
UNION ALL SELECT 1 FROM duckdb_views() WHERE NOT internal AND NOT temporary
UNION ALL SELECT 1 FROM duckdb_connection_count() WHERE count > 1
"""

log = logging.getLogger(__name__)


def open_target(
    path: Path, parameters: Mapping[str, str], read_only: bool, threads: int
) -> tuple[duckdb.DuckDBPyConnection, bool]:
    """Also says whether this call made the file."""
    if read_only:
        # A scan needs little, and `verify` runs a second DuckDB beside this one.
        half = {"memory_limit": f"{duck.memory_bytes(threads) // 2}B"}
        return duck.open_file(path, {**half, **parameters}, True, threads), False
    with _errors(path):
        for folder in work_folders.abandoned_folders(path.parent, _DRAFT):
            shutil.rmtree(folder, ignore_errors=True)
        is_made = not path.exists() and _create(path, parameters)
    connection = duck.open_file(path, parameters, False, threads)
    _clear_spill(path)
    return connection, is_made


def remove_if_unused(path: Path, database: duckdb.DuckDBPyConnection) -> None:
    """For a file that a run has made. While it is open, no other process can be using it."""
    with suppress(duckdb.Error, OSError):  # an error here would hide the one that failed the run
        if not database.sql(_SIGNS_OF_USE, params=[OWN_PREFIX + "loads", RUNS_TABLE]).fetchall():
            database.execute("CHECKPOINT")
            path.unlink()


def _create(path: Path, parameters: Mapping[str, str]) -> bool:
    """Aside, because DuckDB never again opens a file whose header a crash or a full disk has cut short."""
    with work_folders.held_folder(path.parent, _DRAFT) as folder:
        draft = folder / path.name
        duck.open_file(draft, parameters, False, 1).close()
        with work_folders.locked(path.parent):
            if path.exists():
                return False
            path.with_name(path.name + ".wal").unlink(missing_ok=True)  # of a file that was deleted
            draft.rename(path)
    return True


def _clear_spill(path: Path) -> None:
    """DuckDB leaves a killed process's files there. We hold the lock, so only this process can be using any."""
    folder = path.with_name(path.name + ".tmp")
    files = list(folder.glob("duckdb_temp_*"))
    if not any(f"_{os.getpid()}_" in file.name for file in files):
        with suppress(OSError):
            for file in files:
                file.unlink()
            folder.rmdir()


@contextmanager
def _errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise TargetError(f"Cannot make {path}: {cause}. Check the folder's permissions and free space.") from None


def has_long_texts(batch: pa.RecordBatch) -> bool:
    return any(array.nbytes > _LONG_TEXT_BYTES * len(array) for array in batch.columns)


# By file, the limit for this process's next tries, once a lower one was too little.
_NEEDED_BYTES: dict[Path, int] = {}


class Tuner:
    """DuckDB plans by the number of rows, whatever their size. This fits its settings to long and wide ones."""

    def __init__(
        self, database: duckdb.DuckDBPyConnection, file: Path, threads: int, users_settings: Collection[str]
    ) -> None:
        self._database = database
        self._file = file
        self._threads = threads
        self._may_raise_limit = not duck.sets_limit(users_settings)
        self._lock = threading.Lock()
        self._only_fills = True  # nothing has been joined or read
        self._works_in_ranges = True  # no statement has to join or return many long values at once
        self._for_deletes = 0
        self._long_text_loads = 0
        self._is_compression_off = False
        self._for_columns: Counter[str] = Counter()  # bytes, by table
        self._for_stored_rows: Counter[str] = Counter()  # which are scanned
        self._for_moving_rows: Counter[str] = Counter()  # which are loaded or read
        self._usual_limit = self._limit = duck.memory_bytes(threads)
        if self._may_raise_limit and file in _NEEDED_BYTES:
            self._limit = _NEEDED_BYTES[file]
            duck.raise_limit(database, self._limit)

    def allow_more_next_time(self) -> bool:
        """After DuckDB ran out of memory: whether the limit is ours, and the machine has room for twice as much."""
        if not self._may_raise_limit or 2 * self._limit > container.usable_memory() * 2 // 3:
            return False
        with self._lock, suppress(duckdb.Error):  # a failed checkpoint closes the database
            self._limit = _NEEDED_BYTES[self._file] = 2 * self._limit
            duck.raise_limit(self._database, self._limit)  # for a commit that is tried again with the same rows
        return True

    @contextmanager
    def committing(self, loaded_bytes: int) -> Iterator[None]:
        """Has a large commit go straight into the file. Long rows would be written twice: first to the log."""
        if loaded_bytes <= _MOST_LOGGED_BYTES:
            yield
            return
        with self._lock, self._database.cursor() as cursor:
            ((usual,),) = cursor.sql("SELECT current_setting('checkpoint_threshold')").fetchall()
            cursor.execute("SET checkpoint_threshold = '0B'")
            try:
                yield
            finally:
                with suppress(duckdb.Error):  # a failed checkpoint closes the database, and its error says why
                    cursor.execute("SET checkpoint_threshold = ?", [usual])

    @contextmanager
    def storing_long_texts(self) -> Iterator[None]:
        """DuckDB's usual compression of text takes eight times as long on long values. The setting is the file's."""
        with self._lock, self._database.cursor() as cursor:
            cursor.execute("SET disabled_compression_methods = 'dict_fsst'")
            self._long_text_loads += 1
            self._is_compression_off = True
        try:
            yield
        finally:
            with self._lock:
                self._long_text_loads -= 1

    def restore_compression(self) -> None:
        """Once the long values have left the log. While another table is being written, that has to wait."""
        with self._lock, suppress(duckdb.Error):
            if self._is_compression_off and not self._long_text_loads:
                with self._database.cursor() as cursor:
                    cursor.execute("CHECKPOINT; SET disabled_compression_methods = ''")
                self._is_compression_off = False

    def fit_columns(self, table: str, count: int, *, only_fills: bool) -> None:
        with self._lock:
            if self._only_fills and not only_fills:
                self._only_fills = False
                if self._for_moving_rows:
                    self._raise_limit()
            if (needed := duck.width_bytes(count, self._threads)) > self._for_columns[table]:
                self._for_columns[table] = needed
                self._raise_limit()

    @contextmanager
    def deleting(self, needed_bytes: int) -> Iterator[None]:
        """Until the end of the transaction. Most of the usual limit is a cache, which can make way."""
        with self._lock:
            self._for_deletes += needed_bytes
            if self._for_deletes > self._usual_limit // 8:
                self._raise_limit()
        try:
            yield
        finally:
            with self._lock:
                self._for_deletes -= needed_bytes

    def fit_whole_vectors(self) -> None:
        """For work on long rows that cannot be cut into small ranges of a key."""
        with self._lock:
            if self._works_in_ranges:
                self._works_in_ranges = False
                if self._for_moving_rows:
                    self._raise_limit()

    def fit_rows(self, table: str, vector_bytes: int, *, are_stored: bool = False) -> None:
        """DuckDB holds 2,048 rows at once and cannot spill them, so long rows raise our limit."""
        with self._lock:
            needs = self._for_stored_rows if are_stored else self._for_moving_rows
            if self._may_raise_limit and vector_bytes > max(duck.SCAN_BYTES, needs[table] / _HEADROOM):
                if not (self._for_stored_rows or self._for_moving_rows):
                    log.info(
                        "The rows are long, and DuckDB holds 2,048 at once, so it may take more memory than usual."
                    )
                needs[table] = int(_HEADROOM * (vector_bytes + min(vector_bytes, _STEP_BYTES)))
                self._raise_limit()

    def watching(self, table: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Makes room for each batch before DuckDB gets it."""
        recent: deque[tuple[int, int]] = deque()  # rows and bytes of the batches that the last 2,048 rows are in
        rows = size = 0
        for batch in batches:
            recent.append((batch.num_rows, batch.nbytes))
            rows, size = rows + recent[-1][0], size + recent[-1][1]
            if recent[-1][1] > _LONGEST_ROW_IN_RANGES * batch.num_rows:
                self.fit_whole_vectors()
            self.fit_rows(table, size)
            while rows - recent[0][0] >= duck.VECTOR_ROWS:
                oldest = recent.popleft()
                rows, size = rows - oldest[0], size - oldest[1]
            yield batch

    def _raise_limit(self) -> None:
        """To fit the most demanding tables that can be at work together."""
        needs = (self._for_columns, self._for_stored_rows, self._for_moving_rows)
        columns, stored, moving = (sum(nlargest(self._threads, each.values())) for each in needs)
        usual = self._usual_limit
        # DuckDB takes all that it is given, and only a join of whole vectors needs the usual limit beside its rows.
        if self._only_fills:
            beside, rows = usual * 2 // 3, moving
        elif self._works_in_ranges or not moving:
            beside, rows = usual // 4, max(stored, moving)
        else:
            beside, rows = usual, stored + moving
        # A file that is only read starts at half the usual limit.
        if self._may_raise_limit and (rows or self._for_deletes or columns > usual // 2):
            self._limit = max(self._limit, max(beside, columns) + rows + self._for_deletes)
            duck.raise_limit(self._database, self._limit)
