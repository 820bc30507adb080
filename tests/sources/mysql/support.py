"""A scratch MySQL database, and ways to read it."""

import socket
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import pymysql

from tableferry.endpoint import Endpoint, resolve
from tableferry.sources import open_source
from tableferry.sources.base import Entry, Selection, SourceOptions
from tests.sources import database

SETTINGS = (
    "SELECT @@time_zone, @@sql_select_limit, @@sql_mode, @@character_set_client, @@character_set_results,"
    " @@collation_connection, @@net_write_timeout, @@max_statement_time, @@sql_big_selects, @@tx_isolation,"
    " @@autocommit, @@in_transaction LIMIT 1"
)


class Scratch:
    def __init__(self, server_url):
        self.name = database.unique("test")
        self.url = f"{server_url.rpartition('/')[0]}/{self.name}"
        self.endpoint = resolve(self.url, "source")
        self._users = []
        self.admin = self.connect(database=None, autocommit=True, sql_mode="ALLOW_INVALID_DATES")
        self.run(f"CREATE DATABASE {self.name} CHARACTER SET utf8mb4", f"USE {self.name}", "SET time_zone = '+02:00'")

    def connect(self, **options):
        at = self.endpoint
        defaults = {"host": at.host, "port": at.port, "user": at.user, "password": at.password, "database": self.name}
        return pymysql.connect(**defaults | {"ssl_disabled": True} | options)

    def run(self, *statements):
        """Gives the last statement's rows."""
        return [run(self.admin, statement) for statement in statements][-1]

    def user(self, password="secret-of-a-reader", options=""):
        """The endpoint of a new user who may only SELECT."""
        name = f"{self.name}_{len(self._users)}"
        self._users.append(name)
        self.run(f"CREATE USER {name} IDENTIFIED BY '{password}' {options}", f"GRANT SELECT ON {self.name}.* TO {name}")
        return replace(self.endpoint, user=name, password=password)

    def source(self, endpoint=None, workers=1, **parameters):
        endpoint = replace(endpoint or self.endpoint, parameters=parameters)
        return closing(open_source(endpoint, SourceOptions(workers=workers)))

    def borrow(self, connection):
        return self.source(Endpoint("mysql", borrowed=connection), workers=4)

    @contextmanager
    def parallel_source(self, workers):
        """Other tests share the server, so it may take a while to be quiet for a moment."""
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with self.source(workers=workers) as source:
                if source.parallelism() > 1:
                    yield source
                    return
            time.sleep(0.02)
        raise AssertionError("no snapshot was ever shared")

    def drop(self):
        self.run(*(f"DROP USER {name}" for name in self._users), f"DROP DATABASE {self.name}")
        self.admin.close()


def run(connection, statement):
    with connection.cursor(pymysql.cursors.Cursor) as cursor:
        cursor.execute(statement)
        return list(cursor.fetchall())


def select(source, name="t", query=None, as_text=(), **options):
    table = source.describe_query(query, name) if query else source.describe([Entry(name)])[0]
    selection = Selection(table, **options)
    return replace(selection, table=source.settle(selection, as_text))


def read(source, selection=None):
    return database.read(source, selection or select(source))


def values(source, selection=None):
    return read(source, selection).column(0).to_pylist()


class OtherDriver:
    """A connection that shows only what the other MySQL drivers have in common."""

    def __init__(self, connection):
        self._connection = connection
        self.server_host, self.server_port = connection.host, connection.port

    def cursor(self, buffered):
        return _OtherCursor(self._connection)


class _OtherCursor(pymysql.cursors.SSCursor):
    @property
    def description_flags(self):
        return [field.flags for field in self._result.fields]


@contextmanager
def proxy(endpoint, limit, stall=False):
    """An endpoint whose one connection passes on `limit` bytes from the server, then closes or falls silent."""
    done = threading.Event()

    def pump(source, target, left):
        with suppress(OSError):
            while left > 0 and (data := source.recv(min(left, 65536))):
                target.sendall(data)
                left -= len(data)

    def serve():
        with listener.accept()[0] as client, socket.create_connection((endpoint.host, endpoint.port)) as server:
            threading.Thread(target=pump, args=(client, server, 1 << 40), daemon=True).start()
            pump(server, client, limit)
            if stall:
                done.wait(60)
            for side in (client, server):
                with suppress(OSError):
                    side.shutdown(socket.SHUT_RDWR)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield replace(endpoint, host="127.0.0.1", port=listener.getsockname()[1])
        finally:
            done.set()
            thread.join(10)
