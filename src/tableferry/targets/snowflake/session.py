"""One Snowflake session: our own, or the caller's for a while."""

from __future__ import annotations

import glob
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tableferry.errors import TableferryError, TargetError, UsageError
from tableferry.model.schema import Column, arrow_schema
from tableferry.targets.base import TargetColumn, TargetTable
from tableferry.targets.snowflake import catalog, failures, settings
from tableferry.targets.snowflake.dialect import TEMPORAL, SnowflakeDialect
from tableferry.targets.snowflake.keep_alive import KeepAlive
from tableferry.targets.snowflake.listings import Listing, ShowingSession
from tableferry.targets.snowflake.upload import upload_parts

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection

    from tableferry.rows.batches import Batches
    from tableferry.targets.base import Streams

_CANCEL_TIMEOUT_SECONDS = 10


class SnowflakeSession(ShowingSession):
    dialect: SnowflakeDialect  # set by the target, which may first have to ask this session where it is

    def __init__(self, connection: SnowflakeConnection, borrowed: bool) -> None:
        self._connection = connection
        self._borrowed = borrowed
        self._undo: list[str] = []
        self._stages: dict[str, str] = {}  # by schema
        self._lost = False
        self._keep_alive: KeepAlive | None = None

    def adopt(self, wanted: Mapping[str, object]) -> tuple[str | None, str | None]:
        """Take over a connection that we did not configure. Returns its database and schema."""
        [(database, schema, transaction)] = self.rows(
            "SELECT CURRENT_DATABASE(), CURRENT_SCHEMA(), CURRENT_TRANSACTION()"
        )
        if transaction is not None and self._borrowed:
            raise UsageError(
                "The target's connection has a transaction open, and in Snowflake creating a table would commit it. "
                "Commit it or roll it back first."
            )
        statements, self._undo = settings.changes(wanted, self.rows("SHOW PARAMETERS IN SESSION"))
        self.run_all(statements)
        self._keep_alive = KeepAlive(self._ping)
        return database, schema

    def before_closing(self, statement: str) -> None:
        self._undo.insert(0, statement)

    def run(self, statement: str, parameters: Sequence[object] = ()) -> int:
        # Not the cursor's rowcount, which counts a row twice if an UPDATE joins it twice.
        rows = self.rows(statement, parameters)
        return int(rows[0][0]) if statement.startswith(("INSERT", "UPDATE", "DELETE")) else 0

    def rows(self, statement: str, parameters: Sequence[object] = ()) -> list[Sequence[Any]]:
        with self._cursor() as cursor:
            # Bound by the server, whichever style the connection's owner has chosen.
            return list(cursor.execute(statement, parameters or None, _force_qmark_paramstyle=True).fetchall())

    def shown(self, what: str) -> Listing:
        with self._cursor() as cursor:
            rows = cursor.execute(f"SHOW {what}").fetchall()
            return [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in rows]

    def run_all(self, statements: Sequence[str]) -> None:
        self._require_not_lost()
        super().run_all(statements)

    def rollback(self) -> None:
        self._require_not_lost()
        super().rollback()

    def tables(self, names: Sequence[str]) -> tuple[set[str], dict[str, TargetTable]]:
        return catalog.tables(self, self.dialect, names)

    def identities(self, names: Sequence[str]) -> dict[str, str]:
        return catalog.identities(self, self.dialect, names)

    def load(self, table: str, columns: Sequence[TargetColumn], streams: Streams) -> None:
        folder = f"@{self._stage_beside(table)}/{secrets.token_hex(8)}/"
        parts = upload_parts(streams, columns, lambda file: self._put(file, folder))
        self.run_all(self.dialect.copies(table, columns, folder, parts))

    def read(self, statement: str, columns: Sequence[Column]) -> Batches:
        schema = arrow_schema(columns)
        with self._cursor() as cursor:
            for table in cursor.execute(statement).fetch_arrow_batches():
                for batch in table.to_batches():
                    yield pa.RecordBatch.from_arrays(list(map(_as_type, batch.columns, columns)), schema=schema)

    def cancel(self) -> None:
        with self._cursor() as cursor:
            session = int(self._connection.session_id)
            cursor.execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({session})", timeout=_CANCEL_TIMEOUT_SECONDS)

    def close(self) -> None:
        if self._keep_alive:
            self._keep_alive.stop()
        if not self._borrowed:
            self._connection.close()
            # For one that a caller's function opened. sign_in.py sees to ours, since a refused one never gets here.
            self._connection.auto_cleanup = False
            return
        # First, since the statements that follow would commit a transaction that a failure has left open.
        self.run("ROLLBACK")
        for statement in self._undo:
            with suppress(TargetError):
                self.run(statement)

    def _stage_beside(self, table: str) -> str:
        """A stage goes with its schema, so one in another schema may have been dropped since."""
        stage = self.dialect.stage_name(table, secrets.token_hex(8))
        schema, _, _ = stage.rpartition(".")
        if schema not in self._stages:
            self.run(f"CREATE TEMPORARY STAGE {stage}")
            self._stages[schema] = stage
            self.before_closing(f"DROP STAGE IF EXISTS {stage}")
        return self._stages[schema]

    def _ping(self) -> None:
        """It needs no warehouse. One that fails leaves no doubt about the session's state, as a statement would."""
        with suppress(Exception), self._connection.cursor() as cursor:
            cursor.execute("SELECT 1", timeout=_CANCEL_TIMEOUT_SECONDS)

    def _put(self, file: Path, folder: str) -> None:
        # The connector takes the path for a pattern, and reports some failures only in its result.
        results = self.rows(self.dialect.put(glob.escape(file.as_posix()), folder))
        outcomes = [(target, status) for _source, target, *_, status, _message in (row[:8] for row in results)]
        if outcomes != [(file.name, "UPLOADED")]:
            raise TargetError(f"A part did not reach Snowflake's stage: {results}. Run again.", transient=True)

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except TableferryError:
            raise
        except Exception as error:  # version 4 lets the errors of its HTTP library through
            self._lost |= failures.is_lost(error)
            raise failures.statement_failure(error) from None

    def _require_not_lost(self) -> None:
        """The next request might well get through, but we no longer know what state the session is in."""
        if self._lost:
            raise TargetError("The connection to Snowflake was lost. Run again.", transient=True)


def _as_type(array: pa.Array, column: Column) -> pa.Array:
    """Each chunk of a result has its numbers in the narrowest type that holds them."""
    wanted = column.type.arrow
    try:
        if column.type.kind in TEMPORAL:
            return array.cast(f"int{wanted.bit_width}").view(wanted)
        return (array.cast(pa.decimal128(38, wanted.scale)) if pa.types.is_decimal(wanted) else array).cast(wanted)
    except pa.ArrowInvalid:
        raise TargetError(
            f"Column {column.name!r} holds a value that is not {column.type}. Give it a --type."
        ) from None
