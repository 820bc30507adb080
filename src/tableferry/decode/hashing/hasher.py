"""Hash the rows of Arrow batches: by the compiled loop, or with NumPy while they are few."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tableferry.decode import loops
from tableferry.decode.hashing import layout, plain
from tableferry.decode.runtime import buffers
from tableferry.decode.runtime.layout import WORD
from tableferry.model.schema import INTEGERS, Column, Kind

LOOP = loops.ROW_HASHES

_KINDS_BY_BITS = {1: layout.BOOLEAN, 16: layout.INT16, 32: layout.INT32, 64: layout.INT64, 128: layout.INT128}


class RowHasher:
    """A 64-bit hash of each row, the same on every machine and in every release. Any thread may use it.

    The order of the columns does not matter, and a NULL counts as if its column were absent. `values` is about how many
    will be hashed in all (rows times columns), or None if that is unknown.
    """

    def __init__(self, columns: Sequence[Column], values: int | None) -> None:
        self._values = values
        self._names = [column.name for column in columns]
        self._types = [column.type.arrow for column in columns]
        self._kinds = [_kind(arrow) for arrow in self._types]
        self._salts = [_salt(column) for column in columns]

    def hashes(self, batch: pa.RecordBatch) -> plain.Words:
        """The batch may have other columns too."""
        if batch.num_rows == 0:
            return np.empty(0, np.uint64)
        arrays = [batch.column(name) for name in self._names]
        for name, array, expected in zip(self._names, arrays, self._types, strict=True):
            if array.type != expected:  # the loop would read beyond its buffers
                raise TypeError(f"Column {name} arrived as {array.type}, not as {expected}")
        columns = list(zip(arrays, self._kinds, self._salts, strict=True))
        if self._loop_pays_off(batch):
            return _hash_tuned(columns, batch.num_rows)
        return plain.hash_rows(columns, batch.num_rows)

    def _loop_pays_off(self, batch: pa.RecordBatch) -> bool:
        if self._values is None:
            return LOOP.pays_off(None)
        # A few long texts are as much work as many numbers.
        return LOOP.pays_off(max(self._values, batch.get_total_buffer_size() // WORD))


class KeyHasher(RowHasher):
    """Gives 0 and -0 one hash, since a database takes them for one key."""

    def hashes(self, batch: pa.RecordBatch) -> plain.Words:
        arrays = [_without_negative_zero(batch.column(name)) for name in self._names]
        return super().hashes(pa.record_batch(arrays, names=self._names))


def _without_negative_zero(array: pa.Array) -> pa.Array:
    return pc.add(array, pa.scalar(0, array.type)) if pa.types.is_floating(array.type) else array


def _kind(arrow: pa.DataType) -> int:
    if arrow in (pa.string(), pa.binary()):
        return layout.BYTES
    if arrow == pa.float32():
        return layout.FLOAT32
    if arrow == pa.float64():
        return layout.FLOAT64
    return _KINDS_BY_BITS[arrow.bit_width]


def _salt(column: Column) -> int:
    """From all that gives a value's bits their meaning. A width, a precision or a length does not."""
    kind = Kind.INT64 if column.type.kind in INTEGERS else column.type.kind
    meaning = f"{kind} {column.type.scale} {int(column.type.nanoseconds)} {column.name}"
    digest = hashlib.sha256(meaning.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:WORD], "little", signed=True)


def _hash_tuned(columns: Sequence[plain.SaltedArray], rows: int) -> plain.Words:
    records = buffers.Words(len(columns) * layout.COLUMN_WORDS)
    for index, (array, kind, salt) in enumerate(columns):
        validity, values, *data = (0 if buffer is None else buffer.address for buffer in array.buffers())
        first = index * layout.COLUMN_WORDS
        records[first + layout.KIND] = kind
        records[first + layout.SALT] = salt
        records[first + layout.OFFSET] = array.offset
        records[first + layout.VALIDITY] = validity if array.null_count else 0
        records[first + layout.VALUES] = values
        records[first + layout.DATA] = data[0] if data else 0
    hashes = buffers.allocate(rows * WORD)
    LOOP(records.address, len(columns), rows, hashes.address)
    return np.frombuffer(hashes, np.uint64)
