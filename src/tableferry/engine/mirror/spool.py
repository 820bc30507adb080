"""Batches that are set aside to be read once more."""

from __future__ import annotations

import shutil
import tempfile
from contextlib import suppress
from typing import IO, TYPE_CHECKING

import pyarrow as pa

from tableferry.errors import TableferryError

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches

_BYTES_IN_MEMORY = 4 << 20
# A container's share of a disk cannot be seen from inside it, so free space alone is no guide.
_MOST_BYTES = 8 << 30
_SHARE_OF_FREE_SPACE = 0.25


def spare_bytes() -> int:
    """How much of the temporary folder may go to rows that could also be read again."""
    try:
        return min(_MOST_BYTES, int(shutil.disk_usage(tempfile.gettempdir()).free * _SHARE_OF_FREE_SPACE))
    except OSError:
        return 0


class NoRoom(TableferryError):
    @classmethod
    def because(cls, error: OSError) -> NoRoom:
        return cls(f"Cannot write a temporary file: {error.strerror}. Make room, or set TMPDIR to a larger folder.")


class Spool:
    """For one thread at a time. Its file has no name, so not even a killed run leaves it behind."""

    def __init__(self) -> None:
        self.size = 0
        self._held: list[pa.RecordBatch] = []
        self._file: IO[bytes] | None = None
        self._writer: pa.ipc.RecordBatchStreamWriter | None = None

    def add(self, batch: pa.RecordBatch, may_hold: bool = True) -> None:
        """The first few stay in memory, if it `may_hold` them."""
        self.size += batch.nbytes
        if may_hold and self._writer is None and self.size <= _BYTES_IN_MEMORY:
            # A copy, since a batch may be slices of much larger buffers, which `nbytes` does not count.
            self._held.append(pa.concat_batches([batch]))
            return
        try:
            if self._writer is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                self._writer = pa.ipc.new_stream(self._file, batch.schema)
            self._writer.write_batch(batch)
            assert self._file is not None
            self._file.flush()
        except OSError as error:
            raise NoRoom.because(error) from None

    def replay(self) -> Batches:
        yield from self._held
        if self._file is not None:
            self._file.seek(0)
            yield from pa.ipc.open_stream(self._file)

    def close(self) -> None:
        file, self._file, self._writer, self._held = self._file, None, None, []
        if file is not None:
            with suppress(OSError):  # what could not be written cannot be flushed either
                file.close()
