"""Rows of a binary COPY, taken from libpq message by message and written into a batch.

The server never splits a row between messages. The header comes in front of the first row.
"""

from tableferry.decode.compiler.columns import (
    column_at,
    end_row,
    get,
    has_room,
    put,
    put_bytes,
    put_integer,
    put_null,
    reserve_bytes,
    slot,
)
from tableferry.decode.compiler.machine import (
    c_function,
    compiled,
    load_i16_be,
    load_i32_be,
    load_i64_be,
    load_u8,
    multiply_add_i128,
    store_i8,
    store_i16,
    store_i32,
    store_i64,
)
from tableferry.decode.compiler.parse import MICROSECONDS_PER_DAY
from tableferry.decode.postgres import read_layout as pg
from tableferry.decode.runtime import layout

_get_copy_data = c_function("int", "pointer", "pointer", "int")
_consume_input = c_function("int", "pointer")
_free_memory = c_function("void", "pointer")

OK = -1
_SIGNATURE_START = int.from_bytes(b"PGCOPY\n\xff")
_SIGNATURE_END = int.from_bytes(b"\xff\r\n\0", signed=True)
_HEADER_SIZE = 19
_NULL = _TRAILER = -1

_POSITIVE, _NEGATIVE = 0, 0x4000  # the other signs mean NaN and the infinities

# PostgreSQL counts from 2000-01-01, Arrow from 1970-01-01. The limits, from 2000, are the years 1 to 9999.
_EPOCH_DAYS = 10_957
_FIRST_DAY, _END_DAY = -730_119, 2_921_940
_LONGEST_DAYS = 50_000_000  # in either part of an interval, so that their sum cannot overflow

_UUID_TEXT_SIZE = 36
_HYPHEN, _ZERO, _LETTER_A = b"-0a"


def read_rows(stream: int, batch: int) -> int:
    while has_room(batch):
        status = OK
        if get(stream, pg.POSITION) == get(stream, pg.MESSAGE_END):
            status = _next_message(stream)
        elif get(stream, pg.STAGE) == pg.IN_ROWS:
            status = _read_row(stream, batch)
        elif get(stream, pg.STAGE) == pg.BEFORE_HEADER:
            status = _read_header(stream)
        else:
            status = pg.MALFORMED
        if status != OK:
            return status
    if get(stream, pg.POSITION) == get(stream, pg.MESSAGE_END):
        _free_message(stream)  # now, since it may be one very long row
    return layout.BATCH_FULL


@compiled
def _free_message(stream: int) -> None:
    if get(stream, pg.MESSAGE) != 0:
        _free_memory(get(stream, pg.FREE_MEMORY), get(stream, pg.MESSAGE))
        put(stream, pg.MESSAGE, 0)


@compiled
def _next_message(stream: int) -> int:
    """Never blocks, so that the caller stays in charge of timeouts and interrupts."""
    _free_message(stream)
    connection, message_word = get(stream, pg.CONNECTION), stream + pg.MESSAGE * layout.WORD
    size = _get_copy_data(get(stream, pg.GET_COPY_DATA), connection, message_word, 1)
    if size == 0:
        if _consume_input(get(stream, pg.CONSUME_INPUT), connection) == 0:
            return pg.DISCONNECTED
        size = _get_copy_data(get(stream, pg.GET_COPY_DATA), connection, message_word, 1)
    if size <= 0:
        return pg.STARVED if size == 0 else layout.FINISHED if size == -1 else pg.DISCONNECTED
    put(stream, pg.POSITION, get(stream, pg.MESSAGE))
    put(stream, pg.MESSAGE_END, get(stream, pg.MESSAGE) + size)
    return OK


@compiled
def _read_header(stream: int) -> int:
    at = get(stream, pg.POSITION)
    left = get(stream, pg.MESSAGE_END) - at - _HEADER_SIZE
    if left < 0 or load_i64_be(at) != _SIGNATURE_START or load_i32_be(at + 7) != _SIGNATURE_END:
        return pg.MALFORMED
    critical_flags, extension = load_i16_be(at + 11), load_i32_be(at + 15)
    if critical_flags != 0 or extension < 0 or extension > left:
        return pg.MALFORMED
    put(stream, pg.POSITION, at + _HEADER_SIZE + extension)
    put(stream, pg.STAGE, pg.IN_ROWS)
    return OK


@compiled
def _read_row(stream: int, batch: int) -> int:
    at, end = get(stream, pg.POSITION), get(stream, pg.MESSAGE_END)
    if end - at < 2:
        return pg.MALFORMED
    count = load_i16_be(at)
    at += 2
    if count == _TRAILER:
        put(stream, pg.STAGE, pg.AFTER_TRAILER)
        put(stream, pg.POSITION, at)
        return OK
    if count != get(batch, layout.COLUMN_COUNT):
        return pg.MALFORMED

    row = get(batch, layout.ROWS)
    for index in range(count):
        if end - at < 4:
            return pg.MALFORMED
        size = load_i32_be(at)
        at += 4
        column = column_at(batch, index)
        if size == _NULL:
            put_null(column, row)
            continue
        if size < 0 or size > end - at:
            return pg.MALFORMED
        status = put_value(batch, column, row, at, size)
        if status != OK:
            put(stream, pg.UNFIT_COLUMN, index)
            put(stream, pg.UNFIT_START, at)
            put(stream, pg.UNFIT_SIZE, size)
            return status
        at += size
    end_row(batch)
    put(stream, pg.POSITION, at)
    return OK


