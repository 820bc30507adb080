"""One table's changes from a read of the log. The rows wait on disk, and a few numbers for each in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tableferry.decode.hashing.hasher import RowHasher
from tableferry.engine.mirror.spool import NoRoom, Spool
from tableferry.rows.batches import evened
from tableferry.sources.change_log import Changes, LoggedTable

# Indexes into a table's events, which are numbered in the order of the log.
Places = NDArray[np.int64]

# Each takes about 30 bytes of memory. With more, a mirror is as quick to compare. A history needs them all.
MOST_EVENTS = 8_000_000


class CannotFollow(Exception):
    """The log's rows do not give the table's, so it has to be compared. The message follows "because"."""


@dataclass(frozen=True)
class Order:
    """The events sorted by key, and within a key in the order of the log."""

    places: Places
    is_first: NDArray[np.bool_]  # of its key

    @property
    def is_last(self) -> NDArray[np.bool_]:
        return np.append(self.is_first[1:], True)


class Events:
    """`add` them all, before anything else."""

    def __init__(self, logged: LoggedTable, keeps_versions: bool) -> None:
        self.count = 0
        self.keeps_versions = keeps_versions
        self.why_dropped: str | None = None
        self._key = [logged.table.column(name) for name in logged.key]
        self._spool = Spool()
        self._pieces = defaultdict[str, list[np.ndarray]](list)
        self._unchanged = defaultdict[str, list[Places]](list)

    def add(self, changes: Changes, may_hold: bool) -> None:
        """Only if it `may_hold` them can the rows stay in memory."""
        if self.why_dropped or not changes.rows.num_rows:
            return
        if self.count > MOST_EVENTS and not self.keeps_versions:
            self._drop("it has so many changes")
            return
        try:
            self._spool.add(changes.rows, may_hold)
        except NoRoom:
            self._drop("the temporary folder has no room for its changes")
            return
        values = (self.count + changes.rows.num_rows) * len(self._key)
        self._pieces["keys"].append(RowHasher(self._key, values).hashes(changes.rows))
        self._pieces["operations"].append(changes.operations.copy())
        if self.keeps_versions:
            self._pieces["transactions"].append(changes.transactions.copy())
            self._pieces["committed_at"].append(changes.committed_at.copy())
        for name, is_unchanged in changes.unchanged.items():
            if is_unchanged.any():
                self._unchanged[name].append(np.flatnonzero(is_unchanged) + self.count)
        self.count += changes.rows.num_rows

    @cached_property
    def operations(self) -> NDArray[np.int8]:
        return self._joined("operations")

    @cached_property
    def transactions(self) -> NDArray[np.int64]:
        return self._joined("transactions")

    @cached_property
    def committed_at(self) -> NDArray[np.int64]:
        return self._joined("committed_at")

    @cached_property
    def unchanged(self) -> dict[str, Places]:
        """By the column's name, the events that lack its value."""
        return {name: np.concatenate(pieces) for name, pieces in self._unchanged.items()}

    @cached_property
    def order(self) -> Order:
        keys = self._joined("keys")
        # One plain sort of the hashes' upper bits with the places below them is many times as quick as a stable one.
        bits = np.uint64(self.count.bit_length())
        packed = keys >> bits << bits | np.arange(self.count, dtype=np.uint64)
        packed.sort()
        places = (packed & ((np.uint64(1) << bits) - np.uint64(1))).view(np.int64)
        ordered = keys[places]
        if (ordered[1:] < ordered[:-1]).any():  # some keys share those bits, and may lie among each other
            places = places[np.argsort(ordered, kind="stable")]
            ordered = keys[places]
        return Order(places, np.append(True, ordered[1:] != ordered[:-1]))

    def rows_at(self, places: Places) -> Iterator[tuple[Places, pa.RecordBatch]]:
        """For sorted places: some of them at a time, with their rows."""
        start = 0
        for rows in evened(self._spool.replay()):  # a log of many tables gives each a few rows at a time
            first, end = np.searchsorted(places, [start, start + rows.num_rows])
            if end > first:
                some = places[first:end]
                yield some, rows if len(some) == rows.num_rows else rows.take(some - start)
            start += rows.num_rows

    def close(self) -> None:
        self._spool.close()

    def _drop(self, why: str) -> None:
        self.why_dropped = why
        self._pieces.clear()
        self.close()

    def _joined(self, name: str) -> np.ndarray:
        return np.concatenate(self._pieces.pop(name))
