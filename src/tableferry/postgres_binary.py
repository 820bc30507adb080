"""The tuned PostgreSQL reader: a binary COPY whose rows the compiled loop takes straight from psycopg's libpq."""

from __future__ import annotations

import ctypes
import functools
import select
import struct
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from tableferry import postgres
from tableferry.decode import postgres_layout as pg
from tableferry.decode.batch import InvalidText
from tableferry.decode.postgres_copy import LOOP, Disconnected, Libpq, Malformed, Unfit, decode
from tableferry.errors import Misfit
from tableferry.schema import Column, Kind, Type, arrow_schema

if TYPE_CHECKING:
    from tableferry.sources.base import Batches


class Wire(NamedTuple):
    type: str  # what the server is to send
    kind: int  # how the loop decodes that


WIRES = {
    Kind.BOOLEAN: Wire("bool", pg.BOOLEAN),
    Kind.INT16: Wire("int2", pg.BIG_ENDIAN),
    Kind.INT32: Wire("int4", pg.BIG_ENDIAN),
    Kind.INT64: Wire("int8", pg.BIG_ENDIAN),
    Kind.DECIMAL: Wire("numeric", pg.NUMERIC),
    Kind.FLOAT32: Wire("float4", pg.BIG_ENDIAN),
    Kind.FLOAT64: Wire("float8", pg.BIG_ENDIAN),
    Kind.TEXT: Wire("bpchar", pg.BYTES),  # a cast to text would drop the padding of a char(n)
    Kind.BINARY: Wire("bytea", pg.BYTES),
    Kind.JSON: Wire("bpchar", pg.BYTES),
    Kind.UUID: Wire("uuid", pg.UUID),
    Kind.DATE: Wire("date", pg.DATE),
    Kind.TIME: Wire("time", pg.TIME),
    Kind.TIMESTAMP: Wire("timestamp", pg.TIMESTAMP),
    Kind.TIMESTAMPTZ: Wire("timestamptz", pg.TIMESTAMP),
    Kind.DURATION: Wire("interval", pg.INTERVAL),
}
NOT_A_DURATION = "has months, or is too long, and so is no exact duration"

# The server sends 8 kB at a time. Waking for each costs both sides more CPU than decoding it, so in a long result we
# let the socket fill for a moment.
_WAITS_BEFORE_NAPPING = 32
_NAP_SECONDS = 0.002
# TLS can hold decrypted bytes that the socket does not show, so libpq is asked again this often.
_POLL_MILLISECONDS = 100

_DAY = 86_400_000_000
_CALENDAR_CYCLE = 146_097 * _DAY  # 400 years


def pays_off(connection: Any, values: int | None) -> bool:
    return postgres.is_psycopg3(connection) and LOOP.pays_off(values) and _libpq() is not None


def copy_out(connection: Any, query: str, columns: Sequence[Column]) -> Batches:
    """The rows of a query whose results have the types in `WIRES`."""
    from psycopg import InternalError, OperationalError

    libpq = _libpq()
    assert libpq is not None
    kinds = [WIRES[column.type.kind].kind for column in columns]
    copy = _Copy(connection)
    try:
        copy.begin(f"COPY ({query}) TO STDOUT (FORMAT binary)")
        address = connection.pgconn.pgconn_ptr
        batches = decode(libpq, address, arrow_schema(columns), kinds, wait=copy.wait, check_result=copy.finish)
        with closing(batches):
            for batch in batches:
                yield batch
                if connection.closed:  # and so the memory at `address` is no longer ours
                    raise Disconnected
    except Disconnected:
        raise OperationalError(connection.pgconn.get_error_message()) from None
    except Malformed:
        raise InternalError("the server sent rows that are not a binary COPY of these columns") from None
    except InvalidText as invalid:
        raise Misfit(invalid.value, "is not UTF-8 text", None, columns[invalid.column].name) from None
    except Unfit as unfit:
        column = columns[unfit.column]
        raise Misfit(*_explain(unfit.value, column.type), column=column.name) from None
    finally:
        copy.abandon()


