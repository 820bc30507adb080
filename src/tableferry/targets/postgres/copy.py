"""Sending batches down a binary COPY, through either driver."""

from __future__ import annotations

import binascii
import select
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from tableferry.connect.postgres import connection as postgres
from tableferry.connect.postgres.driver import Connection, is_psycopg3
from tableferry.connect.postgres.read_timeout import Silence
from tableferry.decode.postgres.encoder import HEADER, LOOP, TRAILER, encode_plain, encode_tuned
from tableferry.decode.runtime.layout import WORD
from tableferry.decode.runtime.workload import Workload
from tableferry.model.schema import Column, Kind
from tableferry.rows import intervals

if TYPE_CHECKING:
    import psycopg

Piece = bytes | memoryview

_POLL_MILLISECONDS = 100


class Encoder:
    """Keeps count over all its tables, so that many small ones come to be worth the compiled loop too."""

    def __init__(self) -> None:
        self._workload = Workload()

    def pieces(self, batches: Iterable[pa.RecordBatch], columns: Sequence[Column]) -> Iterator[Piece]:
        yield HEADER
        packers = {index: pack for index, column in enumerate(columns) if (pack := _PACKERS.get(column.type.kind))}
        for batch in batches:
            for index, pack in packers.items():
                batch = batch.set_column(index, columns[index].name, pack(batch[index]))
            # Long values count for more, since the plain encoder holds three copies of each.
            self._workload.add(max(batch.num_rows * batch.num_columns, batch.get_total_buffer_size() // WORD))
            if self._workload.repays(LOOP):
                yield from encode_tuned(batch)
            elif batch.num_rows:
                yield encode_plain(batch)
        yield TRAILER


def send(connection: Connection, statement: str, pieces: Iterator[Piece]) -> None:
    """The server works through one piece while the next is encoded."""
    with postgres.cursor(connection) as cursor:
        if is_psycopg3(connection):
            with cursor.copy(statement) as copy:
                for piece in pieces:
                    copy.write(piece)
                    _flush(connection)
            return
        file = _File(pieces)
        try:
            cursor.copy_expert(statement, file)
        except Exception as error:
            raise file.failure or error from None


def _flush(connection: psycopg.Connection[Any]) -> None:
    """libpq would otherwise keep all that a slow server has not yet taken."""
    pgconn, silence = connection.pgconn, Silence(connection)
    while pgconn.flush():
        poller = select.poll()
        poller.register(pgconn.socket, select.POLLIN | select.POLLOUT)
        silence.note(bool(poller.poll(_POLL_MILLISECONDS)))
        pgconn.consume_input()


class _File:
    """psycopg2 pulls its data, and turns a failure to get it into an error of its own."""

    def __init__(self, pieces: Iterator[Piece]) -> None:
        self._pieces = pieces
        self.failure: BaseException | None = None

    def read(self, size: int) -> bytes:
        try:
            return bytes(next(self._pieces, b""))
        except BaseException as error:
            self.failure = error
            raise RuntimeError("the rows could not be read") from None  # this text goes to the server's log


def _uuid_bytes(texts: pa.Array) -> pa.Array:
    digits = pc.replace_substring(texts.fill_null("0" * 32), "-", "").cast(pa.binary(32))
    packed = pa.py_buffer(binascii.unhexlify(digits.buffers()[1][: 32 * len(texts)]))
    values = pa.Array.from_buffers(pa.binary(16), len(texts), [None, packed]).cast(pa.binary())
    return pc.if_else(texts.is_valid(), values, None)


def _interval_bytes(texts: pa.Array) -> pa.Array:
    """Microseconds, days and months, each with its high byte first: so the very reverse of how they lie in memory."""
    parts = (part.view(pa.binary(part.type.byte_width)).cast(pa.binary()) for part in intervals.split(texts))
    return pc.binary_reverse(pc.binary_join_element_wise(*parts, b""))


# For the kinds that travel as text, but that a binary COPY takes packed.
_PACKERS = {Kind.UUID: _uuid_bytes, Kind.INTERVAL: _interval_bytes}
