"""The buffers that a loop fills, and their way into Arrow arrays without a copy."""

import ctypes
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tableferry.decode.runtime import layout
from tableferry.rows.batches import BATCH_BYTES

_FIRST_DATA_CAPACITY = 4096
_LARGEST_DATA_CAPACITY = 2**31 - 1  # offsets have 32 bits
_OFFSET_WIDTH = 4
_FIRST_NON_ASCII = 0x80


class InvalidText(ValueError):
    """A text column holds bytes that are not UTF-8."""

    def __init__(self, column: int, value: bytes) -> None:
        super().__init__(column, value)
        self.column = column
        self.value = value


def allocate(size: int) -> pa.Buffer:
    """All memory that loops read or write comes from here, so that tests can put a guard page after it."""
    return pa.allocate_buffer(size)


class Words:
    """64-bit integers, zero at first, that a loop reaches at `address`."""

    def __init__(self, count: int) -> None:
        self._buffer = allocate(count * layout.WORD)
        self.address: int = self._buffer.address
        ctypes.memset(self.address, 0, self._buffer.size)
        self._words = (ctypes.c_int64 * count).from_address(self.address)

    def __getitem__(self, index: int) -> int:
        return int(self._words[index])

    def __setitem__(self, index: int, value: int) -> None:
        self._words[index] = value


