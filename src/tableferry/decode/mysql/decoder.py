"""From the packets of a MySQL result, after its column definitions, to Arrow batches."""

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from tableferry.decode import loops
from tableferry.decode.mysql import layout as my
from tableferry.decode.runtime import buffers, layout
from tableferry.rows.batches import BATCH_BYTES

LOOP = loops.MYSQL_ROWS

INPUT_BYTES = 1 << 20
LARGEST_ROW = 1 << 30  # the most that a server's max_allowed_packet can be

_END_MARK, _ERROR_MARK = 0xFE, 0xFF
_END_PACKET_SIZE = 5


class BrokenResult(Exception):
    """The bytes end early, or are not a result. Nothing more can be read from their connection."""


class ServerError(Exception):
    """The server gave up in the middle of the result, with this error packet."""

    def __init__(self, packet: bytes) -> None:
        super().__init__(packet)
        self.packet = packet


class UnfitValue(ValueError):
    """A value that its column's Arrow type cannot hold, written as the server would print it."""

    def __init__(self, column: int, value: str) -> None:
        super().__init__(column, value)
        self.column = column
        self.value = value


class RowDecoder:
    """Reads one result through `read_into`, which fills the start of a buffer and gives 0 at the end of its input.

    `kinds` are those of `mysql_layout`, and `sequence` is the number of the first row's packet.
    """

    def __init__(
        self,
        read_into: Callable[[memoryview], int],
        sequence: int,
        schema: pa.Schema,
        kinds: Sequence[int],
        budget: int = BATCH_BYTES,
    ) -> None:
        self._read_into = read_into
        self._kinds = kinds
        self._builder = buffers.BatchBuilder(schema, kinds, budget)
        self._words = buffers.Words(my.INPUT_WORDS)
        self._words[my.SEQUENCE] = sequence
        self._move_input(INPUT_BYTES)

    @property
    def zero_dates(self) -> list[int]:
        """For each column, how many zero dates have become NULL so far."""
        return self._builder.tallies

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Ends without an exception only after the server has said that the result is complete."""
        yield from self._full_batches()
        if self._builder.rows:
            yield self._builder.finish()

    def skip_rest(self) -> None:
        """Read to the end of a result whose rows are no longer wanted."""
        self._words[my.SKIPPING] = 1
        next(self._full_batches(), None)

    def _full_batches(self) -> Iterator[pa.RecordBatch]:
        while (status := LOOP(self._builder.address, self._words.address)) != my.NOT_A_ROW:
            if status == my.NEEDS_INPUT:
                self._receive_packet()
            elif status == layout.BATCH_FULL:
                yield self._builder.take()
            elif status == layout.NEEDS_ROOM:
                self._builder.grow()
            elif status == my.SPLIT_PACKET:
                self._join_packets()
            elif status == my.UNFIT_VALUE:
                raise self._unfit_value()
            else:
                raise BrokenResult("the server sent a malformed row")
        self._check_last_packet()

    @property
    def _unread(self) -> int:
        return self._words[my.END] - self._words[my.POSITION]

    def _header(self, offset: int = 0) -> tuple[int, int]:
        """The size and sequence number of the packet that starts `offset` bytes into the unread input."""
        header = int.from_bytes(ctypes.string_at(self._words[my.POSITION] + offset, my.HEADER_SIZE), "little")
        return header & my.LARGEST_PACKET, header >> 24

    def _receive_packet(self) -> None:
        self._receive(my.HEADER_SIZE + (self._header()[0] if self._unread >= my.HEADER_SIZE else 0))

    def _receive(self, size: int) -> None:
        """Read until at least `size` bytes are unread."""
        if self._unread >= size:
            return
        if size > self._input.size:
            self._move_input(size + size // 2)
        elif size <= INPUT_BYTES // 8 and self._input.size > INPUT_BYTES:
            self._move_input(INPUT_BYTES)  # the large rows are over
        else:
            self._move_input(self._input.size)
        while self._unread < size:
            received = self._read_into(self._view[self._unread :])
            if not received:
                raise BrokenResult("the connection closed before the last row")
            self._words[my.END] += received

    def _move_input(self, capacity: int) -> None:
        """Put the unread bytes at the start of a buffer of this size."""
        unread = self._unread
        buffer = self._input if self._words[my.END] and capacity == self._input.size else buffers.allocate(capacity)
        if unread and buffer.address != self._words[my.POSITION]:
            ctypes.memmove(buffer.address, self._words[my.POSITION], unread)
        self._input: pa.Buffer = buffer
        self._view = memoryview((ctypes.c_char * capacity).from_address(buffer.address))
        self._words[my.POSITION] = buffer.address
        self._words[my.END] = buffer.address + unread

    def _join_packets(self) -> None:
        """Take out the headers inside a split payload, and give the first one the number of the last."""
        total = size = my.LARGEST_PACKET
        if self._header()[1] != self._words[my.SEQUENCE]:
            raise BrokenResult("the server sent packets out of order")
        while size == my.LARGEST_PACKET:
            self._receive(total + 2 * my.HEADER_SIZE)
            size, sequence = self._header(my.HEADER_SIZE + total)
            self._words[my.SEQUENCE] = (self._words[my.SEQUENCE] + 1) & 0xFF
            if sequence != self._words[my.SEQUENCE]:
                raise BrokenResult("the server sent packets out of order")
            if total + size > LARGEST_ROW:
                raise BrokenResult("the server sent a row larger than 1 GB")
            header = self._words[my.POSITION] + my.HEADER_SIZE + total
            self._words[my.END] -= my.HEADER_SIZE
            ctypes.memmove(header, header + my.HEADER_SIZE, self._words[my.END] - header)
            total += size
        self._receive(my.HEADER_SIZE + total)
        ctypes.c_uint8.from_address(self._words[my.POSITION] + 3).value = self._words[my.SEQUENCE]
        self._words[my.JOINED_SIZE] = total

    def _check_last_packet(self) -> None:
        size, sequence = self._header()
        packet = ctypes.string_at(self._words[my.POSITION] + my.HEADER_SIZE, size)
        if packet[0] == _ERROR_MARK and size >= 3:  # whatever its number: a server that shuts down gives it 0
            raise ServerError(packet)
        is_end = packet[0] == _END_MARK and size == _END_PACKET_SIZE and sequence == self._words[my.SEQUENCE]
        if not is_end or self._unread != my.HEADER_SIZE + size:
            raise BrokenResult("the server sent a malformed row")

    def _unfit_value(self) -> UnfitValue:
        column, start = self._words[my.UNFIT_COLUMN], self._words[my.UNFIT_START]
        return UnfitValue(
            column, _printed(self._kinds[column], ctypes.string_at(start, self._words[my.UNFIT_END] - start))
        )


def _printed(kind: int, value: bytes) -> str:
    if kind < my.FLOAT:
        return str(int.from_bytes(value, "little", signed=kind < my.UINT8))
    if kind in (my.DATE, my.DATETIME):
        year, month, day, hour, minute, second, fraction = struct.unpack_from("<H5BI", value.ljust(11, b"\0"))
        time = f" {hour:02}:{minute:02}:{second:02}" if kind == my.DATETIME else ""
        return f"{year:04}-{month:02}-{day:02}{time}" + (f".{fraction:06}" if fraction else "")
    return value.decode(errors="replace") if kind == my.DECIMAL else value.hex()
