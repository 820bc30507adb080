"""From the rows of a SQLite statement, or of a table's pages, to Arrow batches."""

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from tableferry.decode import loops
from tableferry.decode.runtime import buffers, layout
from tableferry.decode.runtime.loop import Loop
from tableferry.decode.sqlite import layout as at

LOOP = loops.SQLITE_ROWS

#: A value as SQLite stores it. Bytes of text that are not UTF-8 appear as surrogates.
SqliteValue = int | float | str | bytes

_MOST_PUT_OFF = 32_768  # more than a row can have columns, since a row is begun again after they are settled

_KINDS = {
    pa.int64(): at.AS_INTEGER,
    pa.float64(): at.AS_FLOAT,
    pa.bool_(): at.AS_BOOLEAN,
    pa.string(): at.AS_TEXT,
    pa.binary(): at.AS_BINARY,
    pa.date32(): at.AS_DATE,
    pa.time64("us"): at.AS_TIME,
    pa.timestamp("us"): at.AS_TIMESTAMP,
    pa.timestamp("us", "UTC"): at.AS_INSTANT,
}


class Rules(Protocol):
    """What settles the values for which the loop has no shortcut."""

    def convert(self, column: int, value: SqliteValue) -> object: ...

    def decimals(self, column: int, reals: pa.Array) -> pa.Array: ...


class StatementFailed(Exception):
    """SQLite stopped in the middle of the rows. The connection has the reason."""


class DamagedPage(Exception):
    """A page cannot be read, or breaks the file format."""


@dataclass(frozen=True)
class RowFormat:
    """How the columns that are read lie in a table's stored rows."""

    fields: Sequence[int | None]  # for each column its place in the record, or None for the rowid
    real_affinity: Sequence[bool]
    fields_needed: int  # a shorter record lacks a column whose default is not NULL


@dataclass(frozen=True)
class PageScan:
    row_format: RowFormat
    page_size: int
    usable_size: int
    rowids: tuple[int, int]  # the first and the last that are wanted
    leaves: Iterator[bytes]  # pages in key order, in groups; each as the words of a leaf in `sqlite_layout`


