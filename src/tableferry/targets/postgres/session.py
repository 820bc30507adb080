"""One connection to a PostgreSQL target: ours, or the caller's, with or without a transaction open."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, cast

from tableferry.connect.endpoint import Endpoint
from tableferry.connect.postgres import connection as postgres
from tableferry.connect.postgres import pooler, reader
from tableferry.connect.postgres.driver import Connection, Psycopg2Connection, is_psycopg3
from tableferry.errors import TargetError, UsageError
from tableferry.model.schema import Column
from tableferry.model.table_names import TableNames
from tableferry.support.streams import merged
from tableferry.targets.base import TargetColumn, TargetOptions, TargetTable
from tableferry.targets.postgres import attachments, catalog, constraints, copy, settings
from tableferry.targets.postgres.dialect import PostgresDialect
from tableferry.targets.postgres.turns import Turns
from tableferry.targets.sql import Session
from tableferry.targets.sql.loads import LOADS_TABLE

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches
    from tableferry.targets.base import Streams

_OLDEST_VERSION = 13
_SECONDS_FOR_A_SPARE_SERVER = 2.0
_DOING = "use the PostgreSQL target"
# Whatever the default is, to see the record of a run whose lock we waited for.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
# A restore into a new cluster may well give the records their old oid, though not their old transaction too.
_IDENTITIES = f"""
SELECT w.name, concat(c.oid, CASE WHEN c.relname = %s THEN ' ' || c.xmin::text END)
FROM {catalog.WANTED} JOIN pg_class c ON (c.relnamespace, c.relname) = (n.oid, w.relname)
"""
# One that is declared WITH HOLD outlives its transaction: the caller's, or that of another client of a pooler.
_OPEN_CURSORS = "SELECT 1 FROM pg_cursors LIMIT 1"
# A value that a type does not take, or that a domain's constraint does not.
_WRONG_VALUE = ("22", "23")


class PostgresSession(Session):
    """Keeps nothing on the server from one transaction to the next, which a pooler may give to another server.

    Inside the caller's transaction, savepoints stand for our own, and committing is left to the caller.
    """

    def __init__(self, endpoint: Endpoint, options: TargetOptions, first: PostgresSession | None = None) -> None:
        """What the target's `first` session has learnt of the server is not asked again."""
        self._endpoint = endpoint
        self._borrowed = endpoint.borrowed is not None
        self._connection = (
            cast(Connection, endpoint.borrowed) if self._borrowed else postgres.connect(endpoint, "target")
        )
        self._encoder = copy.Encoder()
        self._began = False
        self._can_freeze = False  # in the open transaction
        self._turns: Turns = first._turns if first else Turns()
        self._settings: list[str] = first._settings if first else [settings.local("client_encoding")]
        self._old_settings: dict[str, str] = {}
        self._had_autocommit = self._connection.autocommit
        self._nested = self._status() in (postgres.IN_TRANSACTION, postgres.IN_FAILED_TRANSACTION)
        try:
            if not self._nested:
                with postgres.translated_errors("target", _DOING):
                    self._connection.autocommit = True
            self.dialect: PostgresDialect = first.dialect if first else self._start(options)
        except BaseException:
            self.close()
            raise

    def gets_a_server(self) -> bool:
        """Whether a new session is answered soon. If not, it is closed."""
        with ExitStack() as unless_answered, postgres.translated_errors("target", _DOING):
            unless_answered.callback(self.close)
            try:
                with pooler.waiting(self._connection, _SECONDS_FOR_A_SPARE_SERVER):
                    self._execute("SELECT 1")
            except Exception as error:
                if isinstance(error, pooler.NoServer) or pooler.timed_out(error):
                    return False
                raise
            unless_answered.pop_all()
        return True

    def run(self, statement: str, parameters: Sequence[object] = ()) -> int:
        with self._step():
            return self._execute(statement, parameters)[0]

    def rows(self, statement: str, parameters: Sequence[object] = ()) -> list[Sequence[Any]]:
        with self._step():
            return self._execute(statement, parameters)[1]

    def run_all(self, statements: Sequence[str]) -> None:
        if statements:
            self.run("; ".join(statements))

    def begin(self, first: Sequence[str]) -> None:
        self._began = True
        with postgres.translated_errors("target", _DOING):
            if self._nested:
                self._execute("; ".join(["SAVEPOINT tableferry", *self._settings, *first]))
            elif first:
                # COPY FREEZE fails beside an open cursor. Asked here, that costs no round trip.
                self._can_freeze = not self._take_turn([*self._settings, *first, _OPEN_CURSORS])
            else:
                self._take_turn(self._settings)

    def commit(self) -> None:
        self.run("RELEASE tableferry" if self._nested else "COMMIT")
        self._began = False
        self._turns.end(self)

    def rollback(self) -> None:
        self._turns.end(self)
        # A failed COMMIT has ended the transaction already.
        if self._began and self._status() != postgres.IDLE:
            self.run("ROLLBACK TO tableferry; RELEASE tableferry" if self._nested else "ROLLBACK")
        self._began = False

    def tables(self, names: Sequence[str]) -> tuple[set[str], dict[str, TargetTable]]:
        wanted = catalog.wanted(self.dialect.names, names)
        with self._step():
            rows = self.rows(catalog.COLUMNS, wanted)
            found = catalog.tables(rows)
            attached = attachments.attached(found, self.rows(attachments.QUERY, wanted) if found else [])
        return {self.dialect.names.schema_of(row[0]) for row in rows}, attached

    def identities(self, names: Sequence[str]) -> dict[str, str]:
        rows = self.rows(_IDENTITIES, [LOADS_TABLE, *catalog.wanted(self.dialect.names, names)])
        return {row[0]: row[1] for row in rows}

    def load(self, table: str, columns: Sequence[TargetColumn], streams: Streams, *, freezes: bool = False) -> None:
        (statement,) = (self.dialect.describe_load_new if freezes else self.dialect.describe_load)(table, columns)
        with self._step(), closing(merged(streams)) as batches:
            copy.send(self._connection, statement, self._encoder.pieces(batches, columns))

    def load_new(self, table: str, columns: Sequence[TargetColumn], streams: Streams) -> None:
        self.load(table, columns, streams, freezes=self._can_freeze)

    def changed_values(self, statement: str, table: str, column: TargetColumn) -> list[Sequence[Any]]:
        """A cast that fails does not always say on what, so the rows are halved until one is left."""
        if (found := self._rows_unless_wrong(statement)) is not None:
            return found
        name = self.dialect.quote(column.name)
        start, ((count,),) = 0, self.rows(f"SELECT COUNT(*) FROM {table}")
        while count > 1:
            half = f"SELECT {name} FROM {table} OFFSET {start} LIMIT {count // 2}"
            if self._rows_unless_wrong(f"SELECT COUNT({self.dialect.survives(column, name)}) FROM ({half}) h"):
                start, count = start + count // 2, count - count // 2
            else:
                count //= 2
        return self.rows(f"SELECT {self.dialect.shown(column)} FROM {table} OFFSET {start} LIMIT 1")

    def read(self, statement: str, columns: Sequence[Column]) -> Batches:
        # Stopping early cancels the statement, which must not end a transaction around it.
        with self._undone():
            ((outline,), *_) = self._execute(f"EXPLAIN {statement}")[1]
            estimate = re.search(r" rows=(\d+) width=\d+\)$", outline)
            values = int(estimate[1]) * len(columns) if estimate else None
            yield from reader.read(self._connection, statement, columns, values)

    def cancel(self) -> None:
        postgres.cancel(self._connection)

    def close(self) -> None:
        if not self._borrowed:
            self._connection.close()
            return
        with suppress(TargetError), postgres.translated_errors("target", _DOING):
            if self._old_settings:
                self.run(settings.RESTORE, [json.dumps(self._old_settings)])
            if not self._nested:
                self._connection.autocommit = self._had_autocommit

    def _start(self, options: TargetOptions) -> PostgresDialect:
        connection = self._connection
        with postgres.translated_errors("target", _DOING):
            if connection.info.server_version < _OLDEST_VERSION * 10_000:
                raise TargetError(f"This server is too old. Copy to PostgreSQL {_OLDEST_VERSION} or later.")
            if not is_psycopg3(connection) and cast(Psycopg2Connection, connection).encoding != "UTF8":
                raise UsageError("The target's psycopg2 connection must use UTF-8. Call set_client_encoding('UTF8').")
            encoding = connection.info.parameter_status("server_encoding") or ""
            client_encoding = connection.info.parameter_status("client_encoding") or ""
        own = pooler.own_sources(self._endpoint)
        current = self.rows(settings.CURRENT, [list(settings.WANTED), own])
        self._settings = [settings.local(name) for _, name, _ in current]
        if self._nested:  # they last as long as the caller's transaction
            self._old_settings = {name: value for _, name, value in current} | {"client_encoding": client_encoding}
        schema = current[0][0] if options.schema is None else PostgresDialect.fold_name(options.schema)
        if schema is None and not options.spans_schemas:
            raise UsageError("The target's search_path has no schema that exists. Name one with --schema.")
        names = TableNames(schema or "public", options.spans_schemas)
        return PostgresDialect(names, encoding=encoding, nested=self._nested)

    def _take_turn(self, statements: Sequence[str]) -> list[Sequence[Any]]:
        """Begin a transaction with them, and give the rows of the last. This is where a pooler makes us wait."""
        while True:
            self._turns.ask(self)
            try:
                if sources := pooler.SNAPSHOTS.beside(self._connection):
                    self._turns.begin_beside(sources, self._connection, lambda: self._execute(_BEGIN))
                _, rows = self._execute("; ".join(statements if sources else [_BEGIN, *statements]))
                self._turns.note_served(self)
                return rows
            except Exception as error:
                if not (pooler.timed_out(error) and self._turns.leave_queue(self)):
                    raise
            self._connection.close()
            self._connection = postgres.connect(self._endpoint, "target")

    def _rows_unless_wrong(self, statement: str) -> list[Sequence[Any]] | None:
        with self._undone():
            try:
                return self._execute(statement)[1]
            except Exception as error:
                if not (postgres.sqlstate(error) or "").startswith(_WRONG_VALUE):
                    raise
        return None

    @contextmanager
    def _step(self) -> Iterator[None]:
        """In the open transaction, or else in one of its own."""
        with postgres.translated_errors("target", _DOING), constraints.explained():
            if self._began:
                yield
                return
            with self._transaction([]):
                yield
                self.commit()

    @contextmanager
    def _undone(self, *first: str) -> Iterator[None]:
        with postgres.translated_errors("target", _DOING):
            if not self._began:
                with self._transaction(first):
                    yield
                return
            self._execute("; ".join(["SAVEPOINT tableferry_read", *first]))
            try:
                yield
            finally:
                self._execute("ROLLBACK TO tableferry_read; RELEASE tableferry_read")

    @contextmanager
    def _transaction(self, first: Sequence[str]) -> Iterator[None]:
        try:
            self.begin(first)
            yield
        finally:
            with suppress(TargetError):  # the next statement will tell of a lost connection
                self.rollback()

    def _execute(self, statement: str, parameters: Sequence[object] = ()) -> tuple[int, list[Sequence[Any]]]:
        options = {"prepare": False} if is_psycopg3(self._connection) else {}
        with postgres.cursor(self._connection) as cursor:
            cursor.execute(statement, parameters or None, **options)
            while is_psycopg3(self._connection) and cursor.nextset():
                pass  # of several statements, psycopg2 gives the result of the last
            return max(cursor.rowcount, 0), cursor.fetchall() if cursor.description else []

    def _status(self) -> int:
        return int(self._connection.info.transaction_status)
