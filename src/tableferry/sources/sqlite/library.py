"""SQLite's C interface, in the very library that Python's `sqlite3` runs on.

A second copy of the library would not know this one's file locks, and could drop them.
"""

import _sqlite3
import contextlib
import ctypes
import functools
import sqlite3
import sys
from collections.abc import Callable, Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_void_p

from tableferry.decode.sqlite_layout import FUNCTIONS

_PROTOTYPES = {
    "libversion": (c_char_p,),
    "errmsg": (c_char_p, c_void_p),
    "extended_errcode": (c_int, c_void_p),
    "prepare_v2": (c_int, c_void_p, c_char_p, c_int, POINTER(c_void_p), c_void_p),
    "finalize": (c_int, c_void_p),
    "db_mutex": (c_void_p, c_void_p),
    "mutex_enter": (None, c_void_p),
    "mutex_leave": (None, c_void_p),
    "file_control": (c_int, c_void_p, c_char_p, c_int, c_void_p),
}
_FILE_POINTER, _JOURNAL_POINTER = 7, 28
_X_READ, _X_SHM_MAP, _X_SHM_BARRIER = 2, 13, 15  # words of `sqlite3_io_methods`


@functools.cache
def load() -> ctypes.CDLL | None:
    """None where Python was built with the symbols hidden, or keeps its connections in a way that we do not know."""
    if sys.implementation.name != "cpython" or sys.version_info >= (3, 15):
        return None
    try:
        library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
        for name in FUNCTIONS:
            library[f"sqlite3_{name}"]
        for name, (result, *parameters) in _PROTOTYPES.items():
            function = getattr(library, f"sqlite3_{name}")
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError):
        return None
    return library if library.sqlite3_libversion().decode() == sqlite3.sqlite_version else None


def handle_of(connection: sqlite3.Connection) -> "Handle | None":
    library = load()
    return None if library is None else Handle(library, connection)


class Handle:
    """The `sqlite3*` inside an open connection."""

    def __init__(self, library: ctypes.CDLL, connection: sqlite3.Connection) -> None:
        connection.total_changes  # noqa: B018 - raises if the connection is closed
        self._library = library
        self._connection = connection  # keeps the handle alive
        self._db = c_void_p.from_address(id(connection) + object.__basicsize__).value  # the object's first field
        self._mutex = library.sqlite3_db_mutex(self._db)

    @property
    def functions(self) -> list[int]:
        return [ctypes.cast(self._library[f"sqlite3_{name}"], c_void_p).value or 0 for name in FUNCTIONS]

    def run(self, loop: Callable[..., int], *arguments: int) -> int:
        """Each call of SQLite takes the connection's mutex, which is cheap for a thread that has it already."""
        self._library.sqlite3_mutex_enter(self._mutex)
        try:
            return loop(*arguments)
        finally:
            self._library.sqlite3_mutex_leave(self._mutex)

    @contextlib.contextmanager
    def statement(self, sql: str) -> Iterator[int]:
        statement = c_void_p()
        if self._library.sqlite3_prepare_v2(self._db, sql.encode(), -1, byref(statement), None):
            raise self.error()
        try:
            yield statement.value or 0
        finally:
            self._library.sqlite3_finalize(statement)

    def error(self) -> sqlite3.Error:
        error = sqlite3.OperationalError(self._library.sqlite3_errmsg(self._db).decode(errors="replace"))
        error.sqlite_errorcode = self._library.sqlite3_extended_errcode(self._db)
        return error

    def database_file(self) -> "File":
        return self._file(_FILE_POINTER)

    def log_file(self) -> "File":
        """Only for a database in WAL mode that this connection has read."""
        return self._file(_JOURNAL_POINTER)

    def _file(self, operation: int) -> "File":
        file = c_void_p()
        if self._library.sqlite3_file_control(self._db, b"main", operation, byref(file)) or not file.value:
            raise sqlite3.OperationalError("SQLite has no open file for this database")
        return File(file.value)


class File:
    """A file that SQLite has open. Opening it again ourselves would drop the process's locks on it at the close."""

    def __init__(self, address: int) -> None:
        self.address = address
        methods = POINTER(c_void_p).from_address(address)
        self._read = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_int64)(methods[_X_READ])
        self._methods = methods

    def read(self, offset: int, size: int) -> bytes | None:
        buffer = ctypes.create_string_buffer(size)
        return None if self._read(self.address, buffer, size, offset) else buffer.raw

    def shared_memory(self, region: int, region_size: int, size: int) -> bytes | None:
        """A copy of the start of a region of the WAL index. None if it is not shared, as when it is read-only."""
        map_region = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_int, c_int, c_void_p)(self._methods[_X_SHM_MAP])
        memory = c_void_p()
        if map_region(self.address, region, region_size, 0, byref(memory)) or not memory.value:
            return None
        ctypes.CFUNCTYPE(None, c_void_p)(self._methods[_X_SHM_BARRIER])(self.address)
        return ctypes.string_at(memory.value, size)
