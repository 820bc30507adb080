"""The two ways to run statements on Redshift. Each runs a list as one transaction, and stops it when killed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from tableferry.airflow.connections import End
from tableferry.errors import TargetError, UsageError
from tableferry.progress import Cancel
from tableferry.s3 import unlogged_requests
from tableferry.targets.redshift.connection import Connection

_LOAD_ERROR = (
    "SELECT TRIM(error_message), TRIM(column_name), TRIM(file_name), line_number FROM sys_load_error_detail "
    "WHERE query_id = pg_last_copy_id() ORDER BY start_time DESC LIMIT 1"
)


class BySql:
    def __init__(self, target: End, cancel: Cancel) -> None:
        self._endpoint, self._cancel = target.endpoint, cancel

    def texts(self, query: str) -> list[str]:
        with closing(Connection(self._endpoint)) as connection:
            return [text for (text,) in connection.execute(query).fetchall()]

    def transact(self, statements: Sequence[str]) -> None:
        with closing(Connection(self._endpoint)) as connection, self._cancel.interrupting(connection.cancel):
            self._cancel.on_interrupt(lambda: self._run(connection, statements))

    def _run(self, connection: Connection, statements: Sequence[str]) -> None:
        try:
            for statement in ("BEGIN", *statements, "COMMIT"):
                self._cancel.check()
                connection.execute(statement)
        except TargetError as error:
            self._cancel.check()
            recorded: Sequence[Any] = []
            with suppress(TargetError):
                connection.execute("ROLLBACK")
                recorded = connection.execute(_LOAD_ERROR).fetchall() if "load_error" in str(error) else []
            said = [f"{why} (column {column!r}, line {line} of {file})." for why, column, file, line in recorded]
            raise TargetError(" ".join([str(error), *said])) from None


class ByDataApi:
    def __init__(self, conn_id: str, arguments: Mapping[str, Any], cancel: Cancel) -> None:
        from airflow.providers.amazon.aws.hooks.redshift_data import RedshiftDataHook

        if clash := arguments.keys() & {"sql", "parameters"}:
            raise UsageError(f"redshift_data_api_kwargs cannot have {min(clash)}: the operator writes the statements.")
        self._hook: Any = RedshiftDataHook(aws_conn_id=conn_id)
        self._arguments, self._cancel = arguments, cancel

    def texts(self, query: str) -> list[str]:
        statement_id = self._run(query)
        with _calling():
            records = self._hook.conn.get_statement_result(Id=statement_id)["Records"]
        return [field["stringValue"] for (field,) in records]

    def transact(self, statements: Sequence[str]) -> None:
        self._run(list(statements))

    def _run(self, sql: str | list[str]) -> str:
        """Always waits: a manifest has to outlast its COPY."""
        with _calling():
            started = self._hook.execute_query(sql=sql, **{**self._arguments, "wait_for_completion": False})
        statement_id = str(started.statement_id)
        try:
            while (state := self._describe(statement_id))["Status"] not in ("FINISHED", "FAILED", "ABORTED"):
                self._cancel.sleep(self._arguments.get("poll_interval", 2))
        except BaseException:
            with suppress(TargetError), _calling():
                self._hook.conn.cancel_statement(Id=statement_id)
            raise
        if state["Status"] != "FINISHED":  # not the whole reply, which repeats the statement with its keys
            raise TargetError(f"Redshift says: {state.get('Error') or state['Status']}")
        return statement_id

    def _describe(self, statement_id: str) -> Any:
        with _calling():
            return self._hook.conn.describe_statement(Id=statement_id)


@contextmanager
def _calling() -> Iterator[None]:
    try:
        with unlogged_requests():
            yield
    except Exception as error:
        raise TargetError(f"The Redshift Data API failed: {error}") from None
