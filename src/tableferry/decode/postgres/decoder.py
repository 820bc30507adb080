"""One binary COPY, from libpq's messages to Arrow batches."""

import ctypes
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tableferry.decode import loops
from tableferry.decode.postgres import read_layout as pg
from tableferry.decode.runtime import layout
from tableferry.decode.runtime.buffers import BatchBuilder, Words
from tableferry.rows.batches import BATCH_BYTES

LOOP = loops.POSTGRES_COPY_OUT


class Libpq(NamedTuple):
    """The addresses of the functions that the loop calls."""

    get_copy_data: int
    consume_input: int
    free_memory: int


class Unfit(ValueError):
    """A value, in the server's binary form, that its column's type cannot hold."""

    def __init__(self, column: int, value: bytes) -> None:
        super().__init__(column, value)
        self.column = column
        self.value = value


class Malformed(ValueError):
    """The bytes are not a binary COPY of these columns."""


class Disconnected(Exception):
    """libpq could not read on; its connection has the message."""


def decode(
    libpq: Libpq,
    connection: int,
    schema: pa.Schema,
    kinds: Sequence[int],
    *,
    wait: Callable[[], None],
    check_result: Callable[[], object],
    budget: int = BATCH_BYTES,
) -> Generator[pa.RecordBatch, None, None]:
    """The rows of the COPY that has begun on the PGconn at `connection`. Raises the above and `InvalidText`.

    `wait` returns when the socket may have more. `check_result` raises if the COPY ended in an error.
    """
    builder = BatchBuilder(schema, kinds, budget)
    stream = Words(pg.STREAM_WORDS)
    stream[pg.CONNECTION] = connection
    stream[pg.GET_COPY_DATA], stream[pg.CONSUME_INPUT], stream[pg.FREE_MEMORY] = libpq
    try:
        while (status := LOOP(stream.address, builder.address)) != layout.FINISHED:
            match status:
                case pg.STARVED:
                    wait()
                case layout.BATCH_FULL:
                    yield builder.take()
                case layout.NEEDS_ROOM:
                    builder.grow()
                case pg.UNFIT:
                    value = ctypes.string_at(stream[pg.UNFIT_START], stream[pg.UNFIT_SIZE])
                    raise Unfit(stream[pg.UNFIT_COLUMN], value)
                case pg.DISCONNECTED:
                    raise Disconnected
                case _:
                    raise Malformed
    finally:
        if stream[pg.MESSAGE]:
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(libpq.free_memory)(stream[pg.MESSAGE])
    check_result()
    if stream[pg.STAGE] != pg.AFTER_TRAILER:
        raise Malformed
    if builder.rows:
        yield builder.finish()