class RowDecoder:
    """Reads `statement`; or `pages`, where the statement gives any one row by its rowid.

    `functions` are the addresses of `sqlite_layout.FUNCTIONS`, and `run` calls the loop under the connection's mutex.
    """

    def __init__(
        self,
        functions: Sequence[int],
        run: Callable[[Loop, int, int], int],
        statement: int,
        column_count: int,
        pages: PageScan | None = None,
    ) -> None:
        self._run = run
        self._scan = buffers.Words(at.SCAN_WORDS)
        self._cells = buffers.Words((column_count + 1) * at.CELL_WORDS)  # the last takes the fields that nobody wants
        self._converted: dict[int, pa.Buffer] = {}
        self._leaves = pages.leaves if pages else iter(())
        for word, address in enumerate(functions):
            self._scan[word] = address
        self._put_off = buffers.allocate(_MOST_PUT_OFF * at.PUT_OFF_WORDS * layout.WORD)
        self._scan[at.PUT_OFF_END] = self._put_off.address + self._put_off.size
        self._scan[at.STATEMENT] = statement
        self._scan[at.CELLS] = self._cells.address
        if pages:
            self._prepare(pages, column_count)

    def batches(self, schema: pa.Schema, rules: Rules, budget: int) -> Iterator[pa.RecordBatch]:
        """After `InvalidText` or an error of the rules, a call with wider types goes on from the current row."""
        kinds = [at.AS_DECIMAL if pa.types.is_decimal(type_) else _KINDS[type_] for type_ in schema.types]
        builder = buffers.BatchBuilder(schema, kinds, budget)
        self._scan[at.NEXT_PUT_OFF] = self._put_off.address
        while True:
            status = self._run(LOOP, self._scan.address, builder.address)
            if status == layout.BATCH_FULL:
                self._settle_reals(rules)
                yield builder.take()
            elif status == layout.NEEDS_ROOM:
                builder.grow()
            elif status == at.REALS_WAIT:
                self._settle_reals(rules)
            elif status == at.ODD_VALUE:
                column = self._scan[at.ODD_COLUMN]
                self._replace(column, rules.convert(column, self._stored(column)), schema.field(column).type)
            elif status != layout.FINISHED:
                raise DamagedPage if status == at.DAMAGED else StatementFailed
            elif not self._next_leaves():
                break
        if builder.rows:
            self._settle_reals(rules)
            yield builder.finish()

    def check_order(self) -> None:
        """In place of `batches`, for a scan of pages: raise `DamagedPage` unless each row lies where it should."""
        self._scan[at.FIRST_ROWID], self._scan[at.LAST_ROWID] = 1, 0  # no row is wanted
        builder = buffers.BatchBuilder(pa.schema([("", pa.int64())]), [at.AS_INTEGER], layout.WORD)
        while self._next_leaves():
            if self._run(LOOP, self._scan.address, builder.address) != layout.FINISHED:
                raise DamagedPage

    def _settle_reals(self, rules: Rules) -> None:
        """Write the decimals for the reals that the loop has put off into their slots."""
        count = (self._scan[at.NEXT_PUT_OFF] - self._put_off.address) // layout.WORD
        columns, slots, bits = np.frombuffer(self._put_off, np.int64, count).reshape(-1, at.PUT_OFF_WORDS).T
        for column in set(columns.tolist()):
            reals, addresses = bits[columns == column], slots[columns == column]
            array = pa.Array.from_buffers(pa.float64(), len(reals), [None, pa.py_buffer(reals)])
            decimals = rules.decimals(column, array)
            width, first = decimals.type.byte_width, int(addresses[0])
            span = (ctypes.c_char * (int(addresses[-1]) + width - first)).from_address(first)
            values = np.frombuffer(decimals.buffers()[1], f"V{width}", len(reals), decimals.offset * width)
            np.frombuffer(span, f"V{width}")[(addresses - first) // width] = values
        self._scan[at.NEXT_PUT_OFF] = self._put_off.address

    def _prepare(self, pages: PageScan, column_count: int) -> None:
        row_format = pages.row_format
        cells = {field: self._cell_address(column) for column, field in enumerate(row_format.fields)}
        unwanted = self._cell_address(column_count)
        field_count = max((field + 1 for field in cells if field is not None), default=0)
        self._fields = buffers.Words(field_count + 1)
        for field in range(field_count):
            self._fields[field] = cells.get(field, unwanted)
        for column, is_real in enumerate(row_format.real_affinity):
            self._cells[column * at.CELL_WORDS + at.HAS_REAL_AFFINITY] = is_real
        self._buffer = buffers.allocate(at.BUFFER_SIZE + at.BUFFER_PADDING)
        self._scan[at.BUFFER] = self._buffer.address
        self._scan[at.PAGE_SIZE] = pages.page_size
        self._scan[at.USABLE_SIZE] = pages.usable_size
        self._scan[at.FIRST_ROWID], self._scan[at.LAST_ROWID] = pages.rowids
        self._scan[at.FIELDS] = self._fields.address
        self._scan[at.FIELD_COUNT] = field_count
        self._scan[at.FIELDS_NEEDED] = row_format.fields_needed
        self._scan[at.ROWID_CELL] = cells.get(None, unwanted)

    def _cell_address(self, column: int) -> int:
        return self._cells.address + column * at.CELL_WORDS * layout.WORD

    def _next_leaves(self) -> bool:
        group = next(self._leaves, None)
        if group is None:
            return False
        self._group = pa.py_buffer(group)
        self._scan[at.NEXT_LEAF] = self._group.address
        self._scan[at.LEAVES_END] = self._group.address + self._group.size
        return True

    def _stored(self, column: int) -> SqliteValue:
        storage_class, value, size = (self._cells[column * at.CELL_WORDS + w] for w in (at.CLASS, at.VALUE, at.SIZE))
        if storage_class == at.INTEGER:
            return value
        if storage_class == at.REAL:
            return float(struct.unpack("d", struct.pack("q", value))[0])
        content = ctypes.string_at(value, size)
        return content if storage_class == at.BLOB else content.decode(errors="surrogateescape")

    def _replace(self, column: int, value: object, arrow_type: pa.DataType) -> None:
        if isinstance(value, str | bytes):
            content = pa.py_buffer(value.encode() if isinstance(value, str) else value)
        else:
            content = pa.array([value], arrow_type).buffers()[1]
        self._converted[column] = content
        cell = column * at.CELL_WORDS
        self._cells[cell + at.CLASS] = at.CONVERTED
        self._cells[cell + at.VALUE] = content.address
        self._cells[cell + at.SIZE] = content.size
