"""One connection to a PostgreSQL target: ours, or the caller's, with or without a transaction open."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from tableferry import postgres, postgres_reader
from tableferry.errors import TargetError, UsageError
from tableferry.schema import Column
from tableferry.streams import merged
from tableferry.targets.base import Stored, StoredColumn
from tableferry.targets.postgres import catalog, copy
from tableferry.targets.postgres.dialect import PostgresDialect
from tableferry.targets.sql import Session

if TYPE_CHECKING:
    from tableferry.batches import Batches
    from tableferry.targets.base import Streams

_OLDEST_VERSION = 13
_DOING = "use the PostgreSQL target"

_SETTINGS = postgres_reader.TEXT_FORMS | {
    "client_encoding": "UTF8",
    "default_transaction_isolation": "read committed",  # to see the record of a run whose lock we waited for
    "IntervalStyle": "postgres",  # the only one that the drivers can parse; `read` sets its own
    "jit": "off",  # it would compile each table's totals for longer than it saves
    "standard_conforming_strings": "on",
    # Limits that were set for an application's short transactions would end a long load. The connection's own stand.
    "idle_in_transaction_session_timeout": "0",
    "lock_timeout": "1min",
    "statement_timeout": "0",
    "transaction_timeout": "0",
}
# Gives the schema, and what each setting was.
_APPLY_SETTINGS = """
SELECT current_schema()::text, name, setting, set_config(name, value, %s)
FROM json_each_text(%s::json) AS wanted (name, value) JOIN pg_settings USING (name)
WHERE source NOT IN ('client', 'session') OR NOT name LIKE '%%timeout'
"""
_RESTORE_SETTINGS = "SELECT set_config(key, value, %s) FROM json_each_text(%s::json)"
# A value that a type does not take, or that a domain's constraint does not.
_WRONG_VALUE = ("22", "23")


class PostgresSession(Session):
    """Inside the caller's transaction, savepoints stand for our own, and committing is left to the caller."""

    def __init__(self, connection: Any, schema: str | None, *, borrowed: bool) -> None:
        self._connection = connection
        self._borrowed = borrowed
        self._encoder = copy.Encoder()
        self._began = False
        self._old_settings: dict[str, str] = {}
        self._had_autocommit = connection.autocommit
        self._nested = self._status() in (postgres.IN_TRANSACTION, postgres.IN_FAILED_TRANSACTION)
        try:
            self.dialect = self._start(schema)
        except BaseException:
            self.close()
            raise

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
        self.run_all(["SAVEPOINT tableferry" if self._nested else "BEGIN", *first])

    def commit(self) -> None:
        self.run("RELEASE tableferry" if self._nested else "COMMIT")
        self._began = False

    def rollback(self) -> None:
        # A failed COMMIT has ended the transaction already.
        if self._began and self._status() != postgres.IDLE:
            self.run("ROLLBACK TO tableferry; RELEASE tableferry" if self._nested else "ROLLBACK")
        self._began = False

    def tables(self, names: Sequence[str]) -> tuple[bool, dict[str, Stored]]:
        rows = self.rows(catalog.COLUMNS, [list(names), self.dialect.schema])
        return bool(rows), catalog.tables(rows)

    def load(self, table: str, columns: Sequence[StoredColumn], streams: Streams) -> None:
        (statement,) = self.dialect.describe_load(table, columns)
        with self._step(), closing(merged(streams)) as batches:
            copy.send(self._connection, statement, self._encoder.pieces(batches, columns))

    def changed_values(self, statement: str, table: str, column: StoredColumn) -> list[Sequence[Any]]:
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
        return self.rows(f"SELECT {name} FROM {table} OFFSET {start} LIMIT 1")

    def read(self, statement: str, columns: Sequence[Column]) -> Batches:
        # Stopping early cancels the statement, which must not end a transaction around it.
        with postgres.translated_errors("target", _DOING), self._undone():
            self._execute(f"SET LOCAL IntervalStyle = {postgres_reader.TEXT_FORMS['IntervalStyle']}")
            ((outline,), *_) = self._execute(f"EXPLAIN {statement}")[1]
            estimate = re.search(r" rows=(\d+) width=\d+\)$", outline)
            values = int(estimate[1]) * len(columns) if estimate else None
            yield from postgres_reader.read(self._connection, statement, columns, values)

    def cancel(self) -> None:
        postgres.cancel(self._connection)

    def close(self) -> None:
        if not self._borrowed:
            self._connection.close()
            return
        with suppress(TargetError), postgres.translated_errors("target", _DOING):
            if self._old_settings:
                self.run(_RESTORE_SETTINGS, [self._nested, json.dumps(self._old_settings)])
            if not self._nested:
                self._connection.autocommit = self._had_autocommit

    def _start(self, schema: str | None) -> PostgresDialect:
        connection = self._connection
        with postgres.translated_errors("target", _DOING):
            if connection.info.server_version < _OLDEST_VERSION * 10_000:
                raise TargetError(f"This server is too old. Copy to PostgreSQL {_OLDEST_VERSION} or later.")
            if not postgres.is_psycopg3(connection) and connection.encoding != "UTF8":
                raise UsageError("The target's psycopg2 connection must use UTF-8. Call set_client_encoding('UTF8').")
            if not self._nested:
                connection.autocommit = True
            encoding = connection.info.parameter_status("server_encoding")
        applied = self.rows(_APPLY_SETTINGS, [self._nested, json.dumps(_SETTINGS)])
        self._old_settings = {name: setting for _, name, setting, _ in applied}
        schema = applied[0][0] if schema is None else PostgresDialect.land(schema)
        if schema is None:
            raise UsageError("The target's search_path has no schema that exists. Name one with --schema.")
        return PostgresDialect(schema, stores_utf8=encoding in ("UTF8", "SQL_ASCII"))

    def _rows_unless_wrong(self, statement: str) -> list[Sequence[Any]] | None:
        with self._step(), self._undone():
            try:
                return self._execute(statement)[1]
            except Exception as error:
                if not (postgres.sqlstate(error) or "").startswith(_WRONG_VALUE):
                    raise
        return None

    @contextmanager
    def _step(self) -> Iterator[None]:
        """A failure inside it leaves the caller's transaction as it was."""
        with postgres.translated_errors("target", _DOING):
            if self._began or not self._nested:
                yield
                return
            self._execute("SAVEPOINT tableferry_step")
            try:
                yield
            except BaseException:
                self._execute("ROLLBACK TO tableferry_step; RELEASE tableferry_step")
                raise
            self._execute("RELEASE tableferry_step")

    @contextmanager
    def _undone(self) -> Iterator[None]:
        idle = self._status() == postgres.IDLE
        self._execute("BEGIN" if idle else "SAVEPOINT tableferry_read")
        try:
            yield
        finally:
            self._execute("ROLLBACK" if idle else "ROLLBACK TO tableferry_read; RELEASE tableferry_read")

    def _execute(self, statement: str, parameters: Sequence[object] = ()) -> tuple[int, list[Sequence[Any]]]:
        options = {"prepare": False} if postgres.is_psycopg3(self._connection) else {}
        with postgres.cursor(self._connection) as cursor:
            cursor.execute(statement, parameters or None, **options)
            return max(cursor.rowcount, 0), cursor.fetchall() if cursor.description else []

    def _status(self) -> int:
        return int(self._connection.info.transaction_status)