class BatchBuilder:
    """Batches of about `budget` bytes, one after another. A row larger than that ends its batch, but fits.

    Pass `address` to the loop. `kinds` are the loop's own codes, one a column. A boolean is written as a byte.
    """

    def __init__(self, schema: pa.Schema, kinds: Sequence[int], budget: int = BATCH_BYTES) -> None:
        self._schema = schema
        self._budget = budget
        self._words = Words(layout.HEADER_WORDS + len(schema) * layout.COLUMN_WORDS)
        self._columns = [
            _Column(self._words, index, field.type, kind)
            for index, (field, kind) in enumerate(zip(schema, kinds, strict=True))
        ]
        self.address = self._words.address
        row_width = sum(column.width or _OFFSET_WIDTH for column in self._columns)
        self._words[layout.COLUMN_COUNT] = len(schema)
        self._words[layout.ROW_WIDTH] = row_width
        self._start(budget // row_width + 1)

    @property
    def rows(self) -> int:
        return self._words[layout.ROWS]

    @property
    def tallies(self) -> list[int]:
        """For each column, how many values the loop has marked with `tally`, over all batches."""
        return [column[layout.TALLY] for column in self._columns]

    def grow(self) -> None:
        """Answer NEEDS_ROOM."""
        word = (self._words[layout.CRAMPED_COLUMN] - self.address) // layout.WORD
        column = self._columns[(word - layout.HEADER_WORDS) // layout.COLUMN_WORDS]
        column.grow(self.rows, self._words[layout.CRAMPED_SIZE])
        # The unfinished row was charged in part and will be charged again.
        self._words[layout.BYTES_LEFT] = self._budget - self._size()

    def take(self) -> pa.RecordBatch:
        """Hand over the complete rows and start the next batch. Raises `InvalidText`."""
        rows, size = self.rows, self._size()
        batch = self.finish()
        # The next rows are probably like these, so buffers sized by them are neither regrown nor left half empty.
        self._start(rows * self._budget // size + 1 if rows else self._words[layout.ROW_CAPACITY])
        return batch

    def finish(self) -> pa.RecordBatch:
        """`take` for the last batch. The loop must not be run again."""
        rows = self.rows
        return pa.RecordBatch.from_arrays([column.array(rows) for column in self._columns], schema=self._schema)

    def _size(self) -> int:
        rows = self.rows
        return rows * self._words[layout.ROW_WIDTH] + sum(column.data_size(rows) for column in self._columns)

    def _start(self, row_capacity: int) -> None:
        rows = self.rows
        for column in self._columns:
            expected = min(column.data_size(rows) * row_capacity // max(rows, 1), self._budget)
            column.start(row_capacity, expected + expected // 8 + _FIRST_DATA_CAPACITY)
        self._words[layout.ROWS] = 0
        self._words[layout.ROW_CAPACITY] = row_capacity
        self._words[layout.BYTES_LEFT] = self._budget


class _Column:
    """One column's buffers, and its record among the batch's words."""

    def __init__(self, words: Words, index: int, arrow_type: pa.DataType, kind: int) -> None:
        self._words = words
        self._index = index
        self._first_word = layout.HEADER_WORDS + index * layout.COLUMN_WORDS
        self._type = arrow_type
        self._stored_type = pa.uint8() if arrow_type == pa.bool_() else arrow_type
        self.width: int = layout.VARIABLE if arrow_type in (pa.string(), pa.binary()) else self._stored_type.byte_width
        self[layout.KIND] = kind
        self[layout.WIDTH] = self.width
        if pa.types.is_decimal(arrow_type):
            self[layout.PRECISION] = arrow_type.precision
            self[layout.SCALE] = arrow_type.scale

    def __getitem__(self, word: int) -> int:
        return self._words[self._first_word + word]

    def __setitem__(self, word: int, value: int) -> None:
        self._words[self._first_word + word] = value

    def start(self, row_capacity: int, data_capacity: int) -> None:
        self._validity = allocate((row_capacity + 7) // 8)
        ctypes.memset(self._validity.address, 0xFF, self._validity.size)
        if self.width == layout.VARIABLE:
            self._values = allocate((row_capacity + 1) * _OFFSET_WIDTH)
            ctypes.memset(self._values.address, 0, _OFFSET_WIDTH)
            self._use_data(allocate(data_capacity))
        else:
            self._values = allocate(row_capacity * self.width)
        self[layout.VALIDITY] = self._validity.address
        self[layout.VALUES] = self._values.address
        self[layout.TALLIED_ROWS] = 0

    def data_size(self, rows: int) -> int:
        if self.width != layout.VARIABLE or rows == 0:
            return 0
        return ctypes.c_int32.from_address(self._values.address + rows * _OFFSET_WIDTH).value

    def grow(self, rows: int, needed: int) -> None:
        if needed > _LARGEST_DATA_CAPACITY:
            raise OverflowError("a value is larger than 2 GB")
        larger = allocate(min(max(needed, 4 * self._data.size), needed + BATCH_BYTES, _LARGEST_DATA_CAPACITY))
        ctypes.memmove(larger.address, self._data.address, self.data_size(rows))
        self._use_data(larger)

    def array(self, rows: int) -> pa.Array:
        buffers = [self._validity.slice(0, (rows + 7) // 8)]
        if self.width == layout.VARIABLE:
            buffers += [self._values.slice(0, (rows + 1) * _OFFSET_WIDTH), self._data.slice(0, self.data_size(rows))]
        else:
            buffers.append(self._values.slice(0, rows * self.width))
        array = pa.Array.from_buffers(self._stored_type, rows, buffers)
        if self._type == pa.string():
            self._check_text(array, buffers[-1])
        return array if self._type == self._stored_type else array.cast(self._type)

    def _use_data(self, data: pa.Buffer) -> None:
        self._data = data
        self[layout.DATA] = data.address
        self[layout.DATA_CAPACITY] = data.size

    def _check_text(self, array: pa.Array, data: pa.Buffer) -> None:
        # One pass over all the bytes settles ASCII; only other text needs a look at each value.
        if np.frombuffer(data, np.uint8).max(initial=0) < _FIRST_NON_ASCII:
            return
        try:
            array.validate(full=True)
        except pa.ArrowInvalid:
            values = array.view(pa.binary()).drop_null().to_pylist()
            raise InvalidText(self._index, next(v for v in values if v.decode(errors="ignore").encode() != v)) from None