@compiled
def put_value(batch: int, column: int, row: int, at: int, size: int) -> int:
    kind = get(column, layout.KIND)
    if kind == pg.BYTES:
        return OK if put_bytes(batch, column, row, at, size) else layout.NEEDS_ROOM
    if kind == pg.NUMERIC:
        return _put_numeric(column, row, at, size)
    if kind == pg.UUID:
        return _put_uuid(batch, column, row, at) if size == 16 else pg.MALFORMED
    if kind == pg.INTERVAL:
        return _put_interval(column, row, at) if size == 16 else pg.MALFORMED
    if size != get(column, layout.WIDTH):
        return pg.MALFORMED

    address = slot(column, row)
    if size == 8:
        value = load_i64_be(at)
        if kind == pg.TIMESTAMP:
            if value < _FIRST_DAY * MICROSECONDS_PER_DAY or value >= _END_DAY * MICROSECONDS_PER_DAY:
                return pg.UNFIT
            value += _EPOCH_DAYS * MICROSECONDS_PER_DAY
        elif kind == pg.TIME and (value < 0 or value >= MICROSECONDS_PER_DAY):
            return pg.UNFIT
        store_i64(address, value)
    elif size == 4:
        value = load_i32_be(at)
        if kind == pg.DATE:
            if value < _FIRST_DAY or value >= _END_DAY:
                return pg.UNFIT
            value += _EPOCH_DAYS
        store_i32(address, value)
    elif size == 2:
        store_i16(address, load_i16_be(at))
    else:
        store_i8(address, load_u8(at))
    return OK


@compiled
def _put_numeric(column: int, row: int, at: int, size: int) -> int:
    """A count, a weight, a sign and a display scale, then groups of four digits; the first is times 10000^weight."""
    if size < 8 or size != 8 + 2 * (load_i16_be(at) & 0xFFFF):
        return pg.MALFORMED
    sign = load_i16_be(at + 4)
    if sign != _POSITIVE and sign != _NEGATIVE:
        return pg.UNFIT
    if size == 8:
        put_integer(column, row, 0)
        return OK
    sign = -1 if sign == _NEGATIVE else 1

    # `places` is how far a group's last digit stands to the left of the column's last digit.
    places = 4 * load_i16_be(at + 2) + get(column, layout.SCALE)
    room = get(column, layout.PRECISION) - places
    if room <= 0 or (room < 4 and load_i16_be(at + 8) >= _small_power_of_ten(room)):
        return pg.UNFIT

    wide, address = get(column, layout.WIDTH) == 16, slot(column, row)
    if wide:
        put_integer(column, row, 0)
    value, end = 0, at + size
    at += 8
    while at < end or places > -4:
        group = load_i16_be(at) if at < end else 0
        if group < 0 or group > 9999:
            return pg.MALFORMED
        factor = 10_000
        if places < 0:
            kept = group // 10 if places == -1 else group // 100 if places == -2 else group // 1000
            factor = _small_power_of_ten(4 + places)
            if group != (kept * _small_power_of_ten(-places) if places > -4 else 0):
                return pg.UNFIT
            group = kept
        if wide:
            multiply_add_i128(address, factor, sign * group)
        else:
            value = value * factor + group
        at += 2
        places -= 4
    if not wide:
        put_integer(column, row, sign * value)
    return OK


@compiled
def _small_power_of_ten(exponent: int) -> int:
    return 1 if exponent <= 0 else 10 if exponent == 1 else 100 if exponent == 2 else 1000


@compiled
def _put_interval(column: int, row: int, at: int) -> int:
    time, days, months = load_i64_be(at), load_i32_be(at + 8), load_i32_be(at + 12)
    longest = _LONGEST_DAYS * MICROSECONDS_PER_DAY
    if months != 0 or abs(days) > _LONGEST_DAYS or time > longest or time < -longest:
        return pg.UNFIT
    store_i64(slot(column, row), days * MICROSECONDS_PER_DAY + time)
    return OK


@compiled
def _put_uuid(batch: int, column: int, row: int, at: int) -> int:
    text = reserve_bytes(batch, column, row, _UUID_TEXT_SIZE)
    if text == 0:
        return layout.NEEDS_ROOM
    for index in range(16):
        if index == 4 or index == 6 or index == 8 or index == 10:
            store_i8(text, _HYPHEN)
            text += 1
        byte = load_u8(at + index)
        store_i8(text, _hex_digit(byte >> 4))
        store_i8(text + 1, _hex_digit(byte & 15))
        text += 2
    return OK


@compiled
def _hex_digit(value: int) -> int:
    return value + (_ZERO if value < 10 else _LETTER_A - 10)
