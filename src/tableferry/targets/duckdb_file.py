"""Looking after a DuckDB file that we open ourselves: making it, clearing up beside it, and the memory that it gets."""

from __future__ import annotations

import logging
import os
import shutil
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from tableferry import duck, folders
from tableferry.errors import TargetError

_DRAFT = ".tableferry-"
_HEADROOM = 1.25  # for blocks that the values do not fill
_STEP_BYTES = 128 << 20
# To read one row that zstd has packed, DuckDB unpacks all 2,048.
_MOST_PACKED_BYTES = 128 << 20

log = logging.getLogger(__name__)


def open_target(path: Path, parameters: Mapping[str, str], read_only: bool, threads: int) -> duckdb.DuckDBPyConnection:
    if read_only:
        # A scan needs little, and `verify` runs a second DuckDB beside this one.
        half = {"memory_limit": f"{duck.memory_bytes(threads) // 2}B"}
        return duck.open_file(path, {**half, **parameters}, True, threads)
    with _errors(path):
        for folder in folders.abandoned_folders(path.parent, _DRAFT):
            shutil.rmtree(folder, ignore_errors=True)
        if not path.exists():
            _create(path, parameters)
    connection = duck.open_file(path, parameters, False, threads)
    _clear_spill(path)
    return connection


def _create(path: Path, parameters: Mapping[str, str]) -> None:
    """Aside, because DuckDB never again opens a file whose header a crash or a full disk has cut short."""
    with folders.held_folder(path.parent, _DRAFT) as folder:
        draft = folder / path.name
        duck.open_file(draft, parameters, False, 1).close()
        with folders.locked(path.parent):
            if not path.exists():
                path.with_name(path.name + ".wal").unlink(missing_ok=True)  # of a file that was deleted
                draft.rename(path)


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


class Memory:
    """DuckDB holds 2,048 rows at once whatever their size, and cannot spill them. So long rows raise our limit."""

    def __init__(self, database: duckdb.DuckDBPyConnection, threads: int) -> None:
        self._database = database
        self._threads = threads
        self._lock = threading.Lock()
        self._held: dict[str, int] = {}

    def make_room(self, table: str, vector_bytes: int) -> None:
        with self._lock:
            if vector_bytes <= max(duck.SCAN_BYTES, self._held.get(table, 0)):
                return
            if not self._held:
                log.info("The rows are long, and DuckDB holds 2,048 at once, so it may take more memory than usual.")
            self._held[table] = vector_bytes + min(vector_bytes, _STEP_BYTES)
            wanted = duck.memory_bytes(self._threads) + int(_HEADROOM * sum(self._held.values()))
            with duckdb.connect() as unlimited, self._database.cursor() as cursor:
                limit = max(_limit_of(cursor), min(wanted, _limit_of(unlimited)))
                cursor.execute(f"SET memory_limit = '{limit}B'")
                if vector_bytes > _MOST_PACKED_BYTES:
                    cursor.execute("SET disabled_compression_methods = 'zstd'")

    def watching(self, table: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Makes room for each batch before DuckDB gets it."""
        recent: deque[tuple[int, int]] = deque()  # rows and bytes of the batches that the last 2,048 rows are in
        rows = size = 0
        for batch in batches:
            recent.append((batch.num_rows, batch.nbytes))
            rows, size = rows + recent[-1][0], size + recent[-1][1]
            self.make_room(table, size)
            while rows - recent[0][0] >= duck.VECTOR_ROWS:
                oldest = recent.popleft()
                rows, size = rows - oldest[0], size - oldest[1]
            yield batch


def _limit_of(connection: duckdb.DuckDBPyConnection) -> int:
    return int(connection.sql("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()[0][0])
