"""The difference between the source's rows and a table's own, which are read back and hashed.

A merge stores no hashes, since other jobs and people may write to its table.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tableferry.decode.hashing.hasher import RowHasher
from tableferry.engine.mirror.row_hashes import Hashes, HashSet, RowHashes, surplus
from tableferry.engine.mirror.segments import HASH, bits_for, hashes_of
from tableferry.engine.mirror.spool import Spool
from tableferry.targets.base import WritePlan

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches

# Their hashes are held in memory, several times over.
MOST_DIFFERENCES = 2 << 20


class StoredRows:
    """Of each row that is added: its hash, its key and its mark."""

    def __init__(self, write_plan: WritePlan, hasher: RowHasher) -> None:
        self.hashes = RowHashes()
        self._hasher = hasher
        self._kept = [*write_plan.key, *filter(None, [write_plan.marker])]
        self._spool = Spool()

    def add(self, rows: pa.RecordBatch) -> None:
        hashes = self._hasher.hashes(rows)
        self.hashes.add(hashes)
        # Never held, since a slice of a batch would keep all its other columns in memory.
        self._spool.add(rows.select(self._kept).append_column(HASH, pa.array(hashes)), may_hold=False)

    def having(self, hashes: Hashes) -> Batches:
        """The keys and marks of the rows with these hashes."""
        if len(hashes):
            wanted = HashSet(hashes)
            for batch in self._spool.replay():
                yield batch.filter(wanted.contains(hashes_of(batch)))

    def close(self) -> None:
        self._spool.close()
        self.hashes.close()


def surpluses(ours: RowHashes, theirs: RowHashes) -> tuple[Hashes, Hashes] | None:
    """What each side has and the other lacks. None if that is too much to hold."""
    bits = bits_for(max(ours.rows, theirs.rows))
    only_ours: list[Hashes] = []
    only_theirs: list[Hashes] = []
    count = 0
    for part in range(1 << bits):
        if ours.totals(part, bits) != theirs.totals(part, bits):
            left, right = ours.part(part, bits), theirs.part(part, bits)
            only_ours.append(surplus(left, right))
            only_theirs.append(surplus(right, left))
            count += len(only_ours[-1]) + len(only_theirs[-1])
            if count > MOST_DIFFERENCES:
                return None
    return _joined(only_ours), _joined(only_theirs)


class Difference:
    """Pass all the source's rows, whose keys are distinct, through `changed`. After that, `gone` is known."""

    def __init__(
        self, added: Hashes, outdated: Hashes, stored: StoredRows, write_plan: WritePlan, key_hasher: RowHasher
    ) -> None:
        """`added` are the hashes that only the source has, and `outdated` those that only the table has."""
        self.is_empty = not (len(added) or len(outdated))
        self._is_added = HashSet(added)
        self._outdated = outdated
        self._stored = stored
        self._write_plan = write_plan
        self._key_hasher = key_hasher
        self._is_outdated = HashSet(_joined(list(map(key_hasher.hashes, stored.having(outdated)))))
        self._lock = threading.Lock()
        self._sent_keys: list[Hashes] = []

    def changed(self, rows: pa.RecordBatch, hashes: Hashes) -> pa.RecordBatch:
        # An outdated key goes even with an equal row, so that the target notices if it has that key twice.
        keys = self._key_hasher.hashes(rows)
        places = np.flatnonzero(self._is_added.contains(hashes) | self._is_outdated.contains(keys))
        with self._lock:
            self._sent_keys.append(keys[places])
        return rows.take(places)

    def gone(self) -> Batches:
        """Once each, the keys that the source lacks. Those of marked rows only if they are to be deleted."""
        keys = _joined(list(map(self._key_hasher.hashes, self._removable())))
        is_gone = np.zeros(len(keys), bool)
        is_gone[np.unique(keys, return_index=True)[1]] = True
        is_gone &= ~HashSet(_joined(self._sent_keys)).contains(keys)
        names = [column.name for column in self._write_plan.key_columns]
        for batch in self._removable():
            yield batch.select(names).filter(is_gone[: batch.num_rows])
            is_gone = is_gone[batch.num_rows :]

    def _removable(self) -> Batches:
        marker = self._write_plan.marker if self._write_plan.mode.deletes != "delete" else None
        for batch in self._stored.having(self._outdated):
            yield batch.filter(batch[marker].is_null()) if marker else batch


def _joined(pieces: list[Hashes]) -> Hashes:
    return np.concatenate([*pieces, np.empty(0, np.uint64)])