@functools.cache
def _libpq() -> Libpq | None:
    """The very libpq that psycopg uses, found through the module that is linked to it. None if a build hides it."""
    from psycopg import pq

    module = sys.modules[pq.PGconn.__module__]
    library = module.impl.pq if pq.__impl__ == "python" else ctypes.CDLL(module.__file__)
    try:
        functions = [library[name] for name in ("PQgetCopyData", "PQconsumeInput", "PQfreemem")]
    except AttributeError:
        return None
    return Libpq(*(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions))


class _Copy:
    """The start and the end of a COPY. psycopg's own would let the user's SQL hold a second statement."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._pgconn = connection.pgconn
        self._waits = 0

    def begin(self, statement: str) -> None:
        self._pgconn.send_query_params(statement.encode(self._connection.info.encoding), None)
        while self._pgconn.flush():
            self._poll(_POLL_MILLISECONDS, select.POLLOUT)
        self.finish()

    def finish(self) -> None:
        """Take results until rows are about to come, or the statement has ended. Raises the server's error."""
        from psycopg.errors import error_from_result
        from psycopg.pq import ExecStatus

        failure = None
        try:
            while (result := self._next_result()) and result.status != ExecStatus.COPY_OUT:
                if result.status != ExecStatus.COMMAND_OK:
                    failure = failure or error_from_result(result)
        finally:
            if failure:  # it says more than the lost connection that may follow it
                raise failure

    def wait(self) -> None:
        self._waits += 1
        if self._waits > _WAITS_BEFORE_NAPPING and not self._poll(0):
            time.sleep(_NAP_SECONDS)
        self._poll(_POLL_MILLISECONDS)

    def abandon(self) -> None:
        """Stop the statement if it still runs, so that the connection can take another."""
        from psycopg import Error

        if self._pgconn.transaction_status != postgres.ACTIVE:
            return
        postgres.cancel(self._connection)
        with suppress(Error):
            self.finish()
            while (size := self._pgconn.get_copy_data(1)[0]) >= 0:
                if size == 0:
                    self._receive()
            self.finish()

    def _next_result(self) -> Any:
        while self._pgconn.is_busy():
            self._receive()
        return self._pgconn.get_result()

    def _receive(self) -> None:
        self._poll(_POLL_MILLISECONDS)
        self._pgconn.consume_input()

    def _poll(self, milliseconds: int, event: int = select.POLLIN) -> bool:
        poller = select.poll()
        poller.register(self._pgconn.socket, event)
        return bool(poller.poll(milliseconds))


def _explain(value: bytes, wanted: Type) -> tuple[str, str]:
    """A value that the loop refused, as text, and the reason."""
    if wanted.kind is Kind.DECIMAL:
        from psycopg.types.numeric import NumericBinaryLoader

        return format(NumericBinaryLoader(0).load(value), "f"), f"does not fit {wanted}"
    if wanted.kind is Kind.DURATION:
        microseconds, days, months = struct.unpack("!qii", value)
        return f"{months} months {days} days {microseconds} microseconds", NOT_A_DURATION
    if wanted.kind is Kind.TIME:
        return "24:00:00", "is not a time of day"

    number, largest = int.from_bytes(value, signed=True), 2 ** (8 * len(value) - 1) - 1
    if abs(number) >= largest:
        return "infinity" if number > 0 else "-infinity", f"is not a {wanted} on the calendar"
    cycles, rest = divmod(number * _DAY if wanted.kind is Kind.DATE else number, _CALENDAR_CYCLE)
    moment = datetime(2000, 1, 1) + timedelta(microseconds=rest)
    year = moment.year + 400 * cycles
    after_year = str(moment.date() if wanted.kind is Kind.DATE else moment)[4:]
    return f"{year}{after_year}" if year > 0 else f"{1 - year:04}{after_year} BC", "is outside the years 1 to 9999"
