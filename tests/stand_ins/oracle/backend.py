"""Where we mend seerdb: statements and errors in `Backend.execute`, missing functions in additions.sql."""

import re
from pathlib import Path

import psycopg
from psycopg.pq import TransactionStatus
from seerdb.server.backend import BackendError, Result
from seerdb.server.backends.postgres import PostgresBackend

READ_ONLY = re.compile(r"\s*SET\s+TRANSACTION\s+READ\s+ONLY\s*", re.IGNORECASE)


class Backend(PostgresBackend):
    """One for each client connection, on a thread of its own. `_conn` is its psycopg connection."""

    def execute(self, sql, binds=()):
        if READ_ONLY.fullmatch(sql):
            return self._begin_read_only()
        try:
            return super().execute(sql, binds)
        except BackendError as error:
            if "in a read-only transaction" in str(error):
                message = "may not perform insert, delete, update operation inside a READ ONLY transaction"
                raise BackendError(message, ora_code=1456) from error
            raise

    def _begin_read_only(self):
        """seerdb accepts the statement, but goes on showing other sessions' commits."""
        self._release_read_locks()
        if self._conn.info.transaction_status != TransactionStatus.IDLE:
            raise BackendError("SET TRANSACTION must be first statement of transaction", ora_code=1453)
        self._conn.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        self._conn.execute("SELECT 1")  # Oracle takes the snapshot now, PostgreSQL at the first query
        self._user_savepoint = True  # or seerdb would end the transaction after each query
        return Result()


def install(conninfo):
    """The first backend creates Oracle's dictionary. Do that before serving, so that first logins cannot race."""
    Backend(conninfo).close()
    with psycopg.connect(conninfo) as connection:
        connection.execute(Path(__file__).with_name("additions.sql").read_text())
