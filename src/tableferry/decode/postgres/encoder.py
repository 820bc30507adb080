"""Arrow batches as the rows of PostgreSQL's binary COPY: by the compiled loop, or plainly while they are few."""

import struct
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Any

import pyarrow as pa

from tableferry.decode import loops
from tableferry.decode.postgres import write_layout as copyin
from tableferry.decode.runtime import buffers

LOOP = loops.POSTGRES_COPY_IN

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"

# Small enough to stay in the processor's cache, and for the socket to hold while the next is being written.
PIECE_BYTES = 128 << 10
# The driver and libpq each copy what they are given, so a long row goes in several pieces.
_MOST_PIECE_BYTES = 1 << 20

# PostgreSQL counts from 2000-01-01, Arrow from 1970-01-01.
_EPOCH_DAYS = 10_957
_EPOCH_MICROSECONDS = _EPOCH_DAYS * 86_400_000_000
_NULL = b"\xff" * 4
_INTEGERS = {16: (pa.int16(), "h"), 32: (pa.int32(), "i"), 64: (pa.int64(), "q")}


def encode_tuned(batch: pa.RecordBatch, piece_bytes: int = PIECE_BYTES) -> Iterator[memoryview]:
    """Each piece is overwritten by the next."""
    words = buffers.Words(copyin.HEADER_WORDS + batch.num_columns * copyin.COLUMN_WORDS)
    words[copyin.ROWS], words[copyin.COLUMN_COUNT] = batch.num_rows, batch.num_columns
    for index, array in enumerate(batch.columns):
        for word, value in _describe(array).items():
            words[copyin.HEADER_WORDS + index * copyin.COLUMN_WORDS + word] = value
    piece = buffers.allocate(piece_bytes)
    while words[copyin.NEXT_ROW] < batch.num_rows:
        size = LOOP(words.address, piece.address, piece.address + piece.size)
        if size > _MOST_PIECE_BYTES:  # in copies, or the last of them would keep the whole row alive
            for start in range(0, size, _MOST_PIECE_BYTES):
                yield memoryview(piece[start : min(size, start + _MOST_PIECE_BYTES)].to_pybytes())
        elif size:
            yield memoryview(piece)[:size]
        else:
            row_bytes = batch.slice(words[copyin.NEXT_ROW], 1).nbytes
            piece = buffers.allocate(max(piece.size * 2, row_bytes + piece_bytes))


def encode_plain(batch: pa.RecordBatch) -> bytes:
    """The same bytes, by way of Python objects."""
    counts = repeat(struct.pack("!h", batch.num_columns), batch.num_rows)
    return b"".join(chain.from_iterable(zip(counts, *map(_fields, batch.columns), strict=True)))


def _kind(arrow: pa.DataType) -> tuple[int, int]:
    """With its `DETAIL`."""
    if arrow in (pa.string(), pa.binary()):
        return copyin.BYTES, 0
    if pa.types.is_decimal(arrow):
        return copyin.NUMERIC, arrow.scale
    if pa.types.is_timestamp(arrow):
        assert arrow.unit == "us"
        return copyin.NUMBER, _EPOCH_MICROSECONDS
    if arrow == pa.date32():
        return copyin.NUMBER, _EPOCH_DAYS
    return {pa.bool_(): copyin.BOOLEAN, pa.duration("us"): copyin.INTERVAL}.get(arrow, copyin.NUMBER), 0


def _describe(array: pa.Array) -> dict[int, int]:
    kind, detail = _kind(array.type)
    validity, values, *data = (0 if buffer is None else buffer.address for buffer in array.buffers())
    return {
        copyin.KIND: kind,
        copyin.WIDTH: 0 if data else array.type.bit_width // 8,
        copyin.OFFSET: array.offset,
        copyin.VALIDITY: validity if array.null_count else 0,
        copyin.VALUES: values,
        copyin.DATA: data[0] if data else 0,
        copyin.DETAIL: detail,
    }


def _fields(array: pa.Array) -> list[bytes]:
    raw, field = _plain_form(array.type)
    return [_NULL if value is None else field(value) for value in array.view(raw).to_pylist()]


def _plain_form(arrow: pa.DataType) -> tuple[pa.DataType, Callable[[Any], bytes]]:
    """The type as which to see the values, and what makes a field of one."""
    kind, detail = _kind(arrow)
    match kind:
        case copyin.BYTES:
            return pa.binary(), _with_length
        case copyin.BOOLEAN:
            return arrow, lambda value: struct.pack("!i?", 1, value)
        case copyin.INTERVAL:
            return pa.int64(), lambda value: struct.pack("!iq8x", 16, value)
        case copyin.NUMERIC:
            return pa.binary(arrow.byte_width), lambda value: _with_length(_numeric(value, detail))
    raw, code = _INTEGERS[arrow.bit_width]
    pack, width = struct.Struct("!i" + code).pack, raw.byte_width
    return raw, lambda value: pack(width, value - detail)


def _with_length(value: bytes) -> bytes:
    return len(value).to_bytes(4) + value


def _numeric(value: bytes, scale: int) -> bytes:
    number = int.from_bytes(value, "little", signed=True)
    rest, digits = abs(number) * 10 ** (-scale % 4), []
    while rest:
        rest, digit = divmod(rest, 10_000)
        digits.append(digit)
    weight, sign = len(digits) - 1 - (scale + 3) // 4, copyin.NEGATIVE if number < 0 else 0
    return struct.pack(f"!4h{len(digits)}h", len(digits), weight, sign, scale, *reversed(digits))
