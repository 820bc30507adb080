"""Prepared statements, which PyMySQL lacks, on its connection. Failures are raised as the driver's own."""

import struct
from typing import Any

import pymysql
from pymysql.constants import COMMAND, CR
from pymysql.protocol import FieldDescriptorPacket

from tableferry.sources.mysql.failures import ends_snapshot

_NO_CURSOR_ONE_RUN = struct.pack("<BI", 0, 1)


def prepare(connection: Any, statement: str) -> tuple[bytes, list[Any]] | None:
    """The statement's handle and columns, or None if the server will not prepare it."""
    connection._execute_command(COMMAND.COM_STMT_PREPARE, statement.encode())
    try:
        handle, column_count, parameter_count = connection._read_packet().read_struct("<x4sHH")
    except pymysql.MySQLError as error:
        if ends_snapshot(error):
            raise
        return None  # a limit on prepared statements, say; a fault in the statement will be met again
    _read_fields(connection, parameter_count)
    fields = _read_fields(connection, column_count)
    return handle, [] if parameter_count else fields


def execute(connection: Any, handle: bytes) -> list[Any]:
    """Gives the result's columns. Its rows are next on the socket."""
    connection._execute_command(COMMAND.COM_STMT_EXECUTE, handle + _NO_CURSOR_ONE_RUN)
    return _read_fields(connection, connection._read_packet().read_length_encoded_integer())


def close(connection: Any, handle: bytes) -> None:
    connection._execute_command(COMMAND.COM_STMT_CLOSE, handle)


def _read_fields(connection: Any, count: int) -> list[Any]:
    fields = [connection._read_packet(FieldDescriptorPacket) for _ in range(count)]
    if count and not connection._read_packet().is_eof_packet():
        raise pymysql.OperationalError(CR.CR_MALFORMED_PACKET, "The server sent a malformed list of columns")
    return fields
